title: OffensEval
target:
  kind: classification
  names: [not-offensive, offensive]
  metrics: [macro_f1]
licence: none of TweetEval's own; the terms of Twitter and of the original task may apply
citation:
  - "Barbieri, Camacho-Collados, Espinosa-Anke, Neves. 2020. TweetEval: Unified Benchmark and Comparative Evaluation for Tweet Classification. Findings of EMNLP."
  - "Zampieri et al. 2019. SemEval-2019 Task 6: Identifying and Categorizing Offensive Language in Social Media."
reader: tweeteval
splits:
  train: [datasets/offensive/train_text.txt]
  validation: [datasets/offensive/val_text.txt]
  test: [datasets/offensive/test_text.txt]
source:
  repo: cardiffnlp/tweeteval
  commit: 4fbd22cd78421f05b1ecdb4fc5725bc7a7bd8f66
  files:
    datasets/offensive/test_labels.txt: 41d05a7aa0b01f5dafab21b95adb4f979cb4226c046ff315702774d10dac1605
    datasets/offensive/test_text.txt: 25b08c3333c26190f1023961c4508ec9aab24d4722b1a3ea7a6040724c120547
    datasets/offensive/train_labels.txt: c0b7d6ebdaa4ebcf6fc557ef1e775d92eda160218a0e3b1dd48eb8234dc892a6
    datasets/offensive/train_text.txt: 78a7a32e38b10af7d8970b008bf17f661c8d0a90dad145fa0fa6a944669650db
    datasets/offensive/val_labels.txt: ed2deb776bd1c52fb8221fadd3360e32d9dfe46842d78053528126e46363a258
    datasets/offensive/val_text.txt: 816f36d180c35f15a5104838cb73856a0bef42043482fe738f3481b06242a55c
