"""Find the labels that are probably wrong, from the outputs of models that have not learnt them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

_TIMES_AS_LIKELY = 3  # as a suspect's label, another class is at least
_CLEAR_NOISE = 2.71  # twice the gain in log-likelihood; one-sided, at 5%
_MOST_CELLS = 200_000  # of rows × classes, on which the noise is fitted


class Suspects(NamedTuple):
    places: NDArray  # from the highest loss
    suggested: NDArray
    confidence: NDArray  # that the row has another class than its label
    noise: float  # the share of labels that seem to be wrong at random; 0 unless that is clear


def find_suspects(logits: NDArray, labels: NDArray) -> Suspects:
    """`logits` are calibrated. The plain loss ranks rows at least as well as confident learning."""
    logs = special.log_softmax(logits.astype(float), axis=1)
    own = logs[np.arange(len(labels)), labels]
    places = np.flatnonzero(logs.max(axis=1) - own > math.log(_TIMES_AS_LIKELY))
    places = places[np.argsort(own[places], kind="stable")]
    return Suspects(
        places, logs[places].argmax(axis=1), -np.expm1(own[places]), _noise(logs, labels)
    )


def _noise(logs: NDArray, labels: NDArray) -> float:
    """Fit the share of labels that were drawn at random, together with a temperature.

    A model's own mistakes fade as it gets surer, while those of the labels do not.
    """
    classes = logs.shape[1]
    sample = np.random.default_rng(0).permutation(len(labels))[: _MOST_CELLS // classes]
    logs, labels, rows = logs[sample], labels[sample], np.arange(len(sample))

    def loss(sharpness: float, redrawn: float) -> float:
        own = special.softmax(sharpness * logs, axis=1)[rows, labels]
        return float(-np.log((1 - redrawn) * own + redrawn / classes).sum())

    noisy, clean = (
        optimize.minimize(
            lambda each: loss(*each), [1, most / 10], bounds=[(0.1, 20), (1e-9, most)]
        )
        for most in (0.9, 1e-9)
    )
    is_clear = 2 * (clean.fun - noisy.fun) > _CLEAR_NOISE
    return float(noisy.x[1] * (classes - 1) / classes) if is_clear else 0.0
