"""The prior correction, which fits a classifier's decisions to the task's metric.

It subtracts τ · log(each class's share of the training rows) from the logits (Menon et al., 2021).
"""

import math

import numpy as np
from numpy.typing import NDArray

from infotune.config import Target
from infotune.tasks.metrics import measure, overall

STRENGTHS = np.arange(11) / 10
# A score jumps with single rows, so each strength is judged together with its neighbours.
_SMOOTHING = 0.15
# In standard errors of an accuracy. A stronger correction must gain at least this much.
_LEAST_GAIN = 0.25


def class_shares(labels: NDArray, classes: int) -> NDArray:
    """Compute each class's share of the rows. One with no row counts as having one."""
    counts = np.maximum(np.bincount(labels, minlength=classes), 1)
    shares: NDArray = counts / counts.sum()
    return shares


def offsets_for(shares: NDArray, strength: float) -> NDArray:
    """Compute what the correction adds to each logit. Equal shares give zeros."""
    offsets: NDArray = (-strength * np.log(shares * len(shares))).astype(np.float32)
    return offsets


def choose_strength(target: Target, shares: NDArray, logits: NDArray, labels: NDArray) -> float:
    """Return the lowest τ that scores about as well as the best, on these validation rows."""
    scores = [
        overall(measure(target, labels, (logits + offsets_for(shares, strength)).argmax(axis=1)))
        for strength in STRENGTHS
    ]
    kernel = np.exp(-0.5 * ((STRENGTHS[:, None] - STRENGTHS) / _SMOOTHING) ** 2)
    smoothed = kernel @ scores / kernel.sum(axis=1)
    good = smoothed >= smoothed.max() - _LEAST_GAIN * 50 / math.sqrt(len(labels))
    # Smoothing must not lead to a strength that is worse than no correction at all.
    safe = good & (np.array(scores) >= scores[0])
    return float(STRENGTHS[safe.argmax()])
