"""The padding-free encoder, for the BERT and RoBERTa families.

It runs on the stock model's own parameters and computes the same function. The linear layers see
only real tokens; attention alone is padded, within groups of rows of similar length; and the
last layer is computed for the first token only.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from infotune.trainables.batches import Tokens, places_in_row
from infotune.trainables.encoders.base import Encoder, padded_places
from infotune.trainables.encoders.dropout import dropout

_BERT_FAMILY = {"bert"}
_ROBERTA_FAMILY = {"roberta", "xlm-roberta", "camembert"}


@dataclass(frozen=True)
class _Layout:
    """How to move between packed tokens and the groups' (rows, heads, length) slots."""

    to_slots: Tensor  # (slots,) indices into (tokens * heads)
    to_tokens: Tensor  # (tokens * heads,) indices into (slots)
    first_tokens: Tensor  # (rows,)
    masks: list[Tensor]  # for each group, (rows * heads, 1, length): 0, or -inf on padding


class PackedEncoder(Encoder):
    @staticmethod
    def supports(model: PreTrainedModel) -> bool:
        config = model.config
        return (
            config.model_type in _BERT_FAMILY | _ROBERTA_FAMILY
            and getattr(config, "position_embedding_type", "absolute") == "absolute"
            and not config.is_decoder
        )

    def encode(self, tokens: Tokens, groups: list[slice]) -> Tensor:
        layout = self._layout(tokens, groups)
        hidden = self._embed(tokens)  # (tokens, width)
        *layers, last = self.model.encoder.layer
        for layer in layers:
            hidden = self._layer(layer, hidden, layout, first_only=False)
        return self._layer(last, hidden, layout, first_only=True)

    def _embed(self, tokens: Tokens) -> Tensor:
        embeddings = self.model.embeddings
        summed = (
            embeddings.word_embeddings(self.indices(tokens.ids))
            + embeddings.token_type_embeddings(self.indices(tokens.segments))
            + embeddings.position_embeddings(self.indices(self._positions(tokens)))
        )
        return dropout(embeddings.LayerNorm(summed), embeddings.dropout.p, self.training)

    def _positions(self, tokens: Tokens) -> NDArray:
        if self.model.config.model_type in _BERT_FAMILY:
            return places_in_row(tokens.lengths)
        # RoBERTa counts on from its padding id, and skips a literal `<pad>` in the text.
        padding = self.model.embeddings.padding_idx
        counted = tokens.ids != padding
        running = np.cumsum(counted)
        before_row = np.repeat((running - counted)[tokens.starts], tokens.lengths)
        positions: NDArray = (running - before_row) * counted + padding
        return positions

    def _layout(self, tokens: Tokens, groups: list[slice]) -> _Layout:
        heads = self.model.config.num_attention_heads
        sources, reals, masks = [], [], []
        for group in groups:
            places, real = padded_places(tokens, group)
            sources.append((places[:, None] * heads + np.arange(heads)[:, None]).ravel())
            real = np.repeat(real, heads, axis=0)  # (rows * heads, length)
            reals.append(real.ravel())
            mask = np.where(real, 0, -np.inf).astype(np.float32)[:, None]
            masks.append(torch.from_numpy(mask).to(self.device, non_blocking=True))
        to_slots = np.concatenate(sources)
        real_slots = np.flatnonzero(np.concatenate(reals))
        to_tokens = np.empty_like(real_slots)
        to_tokens[to_slots[real_slots]] = real_slots
        return _Layout(
            self.indices(to_slots), self.indices(to_tokens), self.indices(tokens.starts), masks
        )

    def _layer(self, layer: Any, hidden: Tensor, layout: _Layout, first_only: bool) -> Tensor:
        asking = hidden.index_select(0, layout.first_tokens) if first_only else hidden
        context = self._attention(layer.attention.self, asking, hidden, layout, first_only)
        attended = self._add_and_norm(layer.attention.output, context, asking)
        return self._add_and_norm(layer.output, layer.intermediate(attended), attended)

    def _add_and_norm(self, block: Any, update: Tensor, residual: Tensor) -> Tensor:
        update = dropout(block.dense(update), block.dropout.p, self.training)
        normalised: Tensor = block.LayerNorm(update + residual)
        return normalised

    def _attention(
        self, block: Any, asking: Tensor, hidden: Tensor, layout: _Layout, first_only: bool
    ) -> Tensor:
        size = block.attention_head_size
        counts = [len(mask) for mask in layout.masks]

        def grouped(packed: Tensor) -> list[Tensor]:  # each (rows * heads, length, size)
            slots = packed.view(-1, size).index_select(0, layout.to_slots)
            parts = slots.split([mask.numel() for mask in layout.masks])
            return [part.view(count, -1, size) for part, count in zip(parts, counts, strict=True)]

        query = block.query(asking)
        queries = query.view(-1, 1, size).split(counts) if first_only else grouped(query)
        keys, values = grouped(block.key(hidden)), grouped(block.value(hidden))
        context = torch.cat(
            [
                self._attend(*group, rate=block.dropout.p).reshape(-1, size)
                for group in zip(queries, keys, values, layout.masks, strict=True)
            ]
        )
        if not first_only:
            context = context.index_select(0, layout.to_tokens)
        return context.view(-1, self.width)

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, *, rate: float
    ) -> Tensor:
        if self.prefers_few_kernels():
            return functional.scaled_dot_product_attention(
                query[:, None],
                key[:, None],
                value[:, None],
                mask[:, None].to(query.dtype),
                dropout_p=rate if self.training else 0.0,
            )
        scores = torch.baddbmm(mask, query, key.transpose(1, 2), alpha=query.shape[-1] ** -0.5)
        return torch.bmm(dropout(scores.softmax(dim=-1), rate, self.training), value)
