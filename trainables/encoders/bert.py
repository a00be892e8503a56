"""BERT and its relatives, whose layers normalise after each residual sum, without padding."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from infotune.trainables.data import Tokens
from infotune.trainables.encoders.dropout import dropout, rate_of
from infotune.trainables.encoders.family import Family, Layout


class BertLayer(NamedTuple):
    projections: tuple[Any, ...]  # of the query, the key and the value
    attention_dropout: nn.Module
    merge: nn.Module
    merge_dropout: nn.Module
    merge_norm: nn.Module
    widen: nn.Module
    activation: nn.Module
    narrow: nn.Module
    narrow_dropout: nn.Module
    narrow_norm: nn.Module

    def every_token(self, hidden: Tensor, layout: Layout) -> Tensor:
        weight = torch.cat([part.weight for part in self.projections])
        operands = functional.linear(hidden, weight, torch.cat([p.bias for p in self.projections]))
        context = layout.attention.of_every_token(operands, rate_of(self.attention_dropout))
        return self._after_attention(context, hidden)

    def first_tokens(self, hidden: Tensor, layout: Layout) -> Tensor:
        first = hidden.index_select(0, layout.starts)
        context = layout.attention.of_first_tokens(
            self.projections, rate_of(self.attention_dropout), first, hidden
        )
        return self._after_attention(context, first)

    def first_tokens_of_padded(
        self, first: Tensor, hidden: Tensor, real: Tensor, heads: int
    ) -> Tensor:
        """The same for an ONNX graph. `first` and the result are (rows, 1, width)."""
        query, key, value = (
            project(states).unflatten(2, (heads, -1)).transpose(1, 2)
            for project, states in zip(self.projections, (first, hidden, hidden), strict=True)
        )
        scores = query @ key.transpose(2, 3) * query.shape[3] ** -0.5
        weights = scores.masked_fill(real[:, None, None] == 0, -np.inf).softmax(dim=3)
        return self._after_attention((weights @ value).transpose(1, 2).flatten(2), first)

    def _after_attention(self, context: Tensor, hidden: Tensor) -> Tensor:
        merged = self.merge(context)
        attended = self.merge_norm(dropout(merged, rate_of(self.merge_dropout), plus=hidden))
        update = self.narrow(self.activation(self.widen(attended)))
        return self.narrow_norm(dropout(update, rate_of(self.narrow_dropout), plus=attended))


class Bert(Family):
    def is_supported(self) -> bool:
        config = self.model.config
        projections = [part for layer in self._layers for part in layer.projections]
        return (
            getattr(config, "position_embedding_type", "absolute") == "absolute"
            and not getattr(config, "is_decoder", False)
            # Attention reads these weights itself, and would pass over an adapter around them.
            and all(type(part) is nn.Linear for part in projections)
        )

    def embed(self, layout: Layout) -> Tensor:
        embeddings = self.model.embeddings
        summed = embeddings.word_embeddings(layout.ids)
        if hasattr(embeddings, "token_type_embeddings"):
            summed = summed + embeddings.token_type_embeddings(layout.segments)
        summed = summed + embeddings.position_embeddings(layout.positions)
        return dropout(embeddings.LayerNorm(summed), rate_of(embeddings.dropout))

    def layers(self, layout: Layout | None) -> list[BertLayer]:
        return self._layers

    @cached_property
    def _layers(self) -> list[BertLayer]:
        return [self._parts_of(layer) for layer in self.model.encoder.layer]

    def _parts_of(self, layer: Any) -> BertLayer:
        attention, widening, output = layer.attention, layer.intermediate, layer.output
        block, merging = attention.self, attention.output
        return BertLayer(
            (block.query, block.key, block.value),
            block.dropout,
            merging.dense,
            merging.dropout,
            merging.LayerNorm,
            widening.dense,
            widening.intermediate_act_fn,
            output.dense,
            output.dropout,
            output.LayerNorm,
        )


class Roberta(Bert):
    def positions(self, tokens: Tokens) -> NDArray:
        """Count on from the padding's id, and skip a literal `<pad>` in the text."""
        padding = self.model.embeddings.padding_idx
        counted = tokens.ids != padding
        running = np.cumsum(counted)
        before_row = np.repeat((running - counted)[tokens.starts], tokens.lengths)
        positions: NDArray = (running - before_row) * counted + padding
        return positions


class Electra(Bert):
    def embed(self, layout: Layout) -> Tensor:
        """Its embeddings may be narrower than its layers."""
        embedded = super().embed(layout)
        project = getattr(self.model, "embeddings_project", None)
        return embedded if project is None else project(embedded).to(embedded.dtype)


class DistilBert(Bert):
    @cached_property
    def _layers(self) -> list[BertLayer]:
        return [self._parts_of(layer) for layer in self.model.transformer.layer]

    def _parts_of(self, layer: Any) -> BertLayer:
        block, feed_forward = layer.attention, layer.ffn
        return BertLayer(
            (block.q_lin, block.k_lin, block.v_lin),
            block.dropout,
            block.out_lin,
            nn.Identity(),
            layer.sa_layer_norm,
            feed_forward.lin1,
            feed_forward.activation,
            feed_forward.lin2,
            feed_forward.dropout,
            layer.output_layer_norm,
        )
