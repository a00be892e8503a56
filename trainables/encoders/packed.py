"""The padding-free encoder.

It runs on the stock model's own parameters and computes the same function. The linear layers see
only real tokens; attention alone is padded, within groups of rows of similar length; and when
`z` is the first token's state, the last layer is computed for that token only.
"""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from infotune.trainables.data import Tokens
from infotune.trainables.encoders.attention import FusedAttention, GroupedAttention
from infotune.trainables.encoders.base import Encoder
from infotune.trainables.encoders.bert import Bert, DistilBert, Electra, Roberta
from infotune.trainables.encoders.family import Family, Layer, Layout
from infotune.trainables.encoders.linears import Caster, Linears
from infotune.trainables.encoders.modernbert import ModernBert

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
        self._family = FAMILIES[model.config.model_type](model)
        self._casters: dict[tuple[torch.device, int], Caster] = {}

    @staticmethod
    def supports(model: PreTrainedModel) -> bool:
        family = FAMILIES.get(model.config.model_type)
        return family is not None and family(model).is_supported()

    def lay_out(self, tokens: Tokens, groups: list[slice]) -> Layout:
        attention = FusedAttention if self.prefers_few_kernels() else GroupedAttention
        return Layout(
            ids=self.indices(tokens.ids),
            segments=self.indices(tokens.segments),
            positions=self.indices(self._family.positions(tokens)),
            starts=self.indices(tokens.starts),
            rows=self.indices(tokens.rows) if self.pooling == "mean" else None,
            attention=attention(self, tokens, groups),
        )

    def encode(self, layout: Layout) -> Tensor:
        family = self._family
        hidden = family.embed(layout)  # (tokens, width)
        *layers, last = family.layers(layout)
        whole = layers if layout.rows is None else [*layers, last]
        linears = self._linears_of(whole)
        recomputes = self.recomputes and torch.is_grad_enabled()
        for layer in whole:
            if recomputes:
                hidden = checkpoint(layer.every_token, hidden, layout, linears, use_reentrant=False)
            else:
                hidden = layer.every_token(hidden, layout, linears)
        if layout.rows is None:
            return family.finish(last.first_tokens(hidden, layout, linears))
        return mean_by_row(family.finish(hidden), layout.rows, len(layout.starts))

    def save_memory(self) -> None:
        self.recomputes = True

    def _linears_of(self, layers: list[Layer]) -> Linears:
        if not (self.prefers_few_kernels() and self.uses_bfloat16()):
            return Linears()
        if (key := (self.device, len(layers))) not in self._casters:
            self._casters[key] = Caster([each for layer in layers for each in layer.linears()])
        return self._casters[key].for_a_pass()


def mean_by_row(states: Tensor, rows: Tensor, count: int) -> Tensor:
    """Average packed `states`, (tokens, width), within each of `count` rows, in float32."""
    states = states.float()
    sums = states.new_zeros(count, states.shape[1]).index_add(0, rows, states)
    lengths = states.new_zeros(count).index_add(0, rows, states.new_ones(len(rows)))
    return sums / lengths[:, None]
