# The grids of the two papers. `classification` and `regression` hold what only that kind gets.
ce:
  weight_decay: &weight_decay [0, 0.001, 0.01]
ifm: &ifm
  beta: [0.01, 0.1, 1, 10]
  tau: [0.1, 0.5, 1]
  weight_decay: *weight_decay
  regression:
    beta: [0.001, 0.01, 0.1]
cifm:
  <<: *ifm
  rate: [0.1, 1]
  radius: [0.1, 1, 5]
pc: &pc
  beta: [0.001, 0.01, 0.1, 1, 10]
  normalize: [false, true]
  weight_decay: *weight_decay
spc:
  <<: *pc
  classification:
    gamma: [0.01, 0.05, 0.1, 0.5, 1, 5, 10]
