# `settings` change the defaults in infotune/config.py, which are the papers' protocol.
# `grace` is the number of epochs between the end of warm-up and ASHA's first rung.
# `margin` is how far a trial may be behind at a rung, in standard errors of a validation score.
# Without `grace`, the first rung comes after a quarter of the epochs.
practical:
  model: sentence-transformers/all-MiniLM-L6-v2
  trials: 15
  baselines: [tfidf, frozen]
  settings:
    learning_rate: 0.0001
    weight_decay: 0.01
    dropout: 0.1
    schedule: linear
    head_start: linear
    prior_correction: true
  shared_grid:
    dropout: [0, 0.1, 0.2]
paper:
  model: FacebookAI/roberta-base
  trials: 16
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
