"""Cut the splits that the data lacks out of its training rows."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

HELD_OUT_SHARE = 0.1
_SEED = 0
_NUMERIC_STRATA = 10


def cut(inputs: Sequence[Hashable], labels: NDArray, missing: Sequence[str]) -> list[str]:
    """Assign each row a split, seeded and stratified. Equal texts stay together."""
    strata = labels
    if labels.ndim > 1:
        edges = np.quantile(labels[:, 0], np.linspace(0, 1, _NUMERIC_STRATA + 1)[1:-1])
        strata = np.searchsorted(edges, labels[:, 0])
    order = np.random.default_rng(_SEED).permutation(len(inputs))
    order = order[np.argsort(strata[order], kind="stable")]
    sizes = Counter(inputs)
    # One row of each class stays in train, however rare the class.
    _, firsts = np.unique(strata[order], return_index=True)
    chosen = {inputs[row]: "train" for row in order[firsts]}
    taken = dict.fromkeys(missing, 0)
    # Walk through one class after another, and top up whichever split is furthest behind.
    for seen, row in enumerate(order.tolist(), 1):
        if (group := inputs[row]) not in chosen:
            split = min(taken, key=taken.__getitem__)
            if taken[split] + sizes[group] / 2 <= HELD_OUT_SHARE * seen:
                taken[split] += sizes[group]
            else:
                split = "train"
            chosen[group] = split
    return [chosen[group] for group in inputs]
