# `settings` change the defaults in infotune/config.py, which are the papers' protocol.
# `grace` is the number of epochs between the end of warm-up and ASHA's first rung.
# `margin` is how far a trial may be behind at a rung, in standard errors of a validation score.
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
