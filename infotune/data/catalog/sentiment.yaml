title: SentiEval
target:
  kind: classification
  names: [negative, neutral, positive]
  metrics: [macro_recall]
unlike_papers: true
licence: CC BY 3.0; the terms of Twitter and of the original task may apply
citation:
  - "Barbieri, Camacho-Collados, Espinosa-Anke, Neves. 2020. TweetEval: Unified Benchmark and Comparative Evaluation for Tweet Classification. Findings of EMNLP."
  - "Rosenthal, Farra, Nakov. 2017. SemEval-2017 Task 4: Sentiment Analysis in Twitter."
reader: tweeteval
splits:
  train: [datasets/sentiment/train_text.txt]
  validation: [datasets/sentiment/val_text.txt]
  test: [datasets/sentiment/test_text.txt]
source:
  repo: cardiffnlp/tweeteval
  commit: 4fbd22cd78421f05b1ecdb4fc5725bc7a7bd8f66
  files:
    datasets/sentiment/test_labels.txt: 6afb4afe9374d1f983bcf9a7c79b108d0f37fdf020a83f30488309bed215db9d
    datasets/sentiment/test_text.txt: 09a93a55c63fd93f97485ef7302889d7edb4091cd49733aa37da094f0bfa0675
    datasets/sentiment/train_labels.txt: 122bfb1732fb6995b0e5c5f726c0ba457c469c3b6e60513007ce5037f23e65d4
    datasets/sentiment/train_text.txt: 368f01052ea6fd8ffc408a2a2e6ac9669e31542581a0396ef16591ea26eb98a6
    datasets/sentiment/val_labels.txt: b4566926c72e2e4e2916c864def94e76c4cdde52446af2c7ba4fc2006e057e51
    datasets/sentiment/val_text.txt: e5b021e6fc45064c260b09814b803d8f56cada519c4d952d72f43d48a350a964
