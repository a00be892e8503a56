"""Cut the rows that are not for the test into folds, so that each is both learnt and held out."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from infotune.config import Target
from infotune.data.copies import exact_keys, hashed
from infotune.data.dataset import NO_FOLD, Dataset, Split
from infotune.errors import UsageError
from infotune.scoring.kinds import kind_of

FEWEST_IN_A_FOLD = 2


def cut_folds(labels: NDArray, units: NDArray, count: int, target: Target) -> NDArray:
    """Give each row one of at most `count` folds. Rows of one unit stay together.

    Classes are spread evenly, from the rarest. One that has a single unit is never held out.
    """
    kind, units = kind_of(target), np.unique(units, return_inverse=True)[1]
    strata = np.unique(kind.strata(labels), return_inverse=True)[1]
    cells = np.unique(np.column_stack([units, strata]), axis=0)
    spread, sizes = np.bincount(cells[:, 1]), np.bincount(units)
    strata_of = defaultdict[int, list[int]](list)
    for unit, stratum in cells[np.argsort(spread[cells[:, 1]], kind="stable")].tolist():
        strata_of[unit].append(stratum)
    rarest = np.array([strata_of[unit][0] for unit in range(len(sizes))])
    order = np.lexsort((-sizes, rarest, spread[rarest]))
    if target.kind != "regression":
        order = order[spread[rarest[order]] > 1]
    count = max(1, min(count, len(order) // FEWEST_IN_A_FOLD))
    folds, rows = np.full(len(sizes), NO_FOLD), np.zeros(count, int)
    held = np.zeros((len(spread), count), int)
    for unit in order.tolist():
        folds[unit] = fold = np.lexsort((rows, held[rarest[unit]]))[0]
        held[strata_of[unit], fold] += 1
        rows[fold] += sizes[unit]
    return np.asarray(folds[units])


def first_fold_apart(pool: Split) -> dict[str, Split]:
    """The first fold is the validation split, on which the backbone and the settings are chosen."""
    pool, is_first = pool.renumbered(), np.asarray(pool.folds == 0)
    return {"train": pool.where(~is_first), "validation": pool.where(is_first)}


def benchmark_in_folds(dataset: Dataset, count: int) -> Dataset:
    """A study has no copy of these rows, so the same folds must come out in every release."""
    if count == 1:
        return dataset
    pool = dataset.pool
    units = hashed(exact_keys(pool), 0) if pool.groups is None else pool.groups
    folds = cut_folds(pool.labels, units, count, dataset.target)
    check_count(folds, count, dataset.name)
    splits = first_fold_apart(replace(pool, folds=folds))
    return replace(dataset, splits={**dataset.splits, **splits}, folds=count)


def check_count(folds: NDArray, count: int, data: str) -> None:
    sizes = np.bincount(folds[folds != NO_FOLD])
    if (found := np.sum(sizes >= FEWEST_IN_A_FOLD)) < max(count, len(sizes)):
        cure = f"Give --folds {found}" if found > 1 else "Add some"
        raise UsageError(
            f"{data} has too few different texts or groups of each class for the folds. {cure}."
        )
