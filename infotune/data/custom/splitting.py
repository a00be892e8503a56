"""Cut the splits that the data lacks. A row's split follows from its own hash, or from its time."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

TRAIN, VALIDATION, TEST, OPEN = 0, 1, 2, -1
FEWEST_ROWS = 2  # of a split
# Data up to this size gets these shares. They fall slowly to a tenth, so that few rows move.
_SMALL_DATA, _SMALL_SHARES, _LEAST_SHARE = 2500, {VALIDATION: 0.15, TEST: 0.2}, 0.1
_ENOUGH_ROWS = {VALIDATION: 5_000, TEST: 10_000}  # more would only take the time of training
_ENOUGH_GROUPS = {VALIDATION: 5_000, TEST: 1_000}  # whose rows say little more than one of them
_LEEWAY = 0.4  # of a split's size, within which the hashes alone decide


class Size(NamedTuple):
    share: float
    is_exact: bool = False  # it was given as a number of rows

    @classmethod
    def of(cls, split: int, asked: float | None, rows: int, groups: int) -> "Size":
        if asked:
            return cls(asked / rows, True) if asked > 1 else cls(asked)
        share = max(_LEAST_SHARE, _SMALL_SHARES[split] * min(1, math.sqrt(_SMALL_DATA / rows)))
        enough = max(_ENOUGH_ROWS[split] / rows, _ENOUGH_GROUPS[split] / groups)
        return cls(min(share, enough))


def cut_by_hash(
    splits: NDArray, draws: NDArray, sizes: Mapping[int, Size], labels: NDArray | None
) -> NDArray:
    """Give each `OPEN` row its split. Rows with the same draw stay together.

    Test takes the lowest draws and validation the highest, so a smaller share only gives rows back.
    """
    splits, is_open = splits.copy(), splits == OPEN
    nearness = {TRAIN: np.abs(draws - 0.5), VALIDATION: 1 - draws, TEST: draws}
    for split, size in sorted(sizes.items(), reverse=True):
        own, wanted = np.sort(nearness[split][splits == OPEN]), size.share * is_open.sum()
        leeway = 0 if size.is_exact else _LEEWAY * wanted
        count = round(np.clip(np.count_nonzero(own < size.share), wanted - leeway, wanted + leeway))
        if count := min(len(own), max(count, FEWEST_ROWS - np.sum(splits == split))):
            splits[(splits == OPEN) & (nearness[split] <= own[count - 1])] = split
    splits[splits == OPEN] = TRAIN
    # Each class gets a row in each split, if another can spare one. Train comes before all.
    for split in (TRAIN, *sorted(sizes, reverse=True), TRAIN):
        for rows in _classes_missing(labels, splits == split):
            spare = [s for s in nearness if len(np.unique(draws[rows[splits[rows] == s]])) > 1]
            rows = rows[is_open[rows] & (np.isin(splits[rows], spare) | (split == TRAIN))]
            if rows.size:
                splits[is_open & (draws == draws[rows[nearness[split][rows].argmin()]])] = split
    return splits


def cut_by_time(times: NDArray, draws: NDArray, sizes: Mapping[int, Size]) -> NDArray:
    """Give the latest rows to test, and those before them to validation. Draws only break ties."""
    splits, order = np.full(len(times), TRAIN), np.lexsort((draws, -times))
    for split, size in sorted(sizes.items(), reverse=True):
        chosen, order = np.split(order, [round(size.share * len(times))])
        splits[chosen] = split
    return splits


def _classes_missing(labels: NDArray | None, members: NDArray) -> list[NDArray]:
    """List the rows of each class that none of the `members` has."""
    if labels is None:
        return []
    if labels.ndim == 2:
        return [np.flatnonzero(each) for each in labels.T if not each[members].any()]
    return [np.flatnonzero(labels == each) for each in np.setdiff1d(labels, labels[members])]
