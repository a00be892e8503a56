# The first points of a search under `practical`, in order. `benchmarks/portfolio.py` writes this.
# Each number moves a setting by so many places from its default, along its values in rising order.
ce:
  - {learning_rate: 0, weight_decay: 0}
  - {learning_rate: -1, weight_decay: 0}
  - {learning_rate: 1, weight_decay: 0}
  - {learning_rate: 2, weight_decay: 0}
  - {learning_rate: 0, weight_decay: 1}
  - {learning_rate: 1, weight_decay: 1}
  - {learning_rate: 2, weight_decay: 1}
  - {learning_rate: -1, weight_decay: 1}
spc:
  - {beta: 0, gamma: 0, learning_rate: 0, weight_decay: 0}
  - {beta: 1, gamma: 0, learning_rate: 2, weight_decay: 0}
  - {beta: -1, gamma: 1, learning_rate: 0, weight_decay: 0}
  - {beta: 0, gamma: 0, learning_rate: 2, weight_decay: 0}
  - {beta: 1, gamma: 0, learning_rate: 0, weight_decay: 0}
  - {beta: 1, gamma: -2, learning_rate: 1, weight_decay: 0}
  - {beta: 0, gamma: -1, learning_rate: 1, weight_decay: 0}
  - {beta: 0, gamma: 1, learning_rate: 0, weight_decay: 0}
cifm:
  - {beta: 0, learning_rate: 0, radius: 0, rate: 0, tau: 0, weight_decay: 0}
  - {beta: 1, learning_rate: 1, radius: 0, rate: 0, tau: 2, weight_decay: 0}
  - {beta: 0, learning_rate: 0, radius: 2, rate: -1, tau: 0, weight_decay: 0}
  - {beta: 3, learning_rate: 0, radius: 0, rate: -1, tau: 0, weight_decay: 0}
  - {beta: 0, learning_rate: 1, radius: 1, rate: -1, tau: 2, weight_decay: 0}
  - {beta: 1, learning_rate: 0, radius: 2, rate: -1, tau: 1, weight_decay: 0}
  - {beta: 1, learning_rate: 0, radius: 1, rate: 0, tau: 1, weight_decay: 0}
  - {beta: 1, learning_rate: 1, radius: 0, rate: 0, tau: 1, weight_decay: 0}
