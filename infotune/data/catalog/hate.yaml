title: HatEval
target:
  kind: classification
  names: [not-hate, hate]
  metrics: [macro_f1]
licence: needs the HatEval organisers' permission; the terms of Twitter and of the original task may apply
citation:
  - "Barbieri, Camacho-Collados, Espinosa-Anke, Neves. 2020. TweetEval: Unified Benchmark and Comparative Evaluation for Tweet Classification. Findings of EMNLP."
  - "Basile et al. 2019. SemEval-2019 Task 5: Multilingual Detection of Hate Speech Against Immigrants and Women in Twitter."
reader: tweeteval
splits:
  train: [datasets/hate/train_text.txt]
  validation: [datasets/hate/val_text.txt]
  test: [datasets/hate/test_text.txt]
source:
  repo: cardiffnlp/tweeteval
  commit: 4fbd22cd78421f05b1ecdb4fc5725bc7a7bd8f66
  files:
    datasets/hate/test_labels.txt: c14adca6b3627616a835c5ccea8a1cceb0235cd79417257f093eb0e16a69c62f
    datasets/hate/test_text.txt: bc4762876a8dd8baa55c3cd7b03108e3231a5d691e80b8b1ef97c5be31b9da9a
    datasets/hate/train_labels.txt: 4e8fde025a453a25c94632794254131dedeac4e57228ad64157c41571cc88f71
    datasets/hate/train_text.txt: 6572bb3a42143128a5dfa99af8debeb0668e637c34b2d1e3140dac47316fe2c2
    datasets/hate/val_labels.txt: 5092badf1a0e70036ea6264bcd0b78afc07d0f4a512fa6af34c2c4973600656b
    datasets/hate/val_text.txt: 1ff78b1ed4c5ce43284b9eba32eb7d60c6d45d0d1b3b4d6df456ae01640764f1
