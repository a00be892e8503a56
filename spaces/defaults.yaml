# The objectives' default settings for a kind of task, where those for classes do not suit it.
# These task losses are small, so a term at its usual weight would drown them.
regression: &small_losses
  ifm: {beta: 0.001}
  cifm: {beta: 0.001}
  cifm-mine: {beta: 0.001}
  pc: {beta: 0.001}
  spc: {beta: 0.001}
multilabel: *small_losses
