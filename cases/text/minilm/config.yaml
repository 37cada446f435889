name: minilm
onnx:
  hub: Xenova/all-MiniLM-L6-v2
  file: onnx/model.onnx
  revision: 751bff37182d3f1213fa05d7196b954e230abad9
  sha256: 759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e
shapes: [[[1, 128], [1, 128], [1, 128]]]

# Pairs of words. For real accuracy: --set stsb=/path/to/stsb-en-test.csv
stsb: $(wordsim)
input:
  preprocess: sentence_pair
  source: $(stsb)
  tokenizer: $(bert_tokenizer)
  length: 128
calibration: {source: $(wordsim), samples: 32}
harness: {type: similarity}
