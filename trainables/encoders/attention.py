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


class PackedAttention(ABC):
    """For one batch. Each method takes a layer's stock self-attention `block` for its weights."""

    def __init__(self, encoder: Encoder, tokens: Tokens, groups: list[slice]) -> None:
        self._heads = encoder.model.config.num_attention_heads
        self._places, self._real = zip(*(padded_places(tokens, g) for g in groups), strict=True)
        # For each group, (rows, 1, length): 0, or -inf on padding.
        self._masks = [
            to_device(np.where(part, 0, -np.inf).astype(np.float32)[:, None], encoder.device)
            for part in self._real
        ]
        self._to_rows = _Padding(encoder, _joined(self._places), _joined(self._real))

    @abstractmethod
    def of_every_token(self, block: Any, hidden: Tensor) -> Tensor:
        """`hidden` and the result are (tokens, width)."""

    def of_first_tokens(self, block: Any, first: Tensor, hidden: Tensor) -> Tensor:
        """`first` and the result are (rows, width).

        With one query a row, no token needs a key or a value: q·(Wx) is (Wᵀq)·x, and a weighted
        sum of Wx is W times the weighted sum of x. The key's bias cancels in the softmax.
        """
        by_head = (self._heads, block.attention_head_size, -1)
        query = block.query(first).view(len(first), self._heads, -1)
        probes = torch.einsum("rhs,hsw->rhw", query, block.key.weight.view(by_head))
        sums, totals = [], []
        for probe, states, mask in zip(
            probes.split([len(mask) for mask in self._masks]),
            _by_group(self._to_rows.pad(hidden), self._masks),
            self._masks,
            strict=True,
        ):
            weights = _weights(block, probe, states, mask)  # (rows, heads, length)
            sums.append(torch.bmm(weights, states))
            totals.append(weights.sum(dim=2, keepdim=True))  # not 1 under dropout
        context = torch.einsum("rhw,hsw->rhs", torch.cat(sums), block.value.weight.view(by_head))
        return (context + torch.cat(totals) * block.value.bias.view(self._heads, -1)).flatten(1)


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

    def of_every_token(self, block: Any, hidden: Tensor) -> Tensor:
        size, masks = block.attention_head_size, self._head_masks
        operands = self._to_operands.pad(_projected(block, hidden).view(-1, size))
        parts = _by_group(operands, masks * 3)
        contexts = []
        for group, mask in enumerate(masks):
            query, key, value = parts[group :: len(masks)]
            contexts.append(torch.bmm(_weights(block, query, key, mask), value).view(-1, size))
        return self._to_heads.pack(torch.cat(contexts)).view(hidden.shape)


class FusedAttention(PackedAttention):
    """For a GPU: the batch is one group, padded for PyTorch's fused kernel alone."""

    def of_every_token(self, block: Any, hidden: Tensor) -> Tensor:
        (mask,) = self._masks
        operands = self._to_rows.pad(_projected(block, hidden))
        by_head = operands.view(len(mask), -1, 3, self._heads, block.attention_head_size)
        query, key, value = (part.transpose(1, 2) for part in by_head.unbind(2))
        context = functional.scaled_dot_product_attention(
            query,
            key,
            value,
            mask[:, None].to(query.dtype),
            dropout_p=block.dropout.p if block.training else 0.0,
        )
        return self._to_rows.pack(context.transpose(1, 2).reshape(-1, hidden.shape[1]))


class _Padding:
    """Moves vectors between their packed places and the slots of a padded layout."""

    def __init__(self, encoder: Encoder, places: NDArray, real: NDArray) -> None:
        slots = np.empty(np.count_nonzero(real), np.int64)
        slots[places[real]] = np.flatnonzero(real)
        self._places, self._slots = encoder.indices(places), encoder.indices(slots)
        self._padding = encoder.indices(np.flatnonzero(~real))

    def pad(self, packed: Tensor) -> Tensor:
        """The padding holds copies, which the caller must mask or drop."""
        padded: Tensor = _Gathered.apply(packed, self._places, self._slots, None)
        return padded

    def pack(self, padded: Tensor) -> Tensor:
        packed: Tensor = _Gathered.apply(padded, self._slots, self._places, self._padding)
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


def _joined(parts: Any) -> NDArray:
    return np.concatenate([part.ravel() for part in parts])


def _by_group(padded: Tensor, masks: list[Tensor]) -> list[Tensor]:
    """For each mask of shape (n, 1, length), a tensor of (n, length, features)."""
    parts = padded.split([mask.numel() for mask in masks])
    return [
        part.view(len(mask), -1, padded.shape[1]) for part, mask in zip(parts, masks, strict=True)
    ]


def _projected(block: Any, hidden: Tensor) -> Tensor:
    """Queries, keys and values side by side, from one product."""
    linears = (block.query, block.key, block.value)
    weight = torch.cat([linear.weight for linear in linears])
    return functional.linear(hidden, weight, torch.cat([linear.bias for linear in linears]))


def _weights(block: Any, query: Tensor, key: Tensor, mask: Tensor) -> Tensor:
    scores = torch.baddbmm(mask, query, key.transpose(1, 2), alpha=block.attention_head_size**-0.5)
    return dropout(scores.softmax(dim=-1), block.dropout.p, block.training)
