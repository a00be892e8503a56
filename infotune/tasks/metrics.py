"""The tasks' metrics: percentages, and errors in the labels' own units."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats
from sklearn import metrics as sklearn

from infotune.config import ERROR_METRICS, Kind, Target
from infotune.errors import UsageError, unknown

WORST_SCORE = -100.0

_OF_ALL_CLASSES = ("macro_f1", "weighted_f1", "accuracy", "macro_recall", "mcc")
_RANKINGS = {"roc_auc": sklearn.roc_auc_score, "average_precision": sklearn.average_precision_score}
_OF_ONE_CLASS = ("f1", "precision", "recall", *_RANKINGS)  # followed by a colon and its name
_CORRELATIONS = {"pearson": stats.pearsonr, "spearman": stats.spearmanr}
_ALIASES = {"auc": "roc_auc", "matthews": "mcc", "matthews_correlation": "mcc"}


def choose_metrics(asked: Sequence[str], kind: Kind, names: Sequence[str]) -> tuple[str, ...]:
    """Check the metrics that were asked for. With none, return the default for the kind."""
    if not asked:
        return ("macro_f1",) if kind == "classification" else ("spearman", "pearson")
    known = general = [*_CORRELATIONS, *ERROR_METRICS]
    if kind == "classification":
        general = [*_OF_ALL_CLASSES, *_RANKINGS]
        known = [*general, *(f"{metric}:{name}" for metric in _OF_ONE_CLASS for name in names)]
    spelled = {_plain(metric): metric for metric in known}
    chosen = []
    for metric in asked:
        plain = _plain(metric)
        found = metric if metric in known else spelled.get(_ALIASES.get(plain, plain))
        if found is None:
            of_classes = [f"{each}:{name}" for each in _OF_ONE_CLASS[:3] for name in names[:4]]
            raise unknown("metric", metric, general + of_classes * (known != general), owner=kind)
        # As in scikit-learn, the second of two classes is the positive one.
        positive = found == "average_precision" and len(names) == 2
        chosen.append(f"{found}:{names[1]}" if positive else found)
    if len({metric in ERROR_METRICS for metric in chosen}) > 1:
        raise UsageError(
            f"a score is the mean of its metrics, and {', '.join(chosen)} mixes errors with "
            "correlations. Give --metric only one of the two kinds."
        )
    return tuple(dict.fromkeys(chosen))


def needs_probabilities(target: Target) -> bool:
    """Return whether a metric ranks the rows, so that their predicted classes are not enough."""
    return any(metric.partition(":")[0] in _RANKINGS for metric in target.metrics)


def outputs_for(labels: NDArray, target: Target) -> NDArray:
    """Put labels on the scale that the head learns."""
    return (labels - target.center) / target.spread if target.center else labels


def predictions_from(outputs: NDArray, target: Target) -> NDArray:
    """Put a head's outputs, (rows, classes or targets), in the form that labels have."""
    if target.kind == "classification":
        return outputs.argmax(axis=1)
    return outputs * target.spread + target.center if target.center else outputs


def scorable(outputs: NDArray, target: Target) -> NDArray:
    """Reduce a head's outputs to what the metrics need: predictions, or log-probabilities."""
    if needs_probabilities(target):
        return np.asarray(special.log_softmax(outputs.astype(np.float64), axis=1))
    return predictions_from(outputs, target)


def measure_outputs(target: Target, labels: NDArray, outputs: NDArray) -> dict[str, float]:
    return measure(target, labels, scorable(outputs, target))


def measure(target: Target, labels: NDArray, predictions: NDArray) -> dict[str, float]:
    """Compute each of the task's metrics, and for numbers once for each target.

    For classes, `predictions` holds their ids, or a score for each, (rows, classes).
    """
    values = {}
    for metric in target.metrics:
        if target.kind == "classification":
            values[metric] = 100 * _class_metric(metric, target.names, labels, predictions)
            continue
        for column, name in enumerate(target.names):
            key = metric if len(target.names) == 1 else f"{metric}:{name}"
            values[key] = _number_metric(metric, labels[:, column], predictions[:, column])
    return values


def overall(values: dict[str, float]) -> float:
    """Combine the metrics into the one score that ranks a model."""
    return float(np.mean(list(values.values())))


def class_ids(predictions: NDArray) -> NDArray:
    return predictions if predictions.ndim == 1 else predictions.argmax(axis=1)


def scores_for_class(predictions: NDArray, index: int) -> NDArray:
    return 1.0 * (predictions == index) if predictions.ndim == 1 else predictions[:, index]


def ranked_classes(metric: str, names: Sequence[str], labels: NDArray) -> list[int]:
    """List the classes that a ranking metric averages over. Each needs rows in it and outside."""
    _, of_one, name = metric.partition(":")
    counts = np.bincount(labels, minlength=len(names))
    asked = [names.index(name)] if of_one else range(len(names))
    return [index for index in asked if 0 < counts[index] < len(labels)]


def _plain(metric: str) -> str:
    return re.sub("[ -]", "_", metric.lower())


def _number_metric(metric: str, labels: NDArray, predictions: NDArray) -> float:
    predictions = predictions.astype(np.float64)
    if metric == "rmse":
        return float(np.sqrt(np.mean((labels - predictions) ** 2)))
    if metric == "mae":
        return float(np.mean(np.abs(labels - predictions)))
    # A constant has no correlation, and NaN would escape every comparison in the search.
    if np.ptp(labels) == 0 or np.ptp(predictions) == 0:
        return 0.0
    return 100 * float(_CORRELATIONS[metric](labels, predictions).statistic)


def _class_metric(metric: str, names: Sequence[str], labels: NDArray, given: NDArray) -> float:
    kind, of_one, name = metric.partition(":")
    if kind in _RANKINGS:
        values = [
            _RANKINGS[kind](labels == index, scores_for_class(given, index))
            for index in ranked_classes(metric, names, labels)
        ]
        return float(np.mean(values or 0.0))
    guesses = class_ids(given)
    if metric == "accuracy":
        return float(np.mean(labels == guesses))
    if metric == "mcc":
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a single class
            return float(sklearn.matthews_corrcoef(labels, guesses))
    precision, recall, f1, support = sklearn.precision_recall_fscore_support(
        labels, guesses, labels=range(len(names)), zero_division=0
    )
    if of_one:
        return float({"f1": f1, "precision": precision, "recall": recall}[kind][names.index(name)])
    averages = {
        "macro_f1": f1.mean(),
        "weighted_f1": np.average(f1, weights=support),
        "macro_recall": recall.mean(),
    }
    return float(averages[metric])
