title: STS-B
target:
  kind: regression
  names: [score]
  metrics: [spearman, pearson]
licence: CC BY-SA 4.0 for the scores, while each source of texts has its own terms; read from a third party's copy
citation:
  - "Cer et al. 2017. SemEval-2017 Task 1: Semantic Textual Similarity Multilingual and Crosslingual Focused Evaluation."
reader: stsb
splits:
  train: [data/stsb-en-train.csv]
  validation: [data/stsb-en-dev.csv]
  test: [data/stsb-en-test.csv]
source:
  repo: PhilipMay/stsb-multi-mt
  commit: 30de0dec4ee199b7f42351d3f1a0b19592955385
  files:
    data/stsb-en-dev.csv: d29586e96558c4eb52cf5ea5d14e9c24d3bf0e44f111b017caba43a5adc33226
    data/stsb-en-test.csv: 11523b625219e94e9ca05d2816b5f02cac1614c5894fe657376fa0806378d053
    data/stsb-en-train.csv: e1e84fec60bbb598735552f54a35f4949904a484750fd2cb11e2720e49f63da6
