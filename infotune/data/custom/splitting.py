"""Cut the splits that the data lacks out of its training rows."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

HELD_OUT_SHARE = 0.1


def numbered(values: Sequence[Hashable]) -> NDArray:
    """Give equal values the same number, counting from 0."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values])


def joined(first: NDArray, second: NDArray) -> NDArray:
    """Number the rows so that those which share a number in either array stay together."""
    offset = first.max() + 1
    size = offset + second.max() + 1
    links = sparse.coo_array((np.ones(len(first)), (first, second + offset)), (size, size))
    return np.asarray(connected_components(links, directed=False)[1][first])


def cut(
    units: NDArray,
    strata: NDArray,
    shares: Mapping[str, float],
    seed: int = 0,
    labels: NDArray | None = None,
    grouped: bool = False,
) -> list[str]:
    """Assign each row a split, seeded and stratified. Rows of one unit stay together.

    Train keeps a row of each stratum, and of each column of the boolean `labels`.
    """
    order = np.random.default_rng(seed).permutation(len(units))
    order = order[np.argsort(strata[order], kind="stable")]
    firsts = np.unique(strata[order], return_index=True)[1]
    if labels is not None:
        firsts = np.append(firsts, labels[order].argmax(axis=0))
    sizes, kept = np.bincount(units).tolist(), set(units[order[firsts]].tolist())
    chosen = dict.fromkeys(units[order].tolist(), "train")
    taken = dict.fromkeys(shares, 0)
    # A group's rows lie in many strata, so all of them count as passed once one is met.
    passed = np.cumsum([sizes[unit] for unit in chosen])
    passed = passed if grouped else np.sort(np.unique(units[order], return_index=True)[1]) + 1
    # Walk through one stratum after another, and top up whichever split is furthest behind.
    for unit, seen in zip(chosen, passed.tolist(), strict=True):
        split = min(taken, key=lambda name: (taken[name] + 0.5) / shares[name])
        if unit not in kept and taken[split] + sizes[unit] / 2 <= shares[split] * seen:
            chosen[unit] = split
            taken[split] += sizes[unit]
    # The walk may end before a split is full, most of all with a few large units.
    for split, share in shares.items():
        free = [unit for unit in reversed(chosen) if chosen[unit] == "train" and unit not in kept]
        for unit in sorted(free, key=sizes.__getitem__):
            if taken[split] and taken[split] + sizes[unit] > share * len(units) + 1e-6:
                break
            chosen[unit] = split
            taken[split] += sizes[unit]
    return [chosen[unit] for unit in units.tolist()]
