"""Find a short column that gives the label away, as one does that is filled in afterwards."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from infotune.config import Target
from infotune.data.copies import longest_of

_FEWEST_ROWS = 10  # of a value, or of a class. Fewer would agree by chance.
_LEAST_SHARE = 0.8  # of a label's variance, that the column explains


def giveaways(
    columns: Mapping[str, Sequence[str]], labels: NDArray, target: Target
) -> Iterator[str]:
    """The column with the most text is what the model is meant to read."""
    longest = longest_of(columns)
    for name in (name for name in columns if name != longest):
        counts = Counter(columns[name])
        common = [value for value, count in counts.items() if count >= _FEWEST_ROWS]
        ids = {value: index for index, value in enumerate(common, 1)}
        shares = _explained(np.array([ids.get(each, 0) for each in columns[name]]), labels, target)
        if found := [target.names[index] for index in np.flatnonzero(shares >= _LEAST_SHARE)]:
            what = "the label" + f" '{found[0]}'" * (len(found) == 1)
            yield (
                f"the column '{name}' alone all but gives away {what}. If new rows get it only "
                "with their label, the score is too high, so leave that column out."
            )


def _explained(values: NDArray, labels: NDArray, target: Target) -> NDArray:
    """Compute η² for each class, label or target: the share of its variance between the values."""
    rows, ones = np.arange(len(labels)), np.ones(len(labels))
    if labels.ndim == 1:
        wanted = sparse.csr_array((ones, (rows, labels)), (len(rows), len(target.names)))
    else:
        center = labels.mean(axis=0) if target.kind == "regression" else 0
        wanted = sparse.csr_array(labels - center, dtype=float)
    sums = sparse.csr_array((ones, (values, rows))) @ wanted
    totals, sizes = wanted.sum(axis=0), np.maximum(np.bincount(values), 1)
    between = (1 / sizes) @ sums.power(2) - totals**2 / len(rows)
    whole = wanted.power(2).sum(axis=0) - totals**2 / len(rows)
    return np.asarray(
        between / np.maximum(whole, 1e-12) * (wanted.count_nonzero(0) >= _FEWEST_ROWS)
    )
