"""The tasks' metrics, in percent."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import precision_recall_fscore_support

from infotune.config import Kind, Target
from infotune.errors import unknown

WORST_SCORE = -100.0

_CLASS_METRICS = ("macro_f1", "weighted_f1", "accuracy", "macro_recall")
ONE_CLASS = "f1:"  # followed by the class's name
_CORRELATIONS = {"pearson": stats.pearsonr, "spearman": stats.spearmanr}


def choose_metrics(asked: Sequence[str], kind: Kind, names: Sequence[str]) -> tuple[str, ...]:
    """The metrics that were asked for, checked; or else the default for the kind."""
    if not asked:
        return ("macro_f1",) if kind == "classification" else ("spearman", "pearson")
    known = list(_CORRELATIONS)
    if kind == "classification":
        known = [*_CLASS_METRICS, *(ONE_CLASS + name for name in names)]
    spelled = {re.sub("[ -]", "_", metric.lower()): metric for metric in known}
    chosen = []
    for metric in asked:
        found = metric if metric in known else spelled.get(re.sub("[ -]", "_", metric.lower()))
        if found is None:
            raise unknown("metric", metric, known[:12], owner=kind)
        chosen.append(found)
    return tuple(dict.fromkeys(chosen))


def outputs_for(labels: NDArray, target: Target) -> NDArray:
    """Labels on the scale that the head learns."""
    return (labels - target.center) / target.spread if target.center else labels


def predictions_from(outputs: NDArray, target: Target) -> NDArray:
    """A head's outputs, (rows, classes or targets), in the form that labels have."""
    if target.kind == "classification":
        return outputs.argmax(axis=1)
    return outputs * target.spread + target.center if target.center else outputs


def measure(target: Target, labels: NDArray, predictions: NDArray) -> dict[str, float]:
    """Each of the task's metrics; a correlation once for each numeric target."""
    values = {}
    for metric in target.metrics:
        if target.kind == "classification":
            values[metric] = _class_metric(metric, target.names, labels, predictions)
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


def _class_metric(metric: str, names: Sequence[str], labels: NDArray, guesses: NDArray) -> float:
    if metric == "accuracy":
        return float(np.mean(labels == guesses))
    _, recall, f1, support = precision_recall_fscore_support(
        labels, guesses, labels=range(len(names)), zero_division=0
    )
    if metric.startswith(ONE_CLASS):
        return float(f1[names.index(metric.removeprefix(ONE_CLASS))])
    averages = {
        "macro_f1": f1.mean(),
        "weighted_f1": np.average(f1, weights=support),
        "macro_recall": recall.mean(),
    }
    return float(averages[metric])
