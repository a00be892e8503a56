"""Self-attention over packed tokens, padded only within groups of rows of similar length."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from infotune.trainables.data import Tokens, to_device
from infotune.trainables.encoders.base import Encoder, padded_places
from infotune.trainables.encoders.dropout import dropout

_MASK_ALIGNMENT = 16


class PackedAttention(ABC):
    """For one batch. A `rate` is that of the dropout on attention's weights."""

    def __init__(self, encoder: Encoder, tokens: Tokens, groups: list[slice]) -> None:
        self._heads = encoder.model.config.num_attention_heads
        self._size = encoder.width // self._heads
        self._places, self._real = zip(*(padded_places(tokens, g) for g in groups), strict=True)
        # For each group, (rows, 1, length): 0, or -inf on padding.
        self._masks = [
            to_device(np.where(part, 0, -np.inf).astype(np.float32)[:, None], encoder.device)
            for part in self._real
        ]
        self._to_rows = _Padding(encoder, _joined(self._places), _joined(self._real))

    @abstractmethod
    def of_every_token(self, operands: Tensor, rate: float, window: int | None = None) -> Tensor:
        """Attend from each token, to those within `window` places of it or else to its whole row.

        `operands` is the queries, keys and values, (tokens, 3 * width). The result is a third.
        """

    def of_first_tokens(
        self, projections: tuple[Any, ...], rate: float, first: Tensor, hidden: Tensor
    ) -> Tensor:
        """`first` and the result are (rows, width).

        With one query a row, no token needs a key or a value: q·(Wx) is (Wᵀq)·x, and a weighted
        sum of Wx is W times the weighted sum of x. The key's bias cancels in the softmax.
        """
        to_query, to_key, to_value = projections
        by_head = (-1, self._size, first.shape[1])
        query = to_query(first).view(len(first), -1, self._size)
        probes = torch.einsum("rhs,hsw->rhw", query, to_key.weight.view(by_head))
        sums, totals = [], []
        for probe, states, mask in zip(
            probes.split([len(mask) for mask in self._masks]),
            _by_group(self._to_rows.pad(hidden), self._masks),
            self._masks,
            strict=True,
        ):
            weights = self._weights(probe, states, mask, rate)  # (rows, heads, length)
            sums.append(torch.bmm(weights, states))
            totals.append(weights.sum(dim=2, keepdim=True))  # not 1 under dropout
        context = torch.einsum("rhw,hsw->rhs", torch.cat(sums), to_value.weight.view(by_head))
        return (context + torch.cat(totals) * to_value.bias.view(-1, self._size)).flatten(1)

    def _weights(self, query: Tensor, key: Tensor, mask: Tensor, rate: float) -> Tensor:
        scores = torch.baddbmm(mask, query, key.transpose(1, 2), alpha=self._size**-0.5)
        return dropout(scores.softmax(dim=-1), rate)


class GroupedAttention(PackedAttention):
    """For a CPU, whose fused attention has no dropout: batched products for each group."""

    def __init__(self, encoder: Encoder, tokens: Tokens, groups: list[slice]) -> None:
        super().__init__(encoder, tokens, groups)
        heads = np.arange(self._heads)[:, None]
        self._head_masks = [mask.repeat_interleave(self._heads, dim=0) for mask in self._masks]
        # Lay the heads of packed tokens out as (rows, heads, length), and thrice that for q, k, v.
        real = _joined([part.repeat(self._heads, axis=0) for part in self._real])
        places = _joined([part[:, None] * self._heads + heads for part in self._places])
        self._to_heads = _Padding(encoder, places, real)
        queries = places + places // self._heads * 2 * self._heads
        thrice = _joined([queries + part * self._heads for part in range(3)])
        self._to_operands = _Padding(encoder, thrice, np.tile(real, 3))

    def of_every_token(self, operands: Tensor, rate: float, window: int | None = None) -> Tensor:
        size, masks = self._size, self._head_masks
        parts = _by_group(self._to_operands.pad(operands.view(-1, size)), masks * 3)
        contexts = []
        for group, mask in enumerate(masks):
            query, key, value = parts[group :: len(masks)]
            weights = self._weights(query, key, _within(window, mask), rate)
            contexts.append(torch.bmm(weights, value).view(-1, size))
        return self._to_heads.pack(torch.cat(contexts)).view(len(operands), -1)


