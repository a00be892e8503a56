# `settings` change the defaults in infotune/config.py, which are the papers' protocol.
# With `most_trials`, a search gets more than `trials` where it has more devices.
# `grace` is the number of epochs between the end of warm-up and ASHA's first rung.
# `margin` is how far a trial may be behind at a rung, in standard errors of a validation score.
# Without `grace`, the first rung comes after a quarter of the epochs.
practical:
  trials: 16
  most_trials: 48
  margin: 1
  baselines: [ce, tfidf, frozen]
  settings:
    optimizer: adam
    dropout: 0.1
    schedule: linear
    native_head: true
    head_start: prior
    head_rate: 10
    prior_correction: true
  # A single layer takes InfoNCE and the perturbation more strongly than a whole encoder does.
  objective_settings:
    ifm: {beta: 0.01}
    cifm: {beta: 0.01, radius: 0.1}
    cifm-mine: {beta: 0.01, radius: 0.1}
    ce-at: {radius: 0.1}
    pc: {beta: 0.01}
    spc: {beta: 0.01}
  # No stock classifier of transformers scales its hidden state to unit length.
  objective_grids:
    pc: {normalize: [false]}
    spc: {normalize: [false]}
paper:
  model: FacebookAI/roberta-base
  trials: 16
  most_trials: 48
  grace: 3
  margin: 2
cpu:
  model: google/bert_uncased_L-2_H-128_A-2
  trials: 16
  grace: 2
  settings: {learning_rate: 0.001, epochs: 6}
smoke:
  model: google/bert_uncased_L-2_H-128_A-2
  trials: 3
  grace: 2
  rows: 256
  settings: {learning_rate: 0.001, epochs: 2, batch_size: 32}
