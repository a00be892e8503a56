"""Choose a multi-label model's thresholds on validation rows.

A threshold is sought by how many rows it lets through, beside those that have the label. That
suits logits and margins of any scale, and lets labels with few rows learn from the others.
"""

import numpy as np
from numpy.typing import NDArray

from infotune.config import Target
from infotune.scoring.metrics import quick_score

_LOG_RATIOS = np.linspace(-1.5, 1.5, 61)  # of predicted rows to true ones
_SMOOTHING = 0.1
# A label with this many validation rows heeds its own F1 and the labels' mean F1 equally.
_ROWS_OF_EQUAL_WEIGHT = 30


def label_offsets(target: Target, outputs: NDArray, labels: NDArray) -> NDArray:
    """Return what to add to each output, so that a label is predicted above 0.

    The task's score chooses among no offsets, one for all labels, and one for each.
    """
    count = outputs.shape[1]
    shared = _best_for_f1(outputs.reshape(-1, 1), labels.reshape(-1, 1)).repeat(count)
    choices = [-each for each in (np.zeros(count), shared, _best_for_f1(outputs, labels))]
    return max(
        (each.astype(np.float32) for each in choices),
        key=lambda offsets: quick_score(target, labels, outputs + offsets),
    )


def _best_for_f1(outputs: NDArray, labels: NDArray) -> NDArray:
    order = np.argsort(-outputs, axis=0, kind="stable")
    ranked, true = np.take_along_axis(outputs, order, axis=0), labels.sum(axis=0)
    hits = np.take_along_axis(labels, order, axis=0).cumsum(axis=0)
    taken = np.clip(np.rint(np.exp(_LOG_RATIOS)[:, None] * true), 1, len(labels)).astype(int)
    f1 = 2 * np.take_along_axis(hits, taken - 1, axis=0) / (taken + true)  # (ratios, labels)
    kernel = np.exp(-0.5 * ((_LOG_RATIOS[:, None] - _LOG_RATIOS) / _SMOOTHING) ** 2)
    f1 = kernel @ f1 / kernel.sum(axis=1, keepdims=True)
    best = (true * f1 + _ROWS_OF_EQUAL_WEIGHT * f1.mean(axis=1, keepdims=True)).argmax(axis=0)
    columns = np.arange(len(true))
    last, ranked = taken[best, columns] - 1, np.vstack([ranked, ranked[-1] - 1])
    between = (ranked[last, columns] + ranked[last + 1, columns]) / 2
    return np.where(true > 0, between, np.maximum(ranked[0], 0))
