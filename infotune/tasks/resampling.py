"""Scores on resamples of the test rows (the bootstrap), to measure the luck of those rows.

The resamples depend on the number of rows alone, so every run of a task gets the same ones.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from infotune.config import Target
from infotune.tasks.metrics import ONE_CLASS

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
    """Score each of several runs' predictions on each resample, (runs, RESAMPLES)."""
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


def _class_scorer(target: Target, labels: NDArray, guesses: NDArray) -> Statistic:
    def score(counts: NDArray) -> NDArray:
        right, true, guessed = (
            tally(counts, kinds, len(target.names))
            for kinds in (np.where(labels == guesses, labels, -1), labels, guesses)
        )
        f1 = 2 * right / np.maximum(true + guessed, 1)
        values = {
            "accuracy": right.sum(axis=1) / len(labels),
            "macro_f1": f1.mean(axis=1),
            "weighted_f1": (f1 * true).sum(axis=1) / len(labels),
            "macro_recall": (right / np.maximum(true, 1)).mean(axis=1),
        } | {ONE_CLASS + name: f1[:, index] for index, name in enumerate(target.names)}
        scores: NDArray = 100 * np.mean([values[metric] for metric in target.metrics], axis=0)
        return scores

    return score


def _number_scorer(target: Target, labels: NDArray, guesses: NDArray) -> Statistic:
    def score(counts: NDArray) -> NDArray:
        values = []
        for metric in target.metrics:
            for pair in zip(labels.T, guesses.T, strict=True):
                sides = [_ranks(counts, side) if metric == "spearman" else side for side in pair]
                values.append(_correlation(counts, *sides))
        scores: NDArray = 100 * np.mean(values, axis=0)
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
