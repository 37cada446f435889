name: distilbert-sst2
downloads:
  weights:
    hub: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    file: model.safetensors
    revision: 714eb0fa89d2f80546fda750413ed43d93601a13
    sha256: 7c3919835e442510166d267fe7cbe847e0c51cd26d9ba07b89a57b952b49b8aa
export: [$(python), -B, $(root)/cases/export, distilbert, $(weights), $(onnx)]
onnx: $(workdir)/distilbert-sst2.onnx
shapes: [[[1, 128], [1, 128]]]

# Sentences from film reviews. For real accuracy: --set sst2=/path/to/SST-2/dev.tsv
sst2: $(pang_lee)
input:
  preprocess: text
  source: $(sst2)
  tokenizer: $(bert_tokenizer)
  length: 128
  label_names: {neg: 0, negative: 0, pos: 1, positive: 1}
calibration: {source: $(pang_lee), samples: 32}
harness: {type: text_classification}
