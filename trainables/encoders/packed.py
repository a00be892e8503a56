"""The padding-free encoder.

It runs on the stock model's own parameters and computes the same function. The linear layers see
only real tokens; attention alone is padded, within groups of rows of similar length; and when
`z` is the first token's state, the last layer is computed for that token only.
Rows that bring their lower layers' states start from those.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from infotune.gpu import without_cudnn_attention
from infotune.trainables.data import Tokens, joined_on
from infotune.trainables.encoders.attention import FusedAttention, GroupedAttention
from infotune.trainables.encoders.base import Encoder, by_row, mean_by_row
from infotune.trainables.encoders.bert import Bert, BertLayer, DistilBert, Electra, Roberta
from infotune.trainables.encoders.family import Family, Layer, Layout
from infotune.trainables.encoders.modernbert import ModernBert
from infotune.trainables.encoders.stacked import stacked

FAMILIES: dict[str, type[Family]] = {
    "bert": Bert,
    "roberta": Roberta,
    "xlm-roberta": Roberta,
    "camembert": Roberta,
    "electra": Electra,
    "distilbert": DistilBert,
    "modernbert": ModernBert,
}


class PackedEncoder(Encoder):
    recomputes = False

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        self.family = FAMILIES[model.config.model_type](model)
        self._stacks: dict[tuple[Encoder, ...], BertLayer | None] = {}

    @staticmethod
    def supports(model: PreTrainedModel) -> bool:
        family = FAMILIES.get(model.config.model_type)
        return family is not None and family(model).is_supported()

    def lay_out(self, tokens: Tokens, groups: list[slice]) -> Layout:
        attention = FusedAttention if self.prefers_few_kernels() else GroupedAttention
        return Layout(
            ids=self.indices(tokens.ids),
            segments=self.indices(tokens.segments),
            positions=self.indices(self.family.positions(tokens)),
            starts=self.indices(tokens.first_pooled),
            rows=self.indices(tokens.rows[tokens.pooled]) if self.pooling == "mean" else None,
            pooled=None if tokens.marked is None else self.indices(np.flatnonzero(tokens.pooled)),
            attention=attention(self, tokens, groups),
            states=None if tokens.states is None else joined_on(self.device, tokens.states).float(),
            depth=tokens.depth,
        )

    def encode(self, layout: Layout) -> Tensor:
        family, layers = self.family, self.family.layers(layout)
        if self.pooling == "first":
            hidden = self._through(layers[:-1], layout)
            return family.finish(layers[-1].first_tokens(hidden, layout))
        assert layout.rows is not None, "it was laid out for mean pooling"
        hidden = family.finish(self._through(layers, layout))
        hidden = hidden if layout.pooled is None else hidden.index_select(0, layout.pooled)
        return mean_by_row(hidden, layout.rows, len(layout.starts))

    def with_tops(self, tokens: Tokens, tops: Sequence[Encoder]) -> list[Tensor]:
        """Compute each shared layer once. If any of the `tops` pools by the mean, so must this."""
        layout, in_order, rows = self._laid_out(tokens, views=1)
        found = dict[Encoder, Tensor]()
        with without_cudnn_attention():
            for depth in sorted({top.frozen for top in tops}):
                here = [top for top in tops if top.frozen == depth]
                with self.precision():
                    if depth:
                        states = self._through(self.family.layers(layout)[:depth], layout)
                        layout = replace(layout, states=states.float(), depth=depth)
                    for pooling in {top.pooling for top in here}:
                        own = tuple(top for top in here if top.pooling == pooling)
                        found.update(zip(own, self._of_tops(own, layout), strict=True))
        return [top.native(by_row(found[top], in_order, rows, len(tokens))) for top in tops]

    def _of_tops(self, tops: tuple[Any, ...], layout: Layout) -> Iterable[Tensor]:
        """Tops that are one layer for the first token are computed together."""
        if tops not in self._stacks:
            own = [top.family.layers(layout)[top.frozen :] for top in tops]
            alike = all(len(each) == 1 and isinstance(each[0], BertLayer) for each in own)
            stacks = alike and len(tops) > 1 and all(top.pooling == "first" for top in tops)
            self._stacks[tops] = stacked([layer for [layer] in own]) if stacks else None
        if (stack := self._stacks[tops]) is None or layout.states is None:
            return [top.encode(layout) for top in tops]
        return stack.first_tokens(layout.states, layout)

    def states(self, tokens: Tokens, depth: int) -> list[Tensor]:
        """Compute each row's hidden states after the first `depth` layers, (length, width)."""
        layout, in_order, _ = self._laid_out(tokens, views=1)
        with self.precision(), without_cudnn_attention():
            hidden = self._through(self.family.layers(layout)[:depth], layout)
        rows = hidden.float().cpu().split(sorted(tokens.lengths.tolist(), reverse=True))
        return [rows[place] for place in in_order.tolist()]

    def _through(self, layers: Sequence[Layer], layout: Layout) -> Tensor:
        hidden = self.family.embed(layout) if layout.states is None else layout.states
        for layer in layers[layout.depth :]:
            if self.recomputes and torch.is_grad_enabled():
                hidden = checkpoint(layer.every_token, hidden, layout, use_reentrant=False)
            else:
                hidden = layer.every_token(hidden, layout)
        return hidden

    def save_memory(self) -> None:
        self.recomputes = True
