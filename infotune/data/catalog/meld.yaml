title: MELD
target:
  kind: classification
  names: [neutral, joy, anger, surprise, sadness, disgust, fear]
  metrics: [macro_f1]
licence: GPL-3.0
citation:
  - "Poria et al. 2019. MELD: A Multimodal Multi-Party Dataset for Emotion Recognition in Conversations. ACL."
  - "Chen et al. 2018. EmotionLines: An Emotion Corpus of Multi-Party Conversations. arXiv:1802.08379."
reader: meld
splits:
  train: [data/MELD/train_sent_emo.csv]
  validation: [data/MELD/dev_sent_emo.csv]
  test: [data/MELD/test_sent_emo.csv]
source:
  repo: declare-lab/MELD
  commit: 2d2011b409d3ca2d7e94460cd007d434b1d0a102
  files:
    data/MELD/dev_sent_emo.csv: 2e89c6f8aa182d6f62f8c6331aece905ac7273ca4999660bfb5213e1d0370c1c
    data/MELD/test_sent_emo.csv: 8d37103938f7067600839fe29d5a114a6cd1bcdafb75bec101e06464c5006888
    data/MELD/train_sent_emo.csv: d2fa2d6529cf03cac2989efec05c9b27d8fd2f4c8fc5974c7ae88aa537fa02db
