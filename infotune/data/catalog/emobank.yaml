title: EmoBank
target:
  kind: regression
  names: [V, A, D]
  metrics: [pearson]
licence: CC BY-SA 4.0
citation:
  - "Buechel, Hahn. 2017. EmoBank: Studying the Impact of Annotation Perspective and Representation Format on Dimensional Emotion Analysis. EACL."
  - "Buechel, Hahn. 2017. Readers vs. writers vs. texts: Coping with different perspectives of text understanding in emotion annotation. LAW."
reader: emobank
splits:
  train: [corpus/emobank.csv]
  validation: [corpus/emobank.csv]
  test: [corpus/emobank.csv]
source:
  repo: JULIELab/EmoBank
  commit: 248ce2a43e165a66d31aeaed83cff9641d6654e0
  files:
    corpus/emobank.csv: 1ade4a4a453e880c0f39d0536d2b355e8a716e0cf88236c64cdb4d438cf9605b
