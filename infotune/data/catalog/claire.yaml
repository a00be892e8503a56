title: CLAIRE
target:
  kind: regression
  names: [score]
  metrics: [spearman, pearson]
markers: [<e>, </e>]
unlike_papers: true
licence: CC BY-NC-SA 3.0
citation:
  - "Roth, Anthonio, Sauer. 2022. SemEval-2022 Task 7: Identifying Plausible Clarifications of Implicit and Underspecified Phrases in Instructional Texts."
reader: claire
splits:
  train: [data/train_data.tsv]
  validation: [data/dev_data.tsv]
  test: [data/test_data.tsv]
source:
  repo: acidAnn/claire
  commit: acd3e0fae3b75bf06c1bc9a58dcad94deb22bc9e
  files:
    data/dev_data.tsv: 6853e04aa06fe8a52c23be907812701704a52abf73929a071372351d20922cc7
    data/dev_scores.tsv: 9a3ad1689fd4a31b750cc287395130c6e537ed78273165fc0d303137f1ed9af0
    data/test_data.tsv: 405dbea2dc065f0a4db28d07e3515b9f293e18655512410903d9a772049861a2
    data/test_scores.tsv: ddc18321947518c2cb0e6644417b99b78b4687202a088d8b75ea903aa4265a27
    data/train_data.tsv: b6e4befb932a55087fe8cdc3fa2bbfbbc2899b6ff0624c5d7c9c3f916758ff1a
    data/train_scores.tsv: ee8c50c4acd954415f30017fd174ce17dafeae52561e25669d6faceb3465bf34
