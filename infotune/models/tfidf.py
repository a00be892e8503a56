"""A linear model on hashed TF-IDF. The same tensor code fits it, predicts, and runs in ONNX."""

from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from infotune.data.dataset import Split
from infotune.trainables.data import Tokens, separator_of, whole_tokens
from infotune.trainables.encoders.base import padded_places

Units = Literal["tokens", "characters"]

# Stored models depend on these constants.
BUCKETS = 2**20
_MULTIPLIER, _MODULUS = 950_706_376, 2**31 - 1
_LONGEST_NGRAM = {"tokens": 2, "characters": 5}

_UNITS_PER_BATCH = 8192


def rows_in(units: Units, split: Split, tokenizer: Any, whole: Tokens | None = None) -> Tokens:
    """Give the whole rows in these units. `whole` are their tokens, if those are at hand."""
    return _characters(split) if units == "characters" else whole or whole_tokens(tokenizer, split)


def separator_in(units: Units, tokenizer: Any, paired: bool) -> int | None:
    if not paired:
        return None
    return ord("\n") if units == "characters" else separator_of(tokenizer)


def _characters(split: Split) -> Tokens:
    """Give the rows as code points, in lower case and with single spaces."""
    columns = filter(None, (split.texts, split.pairs))
    rows = [
        "\n".join(f" {' '.join(text.lower().split())} " for text in row)
        for row in zip(*columns, strict=True)
    ]
    ids = np.frombuffer("".join(rows).encode("utf-32-le"), np.int32)
    return Tokens(ids, np.zeros(len(ids), np.int8), np.array([*map(len, rows)]))


class TfIdf(nn.Module):
    """It knows an n-gram only by its hash, so it holds none of the user's words.

    An n-gram counts once in a text. A pair's features are each text's, what they share, and their
    cosine. `separator` ends a pair's first text, and is None for single texts.
    """

    slots: Tensor
    idf: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, units: Units, separator: int | None, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        self.units, self.separator = units, separator
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)
        # Slot 0 is that of padding and of unknown n-grams. Its idf is 0.
        slots = torch.zeros(BUCKETS + 1, dtype=torch.int32)
        slots[tensors["buckets"]] = torch.arange(1, len(self.idf), dtype=torch.int32)
        self.register_buffer("slots", slots, persistent=False)

    @classmethod
    def counted(cls, units: Units, separator: int | None, rows: Tokens, most: int) -> Self:
        """Make one without weights, for the `most` commonest n-grams of these rows."""
        counts = torch.zeros(BUCKETS + 1, dtype=torch.long)
        for _, batch in _batches(rows):
            found = _keys(*batch, units, separator).flatten() // 2
            counts.index_add_(0, found, torch.ones_like(found))
        counts = counts[:BUCKETS]
        buckets = counts.argsort(descending=True, stable=True)[: min(most, int((counts > 0).sum()))]
        texts = len(rows) * (1 if separator is None else 2)
        idf = functional.pad(((1 + texts) / (1 + counts[buckets])).log() + 1, (1, 0))
        return cls(units, separator, {"buckets": buckets.int(), "idf": idf})

    def forward(self, ids: Tensor, real: Tensor) -> Tensor:
        """Compute the outputs of padded rows. `real` is 0 on the padding."""
        columns, values = self._features(ids, real)
        return (values[:, None] @ functional.embedding(columns, self.weight))[:, 0] + self.bias

    @torch.no_grad()
    def outputs(self, rows: Tokens) -> NDArray:
        outputs = np.empty((len(rows), len(self.bias)), np.float32)
        for places, batch in _batches(rows):
            outputs[places] = self(*batch).numpy()
        return outputs

    def matrix(self, rows: Tokens) -> sparse.csr_matrix:
        """Give the rows' features, to fit the weights on."""
        width = len(self.idf) if self.separator is None else 3 * len(self.idf) + 1
        order, parts = [np.arange(0)], [sparse.csr_matrix((0, width), dtype=np.float32)]
        for places, batch in _batches(rows):
            columns, values = (each.numpy() for each in self._features(*batch))
            found = values != 0
            starts = np.append(0, found.sum(axis=1).cumsum())
            order.append(places)
            parts.append(
                sparse.csr_matrix((values[found], columns[found], starts), (len(places), width))
            )
        return sparse.vstack(parts, "csr")[np.argsort(np.concatenate(order))]

    def _features(self, ids: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """Give each row's columns and their values, some of which are 0."""
        keys = _keys(ids, real, self.units, self.separator)
        slots = self.slots[keys // 2].long()
        idf = self.idf[slots]
        if self.separator is None:
            return slots, functional.normalize(idf)
        side, size = keys % 2, len(self.idf)
        first, second = functional.normalize(idf * (1 - side)), functional.normalize(idf * side)
        shared = first * _next(second) * (_next(keys) == keys + 1)
        columns = [slots + size * side, slots + 2 * size, 0 * slots[:, :1] + 3 * size]
        values = [first + second, shared, shared.sum(dim=1, keepdim=True)]
        return torch.cat(columns, dim=1), torch.cat(values, dim=1)


def _keys(ids: Tensor, real: Tensor, units: Units, separator: int | None) -> Tensor:
    """Give each row's distinct n-grams as twice their bucket, plus 1 in a pair's second text.

    Those that a pair shares are neighbours. The other places hold the bucket of padding.
    """
    side = 0 * ids if separator is None else (ids == separator).long().cumsum(dim=1).clamp(max=1)
    hashes, ngrams = 0 * ids, []
    for _ in range(_LONGEST_NGRAM[units]):
        hashes = (hashes + ids + 1) * _MULTIPLIER % _MODULUS
        ngrams.append(torch.where(real > 0, 2 * (hashes % BUCKETS) + side, 2 * BUCKETS))
        ids, real = _next(ids), _next(real)
    keys = torch.cat(ngrams, dim=1).sort(dim=1).values
    # Of repeats, the first text keeps its last and the second text its first.
    neighbours = torch.where(keys % 2 == 0, _next(keys, -1), functional.pad(keys, (1, 0))[:, :-1])
    return torch.where(keys == neighbours, 2 * BUCKETS, keys)


def _next(values: Tensor, last: int = 0) -> Tensor:
    return functional.pad(values, (0, 1), value=last)[:, 1:]


def _batches(rows: Tokens) -> Iterator[tuple[NDArray, tuple[Tensor, Tensor]]]:
    """Yield the places of rows of similar length, with their padded ids and their mask."""
    order = np.argsort(-rows.lengths, kind="stable")
    while len(order):
        places, order = np.split(order, [max(1, _UNITS_PER_BATCH // rows.lengths[order[0]])])
        slots, real = padded_places(rows, places)
        yield places, (torch.tensor(rows.ids[slots]).long(), torch.tensor(real).long())
