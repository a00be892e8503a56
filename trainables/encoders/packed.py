"""The padding-free encoder, for the BERT and RoBERTa families.

It runs on the stock model's own parameters and computes the same function. The linear layers see
only real tokens; attention alone is padded, within groups of rows of similar length; and when
`z` is the first token's state, the last layer is computed for that token only.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from infotune.trainables.data import Tokens, places_in_row
from infotune.trainables.encoders.attention import FusedAttention, GroupedAttention, PackedAttention
from infotune.trainables.encoders.base import Encoder
from infotune.trainables.encoders.dropout import dropout

_BERT_FAMILY = {"bert"}
_ROBERTA_FAMILY = {"roberta", "xlm-roberta", "camembert"}


@dataclass(frozen=True)
class _Layout:
    ids: Tensor  # (tokens,), as are the next two
    segments: Tensor
    positions: Tensor
    starts: Tensor  # (rows,)
    rows: Tensor | None  # (tokens,) each token's row, for mean pooling
    attention: PackedAttention


class PackedEncoder(Encoder):
    recomputes = False

    @staticmethod
    def supports(model: PreTrainedModel) -> bool:
        config = model.config
        return (
            config.model_type in _BERT_FAMILY | _ROBERTA_FAMILY
            and getattr(config, "position_embedding_type", "absolute") == "absolute"
            and not config.is_decoder
            # Attention reads these weights itself, and would pass over an adapter around them.
            and all(
                type(part) is nn.Linear
                for name, part in model.named_modules()
                if name.endswith(("self.query", "self.key", "self.value"))
            )
        )

    def lay_out(self, tokens: Tokens, groups: list[slice]) -> _Layout:
        attention = FusedAttention if self.prefers_few_kernels() else GroupedAttention
        return _Layout(
            ids=self.indices(tokens.ids),
            segments=self.indices(tokens.segments),
            positions=self.indices(self._positions(tokens)),
            starts=self.indices(tokens.starts),
            rows=self.indices(tokens.rows) if self.pooling == "mean" else None,
            attention=attention(self, tokens, groups),
        )

    def encode(self, layout: _Layout) -> Tensor:
        attention = layout.attention
        hidden = self._embed(layout)  # (tokens, width)
        *layers, last = self.model.encoder.layer
        for layer in layers if layout.rows is None else [*layers, last]:
            if self.recomputes and torch.is_grad_enabled():
                hidden = checkpoint(self._layer, layer, attention, hidden, use_reentrant=False)
            else:
                hidden = self._layer(layer, attention, hidden)
        if layout.rows is not None:
            return mean_by_row(hidden, layout.rows, len(layout.starts))
        first = hidden.index_select(0, layout.starts)  # (rows, width)
        context = attention.of_first_tokens(last.attention.self, first, hidden)
        return self._rest_of_layer(last, context, first)

    def save_memory(self) -> None:
        self.recomputes = True

    def _layer(self, layer: Any, attention: PackedAttention, hidden: Tensor) -> Tensor:
        context = attention.of_every_token(layer.attention.self, hidden)
        return self._rest_of_layer(layer, context, hidden)

    def _embed(self, layout: _Layout) -> Tensor:
        embeddings = self.model.embeddings
        summed = (
            embeddings.word_embeddings(layout.ids)
            + embeddings.token_type_embeddings(layout.segments)
            + embeddings.position_embeddings(layout.positions)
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

    def _rest_of_layer(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        attended = self._add_and_norm(layer.attention.output, context, hidden)
        return self._add_and_norm(layer.output, layer.intermediate(attended), attended)

    def _add_and_norm(self, block: Any, update: Tensor, residual: Tensor) -> Tensor:
        summed = dropout(block.dense(update), block.dropout.p, self.training, plus=residual)
        return block.LayerNorm(summed)


def mean_by_row(states: Tensor, rows: Tensor, count: int) -> Tensor:
    """Average packed `states`, (tokens, width), within each of `count` rows, in float32."""
    states = states.float()
    sums = states.new_zeros(count, states.shape[1]).index_add(0, rows, states)
    lengths = states.new_zeros(count).index_add(0, rows, states.new_ones(len(rows)))
    return sums / lengths[:, None]
