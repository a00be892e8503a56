ce:
  - {learning_rate: 0, weight_decay: 0}
  - {learning_rate: 1, weight_decay: 0}
