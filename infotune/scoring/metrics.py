"""Choose and compute a task's metrics: percentages, and errors in the labels' own units."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from infotune.config import ERROR_METRICS, Kind, Target
from infotune.errors import UsageError, unknown
from infotune.scoring.kinds import KINDS, kind_of
from infotune.scoring.resampling import resampled

WORST_SCORE = -100.0

_ALIASES = {"auc": "roc_auc", "matthews": "mcc", "matthews_correlation": "mcc"}
_OF_THE_POSITIVE = ("average_precision", "f1", "precision", "recall")


def with_metrics(
    target: Target, asked: Sequence[str], positive: str | None, labels: NDArray
) -> Target:
    """Any `asked` metrics replace its own. Of two classes, the rarer is `positive` by default."""
    names = target.names
    if target.kind == "classification" and len(names) == 2:
        spelled = {_plain(name): name for name in names}
        if positive and _plain(positive) not in spelled:
            raise unknown("class", positive, names, owner="--positive")
        positive = spelled[_plain(positive)] if positive else names[int(labels.mean() <= 0.5)]
    elif positive:
        raise UsageError("--positive needs two classes. Name one in a metric, as in f1:CLASS.")
    metrics = choose_metrics(asked, target.kind, names, positive) if asked else target.metrics
    return target.model_copy(update={"metrics": metrics})


def choose_metrics(
    asked: Sequence[str], kind: Kind, names: Sequence[str], positive: str | None = None
) -> tuple[str, ...]:
    general, of_one = KINDS[kind].metrics, KINDS[kind].class_metrics
    known = [*general, *(f"{metric}:{name}" for metric in of_one for name in names)]
    spelled = {_plain(metric): metric for metric in known}
    spelled |= {metric: f"{metric}:{positive}" for metric in _OF_THE_POSITIVE if positive}
    chosen = []
    for metric in asked:
        plain, is_exact = _plain(metric), ":" in metric and metric in known
        found = metric if is_exact else spelled.get(_ALIASES.get(plain, plain))
        if found is None:
            of_classes = [f"{each}:{name}" for each in of_one[:3] for name in names[:4]]
            raise unknown("metric", metric, [*general, *of_classes], owner=kind)
        chosen.append(found)
    if len({metric in ERROR_METRICS for metric in chosen}) > 1:
        raise UsageError(
            f"a score is the mean of its metrics, and {', '.join(chosen)} mixes errors with "
            "correlations. Give --metric only one of the two kinds."
        )
    return tuple(dict.fromkeys(chosen))


def outputs_for(labels: NDArray, target: Target) -> NDArray:
    """Put labels on the scale that the head learns."""
    return (labels - target.center) / target.spread if target.center else labels


def measure_outputs(
    target: Target, labels: NDArray, outputs: NDArray, logits: NDArray | None = None
) -> dict[str, float]:
    return measure(target, labels, kind_of(target).scorable(outputs, logits))


def measure(target: Target, labels: NDArray, predictions: NDArray) -> dict[str, float]:
    """Compute each of the task's metrics, and for numbers once for each target.

    In place of classes or labels, `predictions` may hold a score for each, (rows, classes).
    """
    return kind_of(target).measure(labels, predictions)


def other_metrics(target: Target, labels: NDArray, predictions: NDArray) -> dict[str, float]:
    """Compute the usual metrics that are not the task's own."""
    others = tuple(name for name in kind_of(target).usual_metrics if name not in target.metrics)
    return measure(target.model_copy(update={"metrics": others}), labels, predictions)


def overall(values: dict[str, float]) -> float:
    """Combine the metrics into the one score that ranks a model."""
    return float(np.mean(list(values.values())))


def quick_score(
    target: Target, labels: NDArray, outputs: NDArray, logits: NDArray | None = None
) -> float:
    """Compute the overall score without scikit-learn's checks, for a search among many rules."""
    return _quick(target, labels, kind_of(target).scorable(outputs, logits))


def best_constant(target: Target, labels: NDArray) -> NDArray:
    """Find the one answer for all rows that scores best on them, in the form of predictions."""
    answers = kind_of(target).constant_answers(labels)
    return max(answers, key=lambda each: target.merit(_quick(target, labels, each)))


def _quick(target: Target, labels: NDArray, given: NDArray) -> float:
    return float(kind_of(target).statistic(labels, given)(np.ones((1, len(labels))))[0])


def resampled_scores(
    target: Target, labels: NDArray, predictions: Sequence[NDArray], groups: NDArray | None = None
) -> NDArray:
    """Score what `measure` takes of several runs on each resample, (runs, RESAMPLES)."""
    statistics = [kind_of(target).statistic(labels, each) for each in predictions]
    return resampled(len(labels), statistics, groups)


def score_interval(
    target: Target, score: float, resampled: NDArray, units: int
) -> tuple[float, float]:
    """Give the 95% interval of a score, from its resamples of so many independent rows."""
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    if target.kind != "regression":
        # Resamples of rows that are all right or all wrong agree, however few (Clopper-Pearson).
        assured = 100 * 0.025 ** (1 / units)
        low, high = min(low, assured), max(high, 100 - assured)
    # A resample that lacks a rare class moves a macro average, which may shift the interval.
    return min(low, score), max(high, score)


def _plain(metric: str) -> str:
    return re.sub("[ -]", "_", metric.lower())
