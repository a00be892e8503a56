"""A whole model as one PyTorch module, from a tokenizer's padded outputs, for ONNX's exporter."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from infotune.models.members import Top
from infotune.predictor.exports.classifiers import InUnits, label_config, reading_config
from infotune.predictor.exports.modeling_infotune import Windows
from infotune.predictor.predictor import Predictor
from infotune.trainables.encoders import PackedEncoder
from infotune.trainables.encoders.bert import Bert
from infotune.trainables.layers import layer_stack

Call = tuple[tuple[Any, ...], dict[str, Any]]  # a layer's arguments, of which states are the first


class OnnxGraph(nn.Module):
    def __init__(self, model: Predictor) -> None:
        super().__init__()
        ensemble, self._coefficients = model.ensemble, model.about.coefficients
        self._tops, self._tfidfs = ensemble.tops, ensemble.tfidfs
        self._reading, self._labels = reading_config(model), label_config(model)
        self._readers, self._distance = ensemble.readers, ensemble.distance
        self._threshold = model.about.familiarity and model.about.familiarity.threshold
        sharing = [top for top in self._readers if _shares_layers(top)]
        self.trunk: Any = ensemble.trunk.model if sharing else None
        parts = [part for top in self._readers for part in (top.encoder, top.head)]
        self.members = nn.ModuleList([*parts, *self._tfidfs.values()])
        self.decision = InUnits(model, nn.Identity(), nn.Identity())
        for each in filter(None, [self.trunk, *(top.encoder.model for top in self._readers)]):
            each.set_attn_implementation("eager")  # fewer operations than SDPA's export

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        outputs = {name: each(input_ids, attention_mask) for name, each in self._tfidfs.items()}
        marks = []
        if self._readers:
            windows = Windows(self._reading, input_ids, attention_mask, token_type_ids)
            calls, last = self._shared_pass(windows) if self.trunk else ([], input_ids)
            z = {
                encoder: encoder.native(windows.by_row(_pooled(top, windows, calls, last)))
                for encoder, top in {top.encoder: top for top in self._readers}.items()
            }
            outputs |= {name: top.head(z[top.encoder]) for name, top in self._tops.items()}
            if distance := self._distance:
                marks.append(distance.head(z[distance.encoder]) > self._threshold)
        terms = [self._coefficients[name] * each for name, each in outputs.items()]
        logits = self.decision(sum(terms[1:], terms[0]))
        if (problem := self._labels["problem_type"]) == "regression":
            return logits, *marks
        calibrated = logits + torch.tensor(self._labels["calibration_offsets"])
        several = problem == "multi_label_classification"
        return logits, calibrated.sigmoid() if several else calibrated.softmax(dim=1), *marks

    def _shared_pass(self, windows: Windows) -> tuple[list[Call], Tensor]:
        """Run the backbone, and note each layer's arguments. The exporter drops what none reads."""
        calls: list[Call] = []

        def note(_: nn.Module, args: Any, kwargs: Any) -> None:
            calls.append((args, kwargs))

        with ExitStack() as hooks:
            for layer in layer_stack(self.trunk) or []:
                hooks.enter_context(layer.register_forward_pre_hook(note, with_kwargs=True))
            return calls, self.trunk(**windows.inputs).last_hidden_state


def _shares_layers(top: Top) -> bool:
    return isinstance(top.encoder, PackedEncoder) and top.encoder.frozen > 0


def _pooled(top: Top, windows: Windows, calls: list[Call], last: Tensor) -> Tensor:
    """Go on from the backbone's states through a member's own layers, to each window's `z`."""
    encoder: Any = top.encoder
    if not _shares_layers(top):
        return windows.pool(encoder.model(**windows.inputs).last_hidden_state, encoder.pooling)
    if encoder.frozen == len(calls):
        return windows.pool(last, encoder.pooling)
    layers, states = [*(layer_stack(encoder.model) or [])], calls[encoder.frozen][0][0]
    reads_first = encoder.pooling == "first" and isinstance(encoder.family, Bert)
    for depth in range(encoder.frozen, len(layers) - reads_first):
        (_, *args), kwargs = calls[depth]
        states = layers[depth](states, *args, **kwargs)
    if reads_first:
        heads = encoder.model.config.num_attention_heads
        layer, first = encoder.family.layers(None)[-1], windows.pool(states, "first")[:, None]
        return layer.first_tokens_of_padded(first, states, windows.real, heads)[:, 0]
    return windows.pool(encoder.family.finish(states), encoder.pooling)
