title: IronyEval
target:
  kind: classification
  names: [non_irony, irony]
  metrics: ["f1:irony"]
licence: none of TweetEval's own; the terms of Twitter and of the original task may apply
citation:
  - "Barbieri, Camacho-Collados, Espinosa-Anke, Neves. 2020. TweetEval: Unified Benchmark and Comparative Evaluation for Tweet Classification. Findings of EMNLP."
  - "Van Hee, Lefever, Hoste. 2018. SemEval-2018 Task 3: Irony Detection in English Tweets."
reader: tweeteval
splits:
  train: [datasets/irony/train_text.txt]
  validation: [datasets/irony/val_text.txt]
  test: [datasets/irony/test_text.txt]
source:
  repo: cardiffnlp/tweeteval
  commit: 4fbd22cd78421f05b1ecdb4fc5725bc7a7bd8f66
  files:
    datasets/irony/test_labels.txt: 08e2095e1725e74907a380614c220204e356bb46e3e8c93deb74e83e5b15ab38
    datasets/irony/test_text.txt: 53103da934a7308eee82f05f2a9781a8ea3e88604fdc1e02d3101108505c64be
    datasets/irony/train_labels.txt: fc69e6106c0f1f433a91536e08f83c71a391d7b219f7684d42f243a8089af77d
    datasets/irony/train_text.txt: a888125a44f7dfaa25b026318748d0e62cc9a300d20f66eafd62011a19eaea23
    datasets/irony/val_labels.txt: ccf429f63b4e8d0e7f425ca09445f7c31f7cea8a1b7c283b015b117c4002fd07
    datasets/irony/val_text.txt: 8806cf3793e300a485cfae34892fc3a0a2f9a183deb06c750c6531515c83051e
