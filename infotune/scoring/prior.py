"""Fit a classifier's decisions to the task's metric, by adding a constant to each logit.

The prior correction subtracts τ · log(each class's share of the training rows), as in Menon et al.
(2021). Between two classes, the threshold can be chosen freely instead, among quantiles of the gap
between the logits.

An epoch is judged with and without the correction. The corrected score alone favours a lucky τ,
and the other stays flat while a rare class is missed.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special

from infotune.config import Target
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import quick_score

STRENGTHS = np.arange(11) / 10
# A score jumps with single rows, so each strength is judged together with its neighbours.
_SMOOTHING = 0.15
# In standard errors of an accuracy. A stronger correction must gain at least this much.
_LEAST_GAIN = 0.25
# The log-odds of the share of rows that a threshold leaves to the first class.
_QUANTILES = np.linspace(-6, 6, 61)
_QUANTILE_SMOOTHING = 0.3


def offsets_for(shares: NDArray, strength: float) -> NDArray:
    """Compute what the correction adds to each logit. Equal shares give zeros."""
    offsets: NDArray = (-strength * np.log(shares * len(shares))).astype(np.float32)
    return offsets


def choose_strength(target: Target, shares: NDArray, logits: NDArray, labels: NDArray) -> float:
    """Return the lowest τ that scores about as well as the best, on these validation rows."""
    scores = np.array(
        [quick_score(target, labels, logits + offsets_for(shares, s), logits) for s in STRENGTHS]
    )
    smoothed = _smoothed(STRENGTHS, scores, STRENGTHS, _SMOOTHING)
    good = smoothed >= smoothed.max() - least_gain(labels)
    # Smoothing must not lead to a strength that is worse than no correction at all.
    safe = good & (scores >= scores[0])
    return float(STRENGTHS[safe.argmax()])


def threshold_offsets(threshold: float) -> NDArray:
    return np.array([0, -threshold], np.float32)


def choose_threshold(target: Target, logits: NDArray, labels: NDArray) -> float:
    """Choose by how much the second logit must exceed the first. It is 0 unless another gains."""
    if kind_of(target).needs_probabilities and len(target.metrics) == 1:
        return 0.0  # no threshold changes a ranking
    margins = logits[:, 1] - logits[:, 0]
    thresholds = np.quantile(margins, special.expit(_QUANTILES))
    scores = np.array(
        [quick_score(target, labels, logits + threshold_offsets(t)) for t in thresholds]
    )
    place_of_zero = special.logit(np.clip(np.mean(margins <= 0), *special.expit([-6, 6])))
    places = np.append(_QUANTILES, place_of_zero)
    *smoothed, at_zero = _smoothed(_QUANTILES, scores, places, _QUANTILE_SMOOTHING)
    best = int(np.argmax(smoothed))
    gains = smoothed[best] > at_zero + least_gain(labels)
    return (
        float(thresholds[best])
        if gains and scores[best] > quick_score(target, labels, logits)
        else 0.0
    )


def _smoothed(places: NDArray, scores: NDArray, wanted: NDArray, width: float) -> NDArray:
    kernel = np.exp(-0.5 * ((wanted[:, None] - places) / width) ** 2)
    means: NDArray = kernel @ scores / kernel.sum(axis=1)
    return means


def least_gain(labels: NDArray) -> float:
    return _LEAST_GAIN * 50 / math.sqrt(len(labels))
