# Shared by the ImageNet classifiers below.

# Twenty photos, enough for a smoke test. For real accuracy: --set imagenet=/path/to/val
imagenet:
  wheel: foolbox==3.3.4
  sha256: 11049d515d38e765e206a73ace9cc648b81a0d6d1da9ad9057e149ee117989cb
  members: foolbox/data/imagenet_*.jpg
  name: foolbox-20
  smoke: true
# By default a few images of `imagenet` calibrate INT8, and are then left out of the scoring.
imagenet_calibration: $(imagenet)

tags: [vision, classification]
shapes: [[1, 3, 224, 224]]
precisions: [FP32, INT8]
BM1684X/BM1688/CV186X:
  +precisions: [FP16]

input:
  preprocess: image
  store: pixels
  source: $(imagenet)
  classes: 1000
  resize: 256
  crop: 224
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
calibration:
  source: $(imagenet_calibration)
harness:
  type: topk
