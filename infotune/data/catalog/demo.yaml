title: Demo
target:
  kind: classification
  names: [account, billing, delivery, product]
  metrics: [macro_f1]
citation:
  - Messages to an imaginary shop, model-written and model-labelled. For trying infotune out.
reader: demo
splits:
  train: [demo/train.csv]
  validation: [demo/validation.csv]
  test: [demo/test.csv]
