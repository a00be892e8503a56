"""Find the test rows that closely resemble a training row, though their text is not the same.

The measure is the Jaccard similarity of character n-grams, estimated by MinHash (Broder, 1997).
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from infotune.data.copies import text_keys
from infotune.data.dataset import Dataset

_LEAST_SIMILARITY = 0.6
_NGRAM, _HASHES = 4, 32
_MOST_CHARACTERS, _ROWS_AT_ONCE = 2000, 2000


def resembling_rows(dataset: Dataset) -> list[int]:
    """List the numbers of such rows. Without a test split, each fold is set against the others."""
    splits = [dataset.trained_on, *filter(None, [dataset.splits["test"]])]
    train, *test = map(_signatures, text_keys(splits, dataset.joining, dataset.target))
    rows, folds = splits[-1].rows, np.asarray(splits[0].folds)
    if test:
        return [*map(int, rows[_resemble(train, *test)])]
    own = (folds == fold for fold in range(dataset.folds))
    return [int(row) for each in own for row in rows[each][_resemble(train[~each], train[each])]]


def _resemble(train: NDArray, test: NDArray) -> NDArray:
    found = np.zeros(len(test), bool)
    # Only rows that agree in a pair of hashes are compared, so the time grows with the rows.
    for known, asked in zip(train.view(np.uint64).T, test.view(np.uint64).T, strict=True):
        order = np.argsort(known)
        nearest = order[np.searchsorted(known[order], asked) % len(order)]
        found |= (train[nearest] == test).mean(axis=1) >= _LEAST_SIMILARITY
    return found


def _signatures(texts: Sequence[str]) -> NDArray:
    """Give the least hash of each text's n-grams under each hash function, (texts, hashes)."""
    factors = np.random.default_rng(0).integers(2**32, size=_HASHES, dtype=np.uint32) | 1
    signatures = np.empty((len(texts), _HASHES), np.uint32)
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        part = [
            text[:_MOST_CHARACTERS].ljust(_NGRAM) for text in texts[start : start + _ROWS_AT_ONCE]
        ]
        characters = np.frombuffer("".join(part).encode("utf-32-le"), np.uint32)
        ngrams, lengths = np.zeros_like(characters), np.array([*map(len, part)])
        for place in range(_NGRAM):
            ngrams = (ngrams + np.roll(characters, -place)) * factors[place]
            ngrams ^= ngrams >> 15
        ends = np.cumsum(lengths)
        for back in range(1, _NGRAM):  # these reach into the next text
            ngrams[ends - back] = ngrams[ends - _NGRAM]
        least = [np.minimum.reduceat(ngrams * factor, ends - lengths) for factor in factors]
        signatures[start : start + len(part)] = np.transpose(least)
    return signatures
