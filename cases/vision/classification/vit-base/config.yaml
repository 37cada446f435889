name: vit-base
downloads:
  weights:
    hub: google/vit-base-patch16-224
    file: model.safetensors
    revision: 3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3
    sha256: 1cea07110a4a47edc51420b2dda6f3b8b58e7256e8f44b4ea6aa9696162ccb5d
export: [$(python), -B, $(root)/cases/export, vit, $(weights), $(onnx)]
onnx: $(workdir)/vit-base.onnx
input:
  preprocess: image
  store: pixels
  source: $(imagenet)
  classes: 1000
  resize: [224, 224]
  interpolation: bilinear
  mean: 0.5
  std: 0.5
