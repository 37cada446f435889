# Shared by the text models below.
tags: [text]
precisions: [FP32, INT8]

# Both have the vocabulary of uncased BERT.
bert_tokenizer:
  hub: Xenova/all-MiniLM-L6-v2
  file: tokenizer.json
  revision: 751bff37182d3f1213fa05d7196b954e230abad9
  sha256: da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0

# Two small labelled sets from one wheel.
pang_lee:
  <<: &gensim
    wheel: gensim==4.4.0
    tag: cp311-cp311-manylinux_2_28_x86_64
    sha256: 91a7fa5e814e7b1bad4b2dffa8d62c1e55410d5cbdf930714c1997ffb4404db8
    smoke: true
  members: gensim/test/test_data/pang_lee_polarity.cor
  name: pang-lee-200
wordsim:
  <<: *gensim
  members: gensim/test/test_data/wordsim353.tsv
  name: wordsim-353
