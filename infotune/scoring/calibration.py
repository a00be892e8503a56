"""Temperature scaling (Guo et al., 2017), and how well confidences match accuracy."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

BINS = 10
_LOG_TEMPERATURES = (-7.0, 5.0)
_MOST_LOGITS = 2_000_000


class Bins(NamedTuple):
    """The rows by their confidence, in steps of equal width. Empty bins are left out."""

    rows: NDArray
    confidence: NDArray
    accuracy: NDArray


def fit_temperature(logits: NDArray, labels: NDArray) -> float:
    """Find the divisor of the logits that gives these rows the lowest cross-entropy."""
    rows = np.random.default_rng(0).permutation(len(labels))[: _MOST_LOGITS // logits.shape[1]]
    logits = logits[rows].astype(np.float64)
    # Platt's smoothing. Rows that are all right would otherwise ask for certainty.
    doubt = 1 / (len(rows) + 2)
    own = logits[np.arange(len(rows)), labels[rows]]
    others = (logits.sum(axis=1) - own) / (logits.shape[1] - 1)
    wanted = np.mean((1 - doubt) * own + doubt * others)

    def loss(log_temperature: float) -> float:
        scale = math.exp(-log_temperature)
        return float(special.logsumexp(scale * logits, axis=1).mean() - scale * wanted)

    best = optimize.minimize_scalar(loss, bounds=_LOG_TEMPERATURES, method="bounded")
    return float(np.float32(math.exp(best.x)))


def confidences(logits: NDArray) -> NDArray:
    """Compute the probability of each row's predicted class."""
    return np.asarray(special.softmax(logits.astype(np.float64), axis=1).max(axis=1))


def reliability(confidence: NDArray, right: NDArray) -> Bins:
    places = np.minimum((confidence * BINS).astype(int), BINS - 1)
    rows, *sums = (np.bincount(places, each, BINS) for each in (None, confidence, right))
    return Bins(rows[rows > 0], *(each[rows > 0] / rows[rows > 0] for each in sums))


def calibration_error(confidence: NDArray, right: NDArray) -> float:
    """Compute the expected calibration error in percent: the bins' mean gap, weighted by rows."""
    bins = reliability(confidence, right)
    return 100 * float(np.average(np.abs(bins.confidence - bins.accuracy), weights=bins.rows))
