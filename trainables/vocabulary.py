"""Train only the word-embedding rows that the training texts use.

The other rows always have a zero gradient, yet with the whole matrix every backward pass,
perturbation and clipping would visit them. For a small encoder that is a third of the step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

# Small enough that the optimiser's temporaries stay in a CPU's cache.
_ELEMENTS_PER_PIECE = 2**17


class _UsedRows(nn.Module):
    """Stands in for an `nn.Embedding`, and raises on an id outside `used`."""

    slots: Tensor

    def __init__(self, table: nn.Embedding, used: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(table.weight.detach()[used])
        slots = torch.full((table.num_embeddings,), -1)
        slots[used] = torch.arange(len(used))
        self.register_buffer("slots", slots.to(table.weight.device), persistent=False)
        self.padding_idx = None if table.padding_idx is None else int(slots[table.padding_idx])

    def forward(self, ids: Tensor) -> Tensor:
        return functional.embedding(self.slots[ids], self.weight, self.padding_idx)


class TrainingVocabulary:
    """Narrows `model`'s word embeddings to the ids in `train_ids`, except inside `whole()`."""

    def __init__(self, model: Any, train_ids: NDArray) -> None:
        self._model = model
        self._table = model.get_input_embeddings()
        self._narrowed = type(self._table) is nn.Embedding  # a subclass may compute more
        if not self._narrowed:
            return
        is_used = np.zeros(self._table.num_embeddings, dtype=bool)
        is_used[train_ids] = True
        is_used[[self._table.padding_idx or 0, getattr(model.config, "pad_token_id", 0) or 0]] = (
            True
        )
        used = torch.from_numpy(np.flatnonzero(is_used))
        self._used = used.to(model.device)
        self._unused = torch.from_numpy(np.flatnonzero(~is_used)).to(model.device)
        self._used_rows = _UsedRows(self._table, used)
        self._unused_rows: Tensor = self._table.weight.detach()[self._unused]
        model.set_input_embeddings(self._used_rows)

    def unused_parameters(self) -> list[nn.Parameter]:
        """Return the unused rows with a zero gradient, so that weight decay still moves them."""
        if not self._narrowed or not len(self._unused):
            return []
        rows = self._unused_rows.view(-1)
        pieces = [nn.Parameter(piece) for piece in rows.split(_ELEMENTS_PER_PIECE)]
        zeros = torch.zeros_like(pieces[0])
        for piece in pieces:
            piece.grad = zeros[: len(piece)]
        return pieces

    @contextmanager
    def whole(self) -> Iterator[None]:
        """Put all rows back into the model for a while, to score, save or load it."""
        if not self._narrowed:
            yield
            return
        table = self._table.weight.data
        table[self._used], table[self._unused] = self._used_rows.weight.data, self._unused_rows
        self._model.set_input_embeddings(self._table)
        try:
            yield
        finally:
            self._used_rows.weight.data.copy_(table[self._used])
            self._unused_rows.copy_(table[self._unused])
            self._model.set_input_embeddings(self._used_rows)
