"""The padding-free encoder, for the BERT and RoBERTa families.

It runs on the stock model's own parameters and computes the same function. The linear layers see
only real tokens; attention alone is padded, within groups of rows of similar length; and the
last layer is computed for the first token only.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from infotune.trainables.batches import Tokens, places_in_row
from infotune.trainables.encoders.attention import PackedAttention
from infotune.trainables.encoders.base import Encoder
from infotune.trainables.encoders.dropout import dropout

_BERT_FAMILY = {"bert"}
_ROBERTA_FAMILY = {"roberta", "xlm-roberta", "camembert"}


class PackedEncoder(Encoder):
    recomputes = False

    @staticmethod
    def supports(model: PreTrainedModel) -> bool:
        config = model.config
        return (
            config.model_type in _BERT_FAMILY | _ROBERTA_FAMILY
            and getattr(config, "position_embedding_type", "absolute") == "absolute"
            and not config.is_decoder
        )

    def encode(self, tokens: Tokens, groups: list[slice]) -> Tensor:
        attention = PackedAttention(self, tokens, groups)
        hidden = self._embed(tokens)  # (tokens, width)
        *layers, last = self.model.encoder.layer
        for layer in layers:
            if self.recomputes and torch.is_grad_enabled():
                hidden = checkpoint(self._layer, layer, attention, hidden, use_reentrant=False)
            else:
                hidden = self._layer(layer, attention, hidden)
        first = hidden.index_select(0, self.indices(tokens.starts))  # (rows, width)
        context = attention.of_first_tokens(last.attention.self, first, hidden)
        return self._rest_of_layer(last, context, first)

    def save_memory(self) -> None:
        self.recomputes = True

    def _layer(self, layer: Any, attention: PackedAttention, hidden: Tensor) -> Tensor:
        context = attention.of_every_token(layer.attention.self, hidden)
        return self._rest_of_layer(layer, context, hidden)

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

    def _rest_of_layer(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        attended = self._add_and_norm(layer.attention.output, context, hidden)
        return self._add_and_norm(layer.output, layer.intermediate(attended), attended)

    def _add_and_norm(self, block: Any, update: Tensor, residual: Tensor) -> Tensor:
        update = dropout(block.dense(update), block.dropout.p, self.training)
        return block.LayerNorm(update + residual)