class FusedAttention(PackedAttention):
    """For a GPU: the batch is one group, padded for PyTorch's fused kernel alone."""

    def __init__(self, encoder: Encoder, tokens: Tokens, groups: list[slice]) -> None:
        super().__init__(encoder, tokens, groups)
        self._kernel_masks: dict[tuple[int | None, torch.dtype], Tensor] = {}

    def of_every_token(self, operands: Tensor, rate: float, window: int | None = None) -> Tensor:
        mask = self._kernel_mask(window, operands.dtype)
        by_head = (mask.shape[0], mask.shape[3], 3, self._heads, self._size)
        query, key, value = _Unpacked.apply(operands, self._to_rows, by_head)
        context = functional.scaled_dot_product_attention(query, key, value, mask, rate)
        packed: Tensor = _Repacked.apply(context, self._to_rows)
        return packed

    def _kernel_mask(self, window: int | None, kind: torch.dtype) -> Tensor:
        """Make it once for all layers, and aligned, or else the kernel would copy it in each."""
        if (window, kind) not in self._kernel_masks:
            mask = _within(window, self._masks[0]).to(kind)
            length = mask.shape[2]
            aligned = functional.pad(mask, (0, -length % _MASK_ALIGNMENT))
            self._kernel_masks[window, kind] = aligned[:, None, :, :length]
        return self._kernel_masks[window, kind]


class _Padding:
    """Moves vectors between their packed places and the slots of a padded layout."""

    def __init__(self, encoder: Encoder, places: NDArray, real: NDArray) -> None:
        slots = np.empty(np.count_nonzero(real), np.int64)
        slots[places[real]] = np.flatnonzero(real)
        self.places, self.slots = encoder.indices(places), encoder.indices(slots)
        self.padding = encoder.indices(np.flatnonzero(~real))

    def pad(self, packed: Tensor) -> Tensor:
        """The padding holds copies, which the caller must mask or drop."""
        padded: Tensor = _Gathered.apply(packed, self.places, self.slots, None)
        return padded

    def pack(self, padded: Tensor) -> Tensor:
        packed: Tensor = _Gathered.apply(padded, self.slots, self.places, self.padding)
        return packed


class _Gathered(torch.autograd.Function):
    """A gather whose gradient is the opposite gather, since autograd's own scatter is slow."""

    @staticmethod
    def forward(
        context: Any, values: Tensor, forth: Tensor, back: Tensor, unused: Tensor | None
    ) -> Tensor:
        context.back, context.unused = back, unused
        return values.index_select(0, forth)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = gradient.index_select(0, context.back)
        if context.unused is not None:
            gradient.index_fill_(0, context.unused, 0)
        return gradient, None, None, None


class _Unpacked(torch.autograd.Function):
    """Pad packed operands as a query, a key and a value, each (rows, heads, length, head size).

    It is one step for autograd, in place of six.
    """

    @staticmethod
    def forward(
        context: Any, operands: Tensor, padding: _Padding, by_head: tuple[int, ...]
    ) -> tuple[Tensor, ...]:
        context.slots = padding.slots
        return operands.index_select(0, padding.places).view(by_head).transpose(1, 3).unbind(2)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        padded = torch.stack([gradient.transpose(1, 2) for gradient in gradients], dim=2)
        rows, length = padded.shape[:2]
        return padded.view(rows * length, -1).index_select(0, context.slots), None, None


class _Repacked(torch.autograd.Function):
    """Pack attention's output, (rows, heads, length, head size), as (tokens, width)."""

    @staticmethod
    def forward(context: Any, padded: Tensor, padding: _Padding) -> Tensor:
        rows, heads, length, size = padded.shape
        context.padding, context.shape = padding, (rows, length, heads, size)
        return padded.transpose(1, 2).reshape(rows * length, -1).index_select(0, padding.slots)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        padding = context.padding
        padded = gradient.index_select(0, padding.places).index_fill_(0, padding.padding, 0)
        return padded.view(context.shape).transpose(1, 2), None


def _joined(parts: Any) -> NDArray:
    return np.concatenate([part.ravel() for part in parts])


def _by_group(padded: Tensor, masks: list[Tensor]) -> list[Tensor]:
    """For each mask of shape (n, 1, length), a tensor of (n, length, features)."""
    parts = padded.split([mask.numel() for mask in masks])
    return [
        part.view(len(mask), -1, padded.shape[1]) for part, mask in zip(parts, masks, strict=True)
    ]


def _within(window: int | None, mask: Tensor) -> Tensor:
    """Also hide the keys that are over `window` places from a query. `mask` is (n, 1, length)."""
    if window is None or mask.shape[2] <= window + 1:
        return mask
    places = torch.arange(mask.shape[2], device=mask.device)
    distances = (places[:, None] - places).abs()
    # Padding sees itself, since a softmax over nothing would spread NaN through the gradients.
    return mask.where(distances <= window, -np.inf).where(distances > 0, 0)
