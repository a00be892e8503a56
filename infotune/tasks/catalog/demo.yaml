target:
  kind: classification
  names: [account, billing, delivery, product]
  metrics: [macro_f1]
credit: Messages to an imaginary shop, model-written and model-labelled. For trying infotune out.
splits:
  train: demo/train.csv
  validation: demo/validation.csv
  test: demo/test.csv
text: text
label: topic
