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
_UNUSED = "unused_embeddings"  # their name in a compact state


class _UsedRows(nn.Module):
    """Stands in for an `nn.Embedding`, and raises on an unused id unless `reads_unused` is set."""

    slots: Tensor
    unused_slots: Tensor
    unused_rows: Tensor

    def __init__(self, table: nn.Embedding, used: Tensor, unused: Tensor) -> None:
        super().__init__()
        self.reads_unused = False
        self.weight = nn.Parameter(table.weight.detach()[used])
        slots = torch.full((table.num_embeddings,), -1)
        slots[used] = torch.arange(len(used))
        unused_slots = torch.zeros_like(slots)
        unused_slots[unused] = torch.arange(len(unused))
        buffers = {"slots": slots, "unused_slots": unused_slots}
        for name, values in (buffers | {"unused_rows": table.weight.detach()[unused]}).items():
            self.register_buffer(name, values.to(table.weight.device), persistent=False)
        self.padding_idx = None if table.padding_idx is None else int(slots[table.padding_idx])

    def forward(self, ids: Tensor) -> Tensor:
        slots = self.slots[ids]
        if not self.reads_unused:
            return functional.embedding(slots, self.weight, self.padding_idx)
        unused = self.unused_rows[self.unused_slots[ids]]
        return self.weight[slots.clamp(min=0)].where(slots[..., None] >= 0, unused)


class TrainingVocabulary:
    """Narrows `model`'s word embeddings to the ids in `train_ids`.

    A module's state is then *compact*: it lacks the unused rows, unless weight decay moves them.
    """

    def __init__(self, model: Any, train_ids: NDArray) -> None:
        table = model.get_input_embeddings()
        self._rows: _UsedRows | None = None
        self._unused_move = False
        # A subclass may compute more.
        if type(table) is not nn.Embedding or not table.weight.requires_grad:
            return
        is_used = np.zeros(table.num_embeddings, dtype=bool)
        is_used[train_ids] = True
        is_used[[table.padding_idx or 0, getattr(model.config, "pad_token_id", 0) or 0]] = True
        if not is_used.all():
            self._used, self._unused = (
                torch.from_numpy(np.flatnonzero(chosen)) for chosen in (is_used, ~is_used)
            )
            self._rows = _UsedRows(table, self._used, self._unused)
            model.set_input_embeddings(self._rows)

    def unused_parameters(self, in_pieces: bool) -> list[nn.Parameter]:
        """Return the unused rows with a zero gradient, so that weight decay still moves them."""
        if self._rows is None:
            return []
        self._unused_move = True
        rows = self._rows.unused_rows.view(-1)
        size = _ELEMENTS_PER_PIECE if in_pieces else len(rows)
        pieces = [nn.Parameter(piece) for piece in rows.split(size)]
        zeros = torch.zeros_like(pieces[0])
        for piece in pieces:
            piece.grad = zeros[: len(piece)]
        return pieces

    @contextmanager
    def reading_all_words(self) -> Iterator[None]:
        """Let the model score texts that have words which training never sees."""
        if self._rows is not None:
            self._rows.reads_unused = True
        try:
            yield
        finally:
            if self._rows is not None:
                self._rows.reads_unused = False

    def compact_state(self, module: nn.Module) -> dict[str, Tensor]:
        """Return the live tensors of a module that holds the model."""
        state = module.state_dict()
        if self._rows is not None and self._unused_move:
            state[_UNUSED] = self._rows.unused_rows
        return state

    def whole_state(self, module: nn.Module) -> dict[str, Tensor]:
        state = module.state_dict()
        if (rows := self._rows) is not None:
            # On the CPU, since a run's share of a GPU may have no gap for a second table.
            used, unused = rows.weight.detach().cpu(), rows.unused_rows.cpu()
            table = used.new_empty(len(rows.slots), used.shape[1])
            table[self._used], table[self._unused] = used, unused
            state[self._name_in(module)] = table
        return state

    def load(self, module: nn.Module, state: dict[str, Tensor]) -> None:
        """Load a whole state or a compact one."""
        state = dict(state)
        if (rows := self._rows) is not None:
            name = self._name_in(module)
            if len(table := state[name]) == len(rows.slots):
                state[name], state[_UNUSED] = table[self._used], table[self._unused]
            if _UNUSED in state:
                rows.unused_rows.copy_(state.pop(_UNUSED))
        module.load_state_dict(state)

    def _name_in(self, module: nn.Module) -> str:
        return next(f"{name}.weight" for name, part in module.named_modules() if part is self._rows)
