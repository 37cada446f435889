# A command case: ResNet-18 through OpenVINO's own converter and benchmark program.
name: benchmark-app
tags: [commands]
runs_on: openvino
requires:
  - program: benchmark_app
    how: in tpu-bench's source folder, run pip install '.[openvino]'
downloads:
  weights:
    hub: timm/resnet18.a1_in1k
    file: model.safetensors
    revision: 491b427b45c94c7fb0e78b5474cc919aff584bbf
    sha256: 80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612
shapes: [[1, 3, 224, 224]]

commands:
  build:
    - name: export
      command: [$(python), -B, $(root)/cases/export, resnet, $(weights), resnet18.onnx]
      outputs: [resnet18.onnx]
    - name: convert
      command: [ovc, resnet18.onnx, --input, $(shape_param), --compress_to_fp16=False, --output_model, resnet18.xml]
      outputs: [resnet18.xml, resnet18.bin]
  run:
    - command: [benchmark_app, -m, resnet18.xml, -hint, latency, -infer_precision, f32, -t, 3]
      prec: FP32
      metrics:
        time: {regex: 'Average:\s+([\d.]+) ms', unit: ms}
        p50: {regex: 'Median:\s+([\d.]+) ms', unit: ms}
        throughput: {regex: 'Throughput:\s+([\d.]+) FPS', unit: FPS}
        compile_time: {regex: 'Compile model took ([\d.]+) ms', unit: ms, better: lower}
