title: EmotionEval
target:
  kind: classification
  names: [anger, joy, optimism, sadness]
  metrics: [macro_f1]
licence: none of TweetEval's own; the terms of Twitter and of the original task may apply
citation:
  - "Barbieri, Camacho-Collados, Espinosa-Anke, Neves. 2020. TweetEval: Unified Benchmark and Comparative Evaluation for Tweet Classification. Findings of EMNLP."
  - "Mohammad et al. 2018. SemEval-2018 Task 1: Affect in Tweets."
reader: tweeteval
splits:
  train: [datasets/emotion/train_text.txt]
  validation: [datasets/emotion/val_text.txt]
  test: [datasets/emotion/test_text.txt]
source:
  repo: cardiffnlp/tweeteval
  commit: 4fbd22cd78421f05b1ecdb4fc5725bc7a7bd8f66
  files:
    datasets/emotion/test_labels.txt: 245072348c711961785be6d395997f97cf7fcda3effeae7805664171dc75f913
    datasets/emotion/test_text.txt: 7e1070f5d3e3fcece5bc73680bff9981e90d8f7b2f1009bfe7a01d059d1c6091
    datasets/emotion/train_labels.txt: 987e767d8679e18abdf7de37a6d2bcd0a40a296ddd704e8d515cf0e3033c8d9c
    datasets/emotion/train_text.txt: 2c62f67aeb3eac1aea0e5a9c3d0f4bc337992581f3f858061786a1fb4d79d95e
    datasets/emotion/val_labels.txt: 313730630160b7e0a6b4235b800c76683f4aeeb72d094eb69646630cd5cfe338
    datasets/emotion/val_text.txt: e2e30c86b8cbb97944d6543aedc06eace3bb275cb2f381aba787b838b4f23ca5
