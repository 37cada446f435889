name: resnet18
downloads:
  weights:
    hub: timm/resnet18.a1_in1k
    file: model.safetensors
    revision: 491b427b45c94c7fb0e78b5474cc919aff584bbf
    sha256: 80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612
export: [$(python), -B, $(root)/cases/export, resnet, $(weights), $(onnx)]
onnx: $(workdir)/resnet18.onnx
