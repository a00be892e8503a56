# The best settings that the papers report: CIFM's Table 7, and SPC's Tables 7 and 8.
cifm:
  bert:
    emoji: {beta: 1, tau: 0.1, rate: 1, radius: 0.1, weight_decay: 0}
    emotion: {beta: 0.1, tau: 0.1, rate: 1, radius: 1, weight_decay: 0.001}
    hate: {beta: 10, tau: 0.1, rate: 1, radius: 0.1, weight_decay: 0.01}
    irony: {beta: 0.01, tau: 1, rate: 1, radius: 5, weight_decay: 0.001}
    offensive: {beta: 0.01, tau: 0.1, rate: 0.1, radius: 5, weight_decay: 0}
    sentiment: {beta: 0.1, tau: 0.5, rate: 1, radius: 1, weight_decay: 0}
    stance: {beta: 0.1, tau: 0.1, rate: 1, radius: 1, weight_decay: 0.001}
    isear: {beta: 0.1, tau: 0.1, rate: 1, radius: 5, weight_decay: 0}
    meld: {beta: 0.1, tau: 0.1, rate: 1, radius: 1, weight_decay: 0.001}
    goemotions: {beta: 0.1, tau: 0.1, rate: 1, radius: 0.1, weight_decay: 0}
  roberta:
    emoji: {beta: 0.01, tau: 0.1, rate: 1, radius: 0.1, weight_decay: 0}
    emotion: {beta: 1, tau: 0.5, rate: 0.1, radius: 5, weight_decay: 0}
    hate: {beta: 10, tau: 0.1, rate: 1, radius: 0.1, weight_decay: 0.01}
    irony: {beta: 1, tau: 1, rate: 0.1, radius: 0.1, weight_decay: 0.01}
    offensive: {beta: 1, tau: 1, rate: 1, radius: 1, weight_decay: 0.001}
    sentiment: {beta: 0.01, tau: 0.1, rate: 1, radius: 1, weight_decay: 0}
    stance: {beta: 0.1, tau: 0.5, rate: 1, radius: 0.1, weight_decay: 0}
    isear: {beta: 0.1, tau: 0.1, rate: 1, radius: 0.1, weight_decay: 0}
    meld: {beta: 1, tau: 1, rate: 1, radius: 1, weight_decay: 0}
    goemotions: {beta: 0.1, tau: 0.1, rate: 1, radius: 1, weight_decay: 0}
    stsb: {beta: 0.001, tau: 0.1, rate: 1, radius: 5, weight_decay: 0}
    claire: {beta: 0.01, tau: 1, rate: 0.1, radius: 0.1, weight_decay: 0}
    emobank: {beta: 0.01, tau: 1, rate: 0.1, radius: 1, weight_decay: 0}
spc:
  roberta:
    emoji: {beta: 0.1, gamma: 10, weight_decay: 0, normalize: false}
    emotion: {beta: 0.1, gamma: 0.1, weight_decay: 0, normalize: true}
    hate: {beta: 10, gamma: 0.1, weight_decay: 0.001, normalize: false}
    irony: {beta: 1, gamma: 10, weight_decay: 0, normalize: true}
    offensive: {beta: 1, gamma: 0.1, weight_decay: 0, normalize: false}
    sentiment: {beta: 0.01, gamma: 10, weight_decay: 0, normalize: false}
    stance: {beta: 1, gamma: 0.5, weight_decay: 0, normalize: false}
    isear: {beta: 0.1, gamma: 0.1, weight_decay: 0.001, normalize: false}
    meld: {beta: 1, gamma: 0.05, weight_decay: 0, normalize: true}
    goemotions: {beta: 0.001, gamma: 0.01, weight_decay: 0, normalize: false}
    stsb: {beta: 0.1, weight_decay: 0, normalize: false}
    claire: {beta: 0.01, weight_decay: 0, normalize: false}
