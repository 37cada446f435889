name: resnet50
downloads:
  weights:
    hub: timm/resnet50.a1_in1k
    file: model.safetensors
    revision: 767268603ca0cb0bfe326fa87277f19c419566ef
    sha256: 773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb
export: [$(python), -B, $(root)/cases/export, resnet, $(weights), $(onnx)]
onnx: $(workdir)/resnet50.onnx
