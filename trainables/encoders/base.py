"""The interface that objectives use to encode a batch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import PreTrainedModel

from infotune.config import Settings
from infotune.gpu import has_bfloat16, without_cudnn_attention
from infotune.trainables.data import Tokens, to_device
from infotune.trainables.layers import layer_stack

# On a CPU, a row joins a group if it is at least this share of the group's longest row.
_SIMILAR_LENGTH = 0.75
_BFLOAT16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16")  # the last is ARM's


def cpu_has_bfloat16() -> bool:
    return any(map(torch.cpu.get_capabilities().get, _BFLOAT16_INSTRUCTIONS))


class Encoder(nn.Module, ABC):
    """Turns each row of tokens into `z`: its first token's last hidden state, or their mean."""

    pooling = "first"
    frozen = 0  # the lowest layers, which are not trained, and nor are the embeddings then
    cpu_bf16 = False
    gpu_bf16 = True
    float16 = False  # on a GPU without bfloat16. In training, the loss must then be scaled.
    exact_scores = True  # with dropout off, it computes in float32 whatever the precision

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model: Any = model
        self.width: int = model.config.hidden_size
        self.native: nn.Module = nn.Identity()  # the start of the family's own head
        self._views: set[int] = set()
        self.train(model.training)

    @property
    def device(self) -> torch.device:
        return torch.device(self.model.device)

    def configure(self, settings: Settings) -> Self:
        """Take on the pooling and the precision of a run."""
        self.pooling = settings.pooling
        self.gpu_bf16 = settings.precision != "float32"
        self.cpu_bf16 = settings.precision == "bfloat16"
        return self

    def freeze(self, layers: int) -> None:
        """Stop training the lowest `layers` and the embeddings, and turn their dropout off."""
        self.frozen = layers
        if layers:
            self.model.requires_grad_(False)
            self._trained_layers().requires_grad_(True)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.frozen and mode:
            self.model.eval()
            self._trained_layers().train()
        return self

    def forward(self, tokens: Tokens, views: int = 1) -> Tensor:
        """Encode the rows, and return `z` in float32, (views * rows, width).

        With `views=2` the rows are encoded twice, each time with dropout of its own, and the second
        view follows the first.
        """
        if self.training:
            self._views.add(views)
        layout, in_order, rows = self._laid_out(tokens, views)
        with self.precision(), without_cudnn_attention():
            z = self.encode(layout)
        return self.native(by_row(z, in_order, rows, views * len(tokens)))

    def with_tops(self, tokens: Tokens, tops: Sequence["Encoder"]) -> list[Tensor]:
        """Compute the `z` of encoders whose `frozen` layers are this one's lowest."""
        return [top(tokens) for top in tops]

    def prepare(self, tokens: Tokens) -> None:
        """Lay out a batch ahead of time, for each number of views that training has used so far."""
        for views in tuple(self._views):
            self._laid_out(tokens, views)

    @abstractmethod
    def lay_out(self, tokens: Tokens, groups: list[slice]) -> Any:
        """Put on the device what `encode` needs. Rows come longest first, padded by group."""

    @abstractmethod
    def encode(self, layout: Any) -> Tensor:
        """Compute `z` for the rows that were laid out."""

    @abstractmethod
    def save_memory(self) -> None:
        """From now on, compute each layer again in the backward pass. The results stay the same."""

    def precision(self) -> torch.autocast:
        """Return the autocast context for one pass.

        Each pass needs a new one, since autocast caches its copies of the weights and CIFM moves
        them.
        """
        kind = "cuda" if self.device.type == "cuda" else "cpu"
        if self.float16 and (self.training or not self.exact_scores):
            return torch.autocast(kind, torch.float16)
        return torch.autocast(kind, torch.bfloat16, self.uses_bfloat16())

    def uses_bfloat16(self) -> bool:
        # Scores stay in float32, so that a saved or exported model gives the same on any device.
        if self.exact_scores and not self.training:
            return False
        if self.device.type == "cuda":
            return self.gpu_bf16 and has_bfloat16()
        return self.cpu_bf16 and self.device.type == "cpu"

    def prefers_few_kernels(self) -> bool:
        """Return whether launching a kernel costs more than padding does, as on a GPU."""
        return self.device.type != "cpu"

    def length_groups(self, lengths: NDArray) -> list[slice]:
        if self.prefers_few_kernels():
            return [slice(0, len(lengths))]
        groups, start = [], 0
        while start < len(lengths):
            stop = int(np.count_nonzero(lengths >= _SIMILAR_LENGTH * lengths[start]))
            groups.append(slice(start, stop))
            start = stop
        return groups

    def indices(self, values: NDArray) -> Tensor:
        return to_device(values.astype(np.int64), self.device)

    def word_embeddings(self) -> nn.Parameter:
        weight: nn.Parameter = self.model.get_input_embeddings().weight
        return weight

    @torch.no_grad()
    def mean_embeddings(self, tokens: Tokens) -> Tensor:
        """The mean of each row's word embeddings, detached."""
        embedded = self.model.get_input_embeddings()(self.indices(tokens.ids))
        rows = self.indices(tokens.rows)
        sums = embedded.new_zeros(len(tokens), embedded.shape[1]).index_add_(0, rows, embedded)
        return sums / self.indices(tokens.lengths)[:, None]

    def first_layer(self) -> nn.Module:
        """Return the lowest layer that is trained."""
        return self._trained_layers()[0]

    def _trained_layers(self) -> nn.ModuleList:
        stacks = (part for part in self.model.modules() if isinstance(part, nn.ModuleList))
        return (layer_stack(self.model) or next(stacks))[self.frozen :]

    def _laid_out(self, tokens: Tokens, views: int) -> tuple[Any, Tensor, Tensor | None]:
        """Return the windows' layout, what puts them in order again, and each one's row."""
        key = (self, self.device, views)
        if key not in tokens.layouts:
            windows, rows = tokens.windows()
            places = np.tile(np.arange(len(windows)), views)
            longest_first = np.argsort(-windows.lengths[places], kind="stable")
            ordered = windows.take(places[longest_first])
            rows = np.add.outer(len(tokens) * np.arange(views), rows).ravel()
            tokens.layouts[key] = (
                self.lay_out(ordered, self.length_groups(ordered.lengths)),
                self.indices(np.argsort(longest_first)),
                self.indices(rows) if tokens.window else None,
            )
        laid_out: tuple[Any, Tensor, Tensor | None] = tokens.layouts[key]
        return laid_out


def padded_places(tokens: Tokens, group: slice | NDArray) -> tuple[NDArray, NDArray]:
    """Where each slot of a padded group finds its token, and which slots are not padding.

    Both are (rows, longest). Padding points at its row's first token.
    """
    lengths = tokens.lengths[group]
    columns = np.arange(lengths.max())
    real = columns < lengths[:, None]
    return tokens.starts[group, None] + columns * real, real


def by_row(z: Tensor, in_order: Tensor, rows: Tensor | None, count: int) -> Tensor:
    """Put the windows' `z` in the rows' order, and average those of one row."""
    z = z.float().index_select(0, in_order)
    return z if rows is None else mean_by_row(z, rows, count)


def mean_by_row(states: Tensor, rows: Tensor, count: int) -> Tensor:
    """Average packed `states`, (tokens, width), within each of `count` rows, in float32."""
    states = states.float()
    sums = states.new_zeros(count, states.shape[1]).index_add(0, rows, states)
    lengths = states.new_zeros(count).index_add(0, rows, states.new_ones(len(rows)))
    return sums / lengths[:, None]
