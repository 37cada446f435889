name: detr-resnet50
tags: [vision, detection]

# COCO cannot be fetched for you: --set coco=/path/to/coco
coco:
requires:
  - variable: coco
    stages: [lmdb, precision]
    how: get val2017.zip and annotations_trainval2017.zip from cocodataset.org, unpack both in DIR, and add --set coco=DIR

downloads:
  weights:
    hub: facebook/detr-resnet-50
    file: model.safetensors
    revision: 1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b
    sha256: 830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81
export: [$(python), -B, $(root)/cases/export, detr, $(weights), $(onnx)]
onnx: $(workdir)/detr-resnet50.onnx

# It is timed at this size. Each image is scored at a size of its own, as the model was trained.
shapes: [[1, 3, 800, 1066]]
dynamic_axes: true
input:
  preprocess: image
  store: pixels
  source: $(coco)
  resize: 800
  max_size: 1333
  interpolation: bilinear
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
harness: {type: coco, decoder: detr}
