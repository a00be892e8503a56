"""Find the labels that are probably wrong, from the outputs of models that have not learnt them."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

_TIMES_AS_LIKELY = 3  # as a suspect's label, another class is at least
# Twice the gain in log-likelihood that is clear. A weak model's skew can look like a catch-all.
_CLEAR_AT_RANDOM, _CLEAR_CATCH_ALL = 2.71, 11
_MOST_CELLS = 200_000  # of rows × classes, on which the noise is fitted


class Suspects(NamedTuple):
    places: NDArray  # from the highest loss
    suggested: NDArray
    confidence: NDArray  # that the row has another class than its label
    noise: float  # the share of labels that seem to be wrong; 0 unless that is clear


def find_suspects(logits: NDArray, labels: NDArray) -> Suspects:
    """`logits` are calibrated. The plain loss ranks rows at least as well as confident learning."""
    logs = special.log_softmax(logits.astype(float), axis=1)
    own = logs[np.arange(len(labels)), labels]
    places = np.flatnonzero(logs.max(axis=1) - own > math.log(_TIMES_AS_LIKELY))
    places = places[np.argsort(own[places], kind="stable")]
    return Suspects(
        places, logs[places].argmax(axis=1), -np.expm1(own[places]), _noise(logs, labels, places)
    )


def _noise(logs: NDArray, labels: NDArray, suspects: NDArray) -> float:
    """Estimate the share of wrong labels, which may be of any class, or mostly of a catch-all."""
    classes = logs.shape[1]
    catch_all = np.arange(classes) == np.bincount(labels[suspects], minlength=1).argmax()
    sample = np.random.default_rng(0).permutation(len(labels))[: _MOST_CELLS // classes]
    fit = partial(_fit_noise, logs[sample], labels[sample])
    fits = fit(np.full(classes, 1 / classes)), fit(1.0 * catch_all)
    tests = zip(fits, (_CLEAR_AT_RANDOM, _CLEAR_CATCH_ALL), strict=True)
    margin, share = max((evidence - clear, share) for (evidence, share), clear in tests)
    return share if margin > 0 else 0.0


def _fit_noise(logs: NDArray, labels: NDArray, drawn: NDArray) -> tuple[float, float]:
    """Fit the share of labels that were redrawn with these chances, and calibrate anew beside it.

    A model's own mistakes fade as it gets surer, while those of the labels do not. Returns twice
    the gain in log-likelihood, and the share of labels that are wrong.
    """

    def clean(sharpness: float, bias: float) -> NDArray:
        return np.asarray(special.softmax(sharpness * logs + bias * drawn, axis=1))

    def loss(values: NDArray) -> float:
        own, redrawn = clean(*values[:2])[np.arange(len(labels)), labels], values[2]
        return float(-np.log((1 - redrawn) * own + redrawn * drawn[labels] + 1e-12).sum())

    noisy, without = (
        optimize.minimize(loss, [1, 0, most / 10], bounds=[(0.1, 20), (-20, 20), (0, most)])
        for most in (0.9, 0)
    )
    changed = 1 - np.mean(clean(*noisy.x[:2]) @ drawn)
    return 2 * float(without.fun - noisy.fun), float(noisy.x[2] * changed)
