# The best settings that the papers report: CIFM's Table 7, and SPC's Tables 7 and 8.
cifm:
  bert:
    meld: {beta: 0.1, tau: 0.1, rate: 1, radius: 1, weight_decay: 0.001}
  roberta:
    meld: {beta: 1, tau: 1, rate: 1, radius: 1, weight_decay: 0}
spc:
  roberta:
    meld: {beta: 1, gamma: 0.05, normalize: true, weight_decay: 0}
