"""Calibrate probabilities, and measure how well confidences match accuracy.

The method is temperature scaling (Guo et al., 2017) with a bias for each class (Alexandari et al.,
2020), which for several labels is Platt's.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from infotune.scoring.kinds.classification import class_shares

BINS = 10
_LOG_TEMPERATURES = (-7.0, 5.0)
_MOST_LOGITS = 500_000
# The prior deviations of a bias common to all classes, of one that follows their shares, and of
# each class's own. So a class with few validation rows follows the others.
_DEVIATIONS = (3.0, 3.0, 0.3)
# Validation was drawn otherwise than train if a class's odds differ this much, and beyond chance.
_ODDS_RATIO, _STANDARD_ERRORS = 2, 4


class Bins(NamedTuple):
    """The rows by their confidence, in steps of equal width. Empty bins are left out."""

    rows: NDArray
    confidence: NDArray
    accuracy: NDArray


def fit_calibration(
    logits: NDArray, labels: NDArray, train_labels: NDArray
) -> tuple[float, NDArray]:
    """Find the divisor and then the biases that give validation rows the lowest cross-entropy."""
    count, several = logits.shape[1], labels.ndim == 2
    rows = np.random.default_rng(0).permutation(len(labels))[: _MOST_LOGITS // count]
    logits = logits[rows].astype(np.float64)
    # Platt's smoothing. Rows that are all right would otherwise ask for certainty.
    doubt = 1 / (len(rows) + 2)
    if several:
        prior = special.logit((train_labels.sum(axis=0) + 1) / (len(train_labels) + 2))
        wanted, weights = np.where(labels[rows], 1 - doubt, doubt), np.ones((len(rows), 1))
    else:
        shares = _expected_shares(train_labels, labels, count)
        prior, weights = (
            np.log(shares),
            (shares / class_shares(labels[rows], count))[labels[rows], None],
        )
        wanted = np.where(labels[rows, None] == np.arange(count), 1 - doubt, doubt / (count - 1))
    common = np.stack([np.ones(count), prior - prior.mean()]) * np.array(_DEVIATIONS[:2])[:, None]

    def biases(values: NDArray) -> NDArray:
        return np.asarray(values[:2] @ common + _DEVIATIONS[2] * values[2:])

    def loss(values: NDArray) -> tuple[float, NDArray]:
        scaled = logits * math.exp(-values[0])
        found = scaled + biases(values[1:])
        total = np.logaddexp(0, found) if several else special.logsumexp(found, 1, keepdims=True)
        errors = weights * (np.exp(found - total) - wanted)
        of_biases = np.append(common @ errors.sum(axis=0), _DEVIATIONS[2] * errors.sum(axis=0))
        value = np.sum(weights * total) - np.sum(weights * wanted * found)
        slopes = np.append(-np.sum(errors * scaled), of_biases + values[1:])
        return (value + values[1:] @ values[1:] / 2) / len(rows), slopes / len(rows)

    bounds = [_LOG_TEMPERATURES, *[(None, None)] * (count + 2)]
    best = optimize.minimize(loss, np.zeros(count + 3), jac=True, bounds=bounds).x
    return float(np.float32(math.exp(best[0]))), biases(best[1:]).astype(np.float32)


def _expected_shares(train_labels: NDArray, labels: NDArray, count: int) -> NDArray:
    """Estimate the classes' shares of new rows from both splits, since validation is small.

    If train was drawn otherwise, as when it was balanced, only validation says what will come.
    """
    counts = np.array([np.bincount(each, minlength=count) + 0.5 for each in (train_labels, labels)])
    others = counts.sum(axis=1, keepdims=True) - counts
    gaps = np.abs(np.subtract(*np.log(counts / others)))
    errors = np.sqrt((1 / counts + 1 / others).sum(axis=0))
    differ = np.any(gaps > np.maximum(math.log(_ODDS_RATIO), _STANDARD_ERRORS * errors))
    return class_shares(labels if differ else np.append(train_labels, labels), count)


def reliability(confidence: NDArray, right: NDArray) -> Bins:
    places = np.minimum((confidence * BINS).astype(int), BINS - 1)
    rows, *sums = (np.bincount(places, each, BINS) for each in (None, confidence, right))
    return Bins(rows[rows > 0], *(each[rows > 0] / rows[rows > 0] for each in sums))


def calibration_error(confidence: NDArray, right: NDArray) -> float:
    """Compute the expected calibration error in percent: the bins' mean gap, weighted by rows."""
    bins = reliability(confidence, right)
    return 100 * float(np.average(np.abs(bins.confidence - bins.accuracy), weights=bins.rows))
