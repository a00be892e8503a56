"""Resamples of the test rows (the bootstrap), to measure the luck of those rows.

They depend on the number of rows and their groups alone, so every run of a task gets the same ones.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

RESAMPLES = 1000
_CELLS_AT_ONCE = 2_000_000

# From how often each row was drawn, (resamples, rows), to a value for each resample.
Statistic = Callable[[NDArray], NDArray]


def resampled(rows: int, statistics: Sequence[Statistic], groups: NDArray | None = None) -> NDArray:
    """Compute each statistic on each resample, (statistics, RESAMPLES)."""
    return np.hstack([[each(counts) for each in statistics] for counts in draws(rows, groups)])


def draws(rows: int, groups: NDArray | None = None) -> Iterator[NDArray]:
    """Yield how often each row is drawn, (some resamples, rows), in blocks that bound memory.

    Rows that share a value in `groups` are drawn together.
    """
    rng, size = np.random.default_rng(0), max(1, _CELLS_AT_ONCE // rows)
    places = np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    units = int(places.max()) + 1
    for start in range(0, RESAMPLES, size):
        picks = (rng.integers(units, size=units) for _ in range(min(size, RESAMPLES - start)))
        yield np.array([np.bincount(each, minlength=units)[places] for each in picks], float)


def as_stored(values: NDArray) -> tuple[float, ...]:
    return tuple(float(f"{value:.5g}") for value in values)


def tally(counts: NDArray, kinds: NDArray, size: int) -> NDArray:
    """Count the drawn rows of each kind, (resamples, size). A row of kind −1 counts nowhere."""
    rows = np.flatnonzero(kinds >= 0)
    members = sparse.csr_array((np.ones(len(rows)), (rows, kinds[rows])), (len(kinds), size))
    totals: NDArray = counts @ members
    return totals


def ranking(kind: str, classes: Iterable[tuple[NDArray, NDArray]], counts: NDArray) -> NDArray:
    """Average ROC AUC or average precision over the classes that each resample can rank.

    A class is given by which rows are its members, and by its score for each row.
    """
    total, ranked = np.zeros((2, len(counts)))
    for members, scores in classes:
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
