"""Self-attention over packed tokens, padded only within groups of rows of similar length."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from infotune.trainables.batches import Tokens
from infotune.trainables.encoders.base import Encoder, padded_places
from infotune.trainables.encoders.dropout import dropout


class PackedAttention:
    """For one batch. Each method takes a layer's stock self-attention `block` for its weights."""

    def __init__(self, encoder: Encoder, tokens: Tokens, groups: list[slice]) -> None:
        self._heads = heads = encoder.model.config.num_attention_heads
        self._fused = encoder.prefers_few_kernels()
        places, real = zip(*(padded_places(tokens, group) for group in groups), strict=True)
        # For each group, (rows, 1, length): 0, or -inf on padding.
        self._masks = [
            torch.from_numpy(np.where(part, 0, -np.inf).astype(np.float32)[:, None]).to(
                encoder.device, non_blocking=True
            )
            for part in real
        ]
        self._head_masks = [mask.repeat_interleave(heads, dim=0) for mask in self._masks]
        # Gathers that lay packed tokens out as (rows, length), or as (rows, heads, length).
        self._to_rows = encoder.indices(np.concatenate([part.ravel() for part in places]))
        to_heads = np.concatenate(
            [(part[:, None] * heads + np.arange(heads)[:, None]).ravel() for part in places]
        )
        kept = np.flatnonzero(np.concatenate([part.repeat(heads, axis=0).ravel() for part in real]))
        to_tokens = np.empty_like(kept)
        to_tokens[to_heads[kept]] = kept
        self._to_heads, self._to_tokens = encoder.indices(to_heads), encoder.indices(to_tokens)

    def of_every_token(self, block: Any, hidden: Tensor) -> Tensor:
        """`hidden` and the result are (tokens, width)."""
        size = block.attention_head_size
        queries, keys, values = (
            _grouped(linear(hidden).view(-1, size), self._to_heads, self._head_masks)
            for linear in (block.query, block.key, block.value)
        )
        contexts = [
            self._attend(block, *group).reshape(-1, size)
            for group in zip(queries, keys, values, self._head_masks, strict=True)
        ]
        return torch.cat(contexts).index_select(0, self._to_tokens).view(hidden.shape)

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
            _grouped(hidden, self._to_rows, self._masks),
            self._masks,
            strict=True,
        ):
            weights = _weights(block, probe, states, mask)  # (rows, heads, length)
            sums.append(torch.bmm(weights, states))
            totals.append(weights.sum(dim=2, keepdim=True))  # not 1 under dropout
        context = torch.einsum("rhw,hsw->rhs", torch.cat(sums), block.value.weight.view(by_head))
        return (context + torch.cat(totals) * block.value.bias.view(self._heads, -1)).flatten(1)

    def _attend(
        self, block: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor
    ) -> Tensor:
        if not self._fused:
            return torch.bmm(_weights(block, query, key, mask), value)
        return functional.scaled_dot_product_attention(
            query[:, None],
            key[:, None],
            value[:, None],
            mask[:, None].to(query.dtype),
            dropout_p=block.dropout.p if block.training else 0.0,
        )


def _grouped(packed: Tensor, gather: Tensor, masks: list[Tensor]) -> list[Tensor]:
    """For each mask of shape (n, 1, length), a tensor of (n, length, features)."""
    parts = packed.index_select(0, gather).split([mask.numel() for mask in masks])
    return [
        part.view(len(mask), -1, packed.shape[1]) for part, mask in zip(parts, masks, strict=True)
    ]


def _weights(block: Any, query: Tensor, key: Tensor, mask: Tensor) -> Tensor:
    scores = torch.baddbmm(mask, query, key.transpose(1, 2), alpha=block.attention_head_size**-0.5)
    return dropout(scores.softmax(dim=-1), block.dropout.p, block.training)
