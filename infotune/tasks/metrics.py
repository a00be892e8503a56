"""The tasks' metrics, in percent."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import f1_score

from infotune.config import Target

WORST_SCORE = -100.0

_CLASS_METRICS: dict[str, Callable[[NDArray, NDArray, list[int]], float]] = {
    "macro_f1": lambda labels, predictions, classes: f1_score(
        labels, predictions, labels=classes, average="macro", zero_division=0
    ),
}
_CORRELATIONS = {"pearson": stats.pearsonr, "spearman": stats.spearmanr}


def predictions_from(outputs: NDArray, target: Target) -> NDArray:
    """A head's outputs, (rows, classes or targets), in the form that labels have."""
    return outputs.argmax(axis=1) if target.kind == "classification" else outputs


def measure(target: Target, labels: NDArray, predictions: NDArray) -> dict[str, float]:
    """Each of the task's metrics; a correlation once for each numeric target."""
    values = {}
    for metric in target.metrics:
        if target.kind == "classification":
            classes = list(range(len(target.names)))
            values[metric] = _CLASS_METRICS[metric](labels, predictions, classes)
            continue
        for column, name in enumerate(target.names):
            key = metric if len(target.names) == 1 else f"{metric}:{name}"
            values[key] = _correlation(metric, labels[:, column], predictions[:, column])
    return {name: 100 * float(value) for name, value in values.items()}


def overall(values: dict[str, float]) -> float:
    """The one score that ranks a model."""
    return float(np.mean(list(values.values())))


def _correlation(metric: str, labels: NDArray, predictions: NDArray) -> float:
    # A constant has no correlation, and NaN would escape every comparison in the search.
    if np.ptp(labels) == 0 or np.ptp(predictions) == 0:
        return 0.0
    return float(_CORRELATIONS[metric](labels, predictions.astype(np.float64)).statistic)
