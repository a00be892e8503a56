# `classification`, `regression` and `multilabel` hold what only that kind gets.
all:
  weight_decay: [0, 0.001, 0.01]

# The grids of the two papers.
ifm: &ifm
  beta: [0.01, 0.1, 1, 10]
  tau: [0.1, 0.5, 1]
  regression: &small_beta
    beta: [0.001, 0.01, 0.1]
  multilabel: *small_beta
cifm:
  <<: *ifm
  rate: &rate [0.1, 1]
  radius: &radius [0.1, 1, 5]
pc: &pc
  beta: [0.001, 0.01, 0.1, 1, 10]
  normalize: [false, true]
spc:
  <<: *pc
  classification: &gamma
    gamma: [0.01, 0.05, 0.1, 0.5, 1, 5, 10]
  multilabel: *gamma

# The papers give no grids for these, so they are infotune's.
cifm-mine:
  beta: [0.01, 0.1, 1, 10]
  rate: *rate
  radius: *radius
  regression: *small_beta
  multilabel: *small_beta
ce-cp:
  beta: [0.01, 0.1, 0.5, 1]
ce-at:
  rate: *rate
  radius: *radius
ce-scl:
  lam: [0.1, 0.3, 0.5, 0.7, 0.9]
  tau: [0.1, 0.5, 1]
vib:
  beta: [0.0001, 0.001, 0.01, 0.1]
  latent: &latent [16, 64, 256]
mine-ib:
  beta: [0.001, 0.01, 0.1, 1]
meib:
  beta: [0.001, 0.01, 0.1, 1]
  margin: [1, 1.5, 2.5]
  latent: *latent
