"""Scores on resamples of the test rows (the bootstrap), to measure the luck of those rows.

The resamples depend on the number of rows alone, so every run of a task gets the same ones.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from infotune.config import Target
from infotune.tasks.metrics import class_ids, ranked_classes, scores_for_class

RESAMPLES = 1000
_CELLS_AT_ONCE = 2_000_000

# From how often each row was drawn, (resamples, rows), to a value for each resample.
Statistic = Callable[[NDArray], NDArray]


def resampled(rows: int, statistics: Sequence[Statistic]) -> NDArray:
    """Compute each statistic on each resample, (statistics, RESAMPLES)."""
    return np.hstack([[each(counts) for each in statistics] for counts in draws(rows)])


def draws(rows: int) -> Iterator[NDArray]:
    """Yield how often each row is drawn, (some resamples, rows), in blocks that bound memory."""
    rng, size = np.random.default_rng(0), max(1, _CELLS_AT_ONCE // rows)
    for start in range(0, RESAMPLES, size):
        picks = (rng.integers(rows, size=rows) for _ in range(min(size, RESAMPLES - start)))
        yield np.array([np.bincount(each, minlength=rows) for each in picks], float)


def resampled_scores(target: Target, labels: NDArray, predictions: Sequence[NDArray]) -> NDArray:
    """Score what `measure` takes of several runs on each resample, (runs, RESAMPLES)."""
    scorer = _class_scorer if target.kind == "classification" else _number_scorer
    return resampled(len(labels), [scorer(target, labels, guesses) for guesses in predictions])


def as_stored(values: NDArray) -> tuple[float, ...]:
    return tuple(float(f"{value:.5g}") for value in values)


def tally(counts: NDArray, kinds: NDArray, size: int) -> NDArray:
    """Count the drawn rows of each kind, (resamples, size). A row of kind −1 counts nowhere."""
    rows = np.flatnonzero(kinds >= 0)
    members = sparse.csr_array((np.ones(len(rows)), (rows, kinds[rows])), (len(kinds), size))
    totals: NDArray = counts @ members
    return totals


def _class_scorer(target: Target, labels: NDArray, predictions: NDArray) -> Statistic:
    guesses, names = class_ids(predictions), target.names

    def score(counts: NDArray) -> NDArray:
        right, true, guessed = (
            tally(counts, kinds, len(names))
            for kinds in (np.where(labels == guesses, labels, -1), labels, guesses)
        )
        by_class = {
            "f1": 2 * right / np.maximum(true + guessed, 1),
            "precision": right / np.maximum(guessed, 1),
            "recall": right / np.maximum(true, 1),
        }
        of_all = {
            "accuracy": right.sum(axis=1) / len(labels),
            "macro_f1": by_class["f1"].mean(axis=1),
            "weighted_f1": (by_class["f1"] * true).sum(axis=1) / len(labels),
            "macro_recall": by_class["recall"].mean(axis=1),
            "mcc": _matthews(right, true, guessed),
        }
        values = []
        for metric in target.metrics:
            kind, _, name = metric.partition(":")
            if kind in of_all:
                values.append(of_all[kind])
            elif kind in by_class:
                values.append(by_class[kind][:, names.index(name)])
            else:
                classes = ranked_classes(metric, names, labels)
                values.append(_ranking(kind, classes, counts, labels, predictions))
        scores: NDArray = 100 * np.mean(values, axis=0)
        return scores

    return score


def _matthews(right: NDArray, true: NDArray, guessed: NDArray) -> NDArray:
    rows = true.sum(axis=1)
    covariance = right.sum(axis=1) * rows - (true * guessed).sum(axis=1)
    scale = np.sqrt((rows**2 - (true**2).sum(axis=1)) * (rows**2 - (guessed**2).sum(axis=1)))
    correlations: NDArray = covariance / np.where(scale > 0, scale, 1)
    return correlations


def _ranking(
    kind: str, classes: Sequence[int], counts: NDArray, labels: NDArray, predictions: NDArray
) -> NDArray:
    """Average ROC AUC or average precision over the classes that each resample can rank."""
    total, ranked = np.zeros((2, len(counts)))
    for index in classes:
        scores, members = scores_for_class(predictions, index), labels == index
        # Only the members' scores matter as thresholds. The others fall on one or between two.
        levels = np.unique(-scores[members])
        places = np.searchsorted(levels, -scores) + np.searchsorted(levels, -scores, "right")
        hits, misses = (
            tally(counts, np.where(side, places, -1), 2 * len(levels) + 1)
            for side in (members, ~members)
        )
        hits_so_far, misses_so_far = hits.cumsum(axis=1), misses.cumsum(axis=1)
        if kind == "roc_auc":
            others = misses_so_far[:, -1:]
            gains = (others - misses_so_far + misses / 2) / np.maximum(others, 1)
        else:
            gains = hits_so_far / np.maximum(hits_so_far + misses_so_far, 1)
        usable = (hits_so_far[:, -1] > 0) & (misses_so_far[:, -1] > 0)
        total += usable * (hits * gains).sum(axis=1) / np.maximum(hits_so_far[:, -1], 1)
        ranked += usable
    means: NDArray = total / np.maximum(ranked, 1)
    return means


def _number_scorer(target: Target, labels: NDArray, guesses: NDArray) -> Statistic:
    def score(counts: NDArray) -> NDArray:
        values = []
        for metric in target.metrics:
            for true, guessed in zip(labels.T, guesses.T, strict=True):
                if metric == "rmse":
                    values.append(np.sqrt(counts @ (true - guessed) ** 2 / len(labels)))
                elif metric == "mae":
                    values.append(counts @ np.abs(true - guessed) / len(labels))
                else:
                    if metric == "spearman":
                        true, guessed = _ranks(counts, true), _ranks(counts, guessed)
                    values.append(100 * _correlation(counts, true, guessed))
        scores: NDArray = np.mean(values, axis=0)
        return scores

    return score


def _ranks(counts: NDArray, values: NDArray) -> NDArray:
    """Rank the rows within each resample. Equal values share their mean rank."""
    distinct, places = np.unique(values, return_inverse=True)
    drawn = tally(counts, places, len(distinct))
    ranks: NDArray = (drawn.cumsum(axis=1) - drawn / 2)[:, places]
    return ranks


def _correlation(counts: NDArray, first: NDArray, second: NDArray) -> NDArray:
    def centred(values: NDArray) -> NDArray:
        # From a drawn row, so that a resample of equal values gives exact zeros.
        values = np.broadcast_to(values, counts.shape).astype(float)
        values = values - np.take_along_axis(values, counts.argmax(axis=1)[:, None], axis=1)
        return values - (counts * values).sum(axis=1, keepdims=True) / counts.shape[1]

    a, b = centred(first), centred(second)
    scale = np.sqrt((counts * a * a).sum(axis=1) * (counts * b * b).sum(axis=1))
    correlations: NDArray = (counts * a * b).sum(axis=1) / np.where(scale > 0, scale, 1)
    return correlations
