title: ISEAR
target:
  kind: classification
  names: [joy, fear, anger, sadness, disgust, shame, guilt]
  metrics: [macro_f1]
unlike_papers: true
licence: none stated; read from a third party's copy, in a GPL-3.0 repository
citation:
  - "Scherer, Wallbott. 1994. Evidence for universality and cultural variation of differential emotion response patterning. Journal of Personality and Social Psychology 66(2):310."
reader: isear
splits:
  train: [isear.csv]
  validation: [isear.csv]
  test: [isear.csv]
source:
  repo: sinmaniphel/py_isear_dataset
  commit: 948f4cf80161ea28e6dc5bfb4ad729f21ff47723
  files:
    isear.csv: 370110fff70a1e1d9e23b10cf6db1f64876120fa02276afe5916fbfeb038cdca
