"""Compute the weights with which transformers' own classifier gives a model's outputs.

The stock classifier reads the first token through a dense layer and an activation, which is linear
at a suitable scale. One more encoder layer does what the stock head cannot: its attention takes the
mean of the tokens, its feed-forward block applies the ReLU, and its layer norm normalises.
"""

import copy
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, PreTrainedModel

from infotune.trainables.objectives.heads import (
    GaussianHead,
    LatentHead,
    LinearHead,
    NativeLayer,
    WholeHead,
)

_OVER_RESIDUAL = 2.0**20  # a block's output is this much larger than the residual beside it
_CONSTANT = 2.0**13  # beside the outputs, it fixes the deviation that a layer norm divides by
_SHARPNESS = 2.0**14  # gelu(k·x) / k tends to relu(x)
_SPARE_COORDINATES = 3


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor

    @classmethod
    def of(cls, layer: nn.Linear) -> "Affine":
        return cls(layer.weight.double(), layer.bias.double())

    def then(self, other: "Affine") -> "Affine":
        return Affine(other.weight @ self.weight, other.weight @ self.bias + other.bias)

    def times(self, factor: float) -> "Affine":
        return Affine(self.weight * factor, self.bias * factor)


@dataclass(frozen=True)
class _Family:
    """The names of a stock classifier's parts. The defaults are RoBERTa's."""

    dense: str = "classifier.dense"
    output: str = "classifier.out_proj"
    # The head's activation maps `scale * x + shift` to `slope * scale * x + shift`.
    scale: float = 2.0**-14
    shift: float = 0.0
    slope: float = 1.0
    layers: str = "encoder.layer"
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    attended: str = "attention.output.dense"
    first_norm: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    down: str = "output.dense"
    second_norm: str = "output.LayerNorm"
    has_position_bias: bool = False


_FAMILIES = {
    **dict.fromkeys(["roberta", "xlm-roberta", "camembert"], _Family()),
    "bert": _Family(dense="bert.pooler.dense", output="classifier"),
    "electra": _Family(scale=2.0**-24, slope=0.5),
    "mpnet": _Family(
        query="attention.attn.q",
        key="attention.attn.k",
        value="attention.attn.v",
        attended="attention.attn.o",
        first_norm="attention.LayerNorm",
        has_position_bias=True,
    ),
    "distilbert": _Family(
        dense="pre_classifier",
        output="classifier",
        scale=1.0,
        shift=256.0,
        layers="transformer.layer",
        value="attention.v_lin",
        attended="attention.out_lin",
        first_norm="sa_layer_norm",
        up="ffn.lin1",
        down="ffn.lin2",
        second_norm="output_layer_norm",
    ),
}


@dataclass(frozen=True)
class _Head:
    """A built-in head: an optional ReLU or normalisation, and then an affine map."""

    affine: Affine
    relu: bool = False
    normalize: bool = False


def stock_classifier(encoder: PreTrainedModel, outputs: int, **changes: Any) -> Any:
    """Build transformers' sequence classifier around the encoder's weights, with a new head."""
    config = copy.deepcopy(encoder.config)
    config.update({"num_labels": outputs} | changes)
    model = AutoModelForSequenceClassification.from_config(config)
    model.base_model.load_state_dict(encoder.state_dict(), strict=False)
    return model.eval()


@torch.no_grad()
def in_closed_form(encoder: PreTrainedModel, head: WholeHead, pooling: str, last: Affine) -> Any:
    """Build the stock classifier that gives `last(head(z))`, or return None if none is known."""
    ours, kind = _built_in(head.head), encoder.config.model_type
    if isinstance(head.native, NativeLayer):
        is_stock = ours and not ours.normalize and (pooling == "first" or kind == "modernbert")
        return (
            as_it_is(encoder, head.native, ours.affine.then(last), pooling)
            if ours and is_stock
            else None
        )
    if ours is None or len(last.bias) + _SPARE_COORDINATES > encoder.config.hidden_size:
        return None
    if kind == "modernbert" and not ours.relu:
        return _modernbert(encoder, ours, pooling, last)
    if kind not in _FAMILIES:
        return None
    family, extra = _FAMILIES[kind], pooling == "mean" or ours.relu or ours.normalize
    depth = encoder.config.num_hidden_layers + extra
    model = stock_classifier(encoder, len(last.bias), num_hidden_layers=depth)
    readout: Affine | None = ours.affine
    if extra:
        readout = _fill_extra_layer(model, family, ours, pooling)
    if readout is None:
        return None
    assign(model.get_submodule(family.dense), readout.times(family.scale), family.shift)
    undo = _identity(len(last.bias))._replace(bias=torch.full_like(last.bias, -family.shift))
    undo = undo.times(1 / (family.scale * family.slope))
    assign(model.get_submodule(family.output), undo.then(last))
    return model


def as_it_is(encoder: PreTrainedModel, native: NativeLayer, output: Affine, pooling: str) -> Any:
    """A native head is the stock classifier's own, so its weights are only copied."""
    kind, changes = encoder.config.model_type, dict[str, Any]()
    if kind == "modernbert":
        family = _Family(dense="head.dense", output="classifier")
        changes = {"classifier_activation": "gelu", "classifier_bias": True}
        changes["classifier_pooling"] = "mean" if pooling == "mean" else "cls"
    elif kind in _FAMILIES:
        family = _FAMILIES[kind]
    else:
        return None
    model = stock_classifier(encoder, len(output.bias), **changes)
    assign(model.get_submodule(family.dense), Affine(native.weight, native.bias))
    assign(model.get_submodule(family.output), output)
    if kind == "modernbert":
        model.head.norm.load_state_dict(native.norm.state_dict(), strict=False)
    return model


def _built_in(head: nn.Module) -> _Head | None:
    # By exact type, since a user's subclass may compute anything.
    if type(head) is LinearHead:
        return _Head(Affine.of(head.linear), relu=head.relu)
    if type(head) is GaussianHead:
        return _Head(Affine.of(head.mean), normalize=head.normalize)
    if type(head) is LatentHead:
        return _Head(Affine.of(head.mean).then(Affine.of(head.decoder)))
    return None


def _fill_extra_layer(model: Any, family: _Family, head: _Head, pooling: str) -> Affine | None:
    """Set the last layer's weights, and return the map from its first token to the outputs."""
    *_, before, layer = model.base_model.get_submodule(family.layers)
    part, norm_before = layer.get_submodule, before.get_submodule(family.second_norm)
    width = len(norm_before.weight)
    for tensor in layer.parameters():
        tensor.zero_()
    for name in (family.first_norm, family.second_norm):
        part(name).weight.fill_(1)
    into, readout = _around_layer_norm(head, norm_before.weight)
    if pooling == "mean":  # equal scores make the attention uniform
        assign(part(family.value), _identity(width))
        assign(part(family.attended), into.times(_OVER_RESIDUAL))
        if family.has_position_bias:  # beside scores this large, it is rounded away
            part(family.query).bias.fill_(_OVER_RESIDUAL)
            part(family.key).bias.fill_(_OVER_RESIDUAL)
        return readout
    # Normalising twice changes nothing, so the scale and shift can move to this layer's first norm.
    part(family.first_norm).load_state_dict(norm_before.state_dict())
    norm_before.reset_parameters()
    eye = _identity(width).weight
    signs = eye if head.relu else torch.cat([eye, -eye])  # x = relu(x) - relu(-x)
    if len(signs) > part(family.up).out_features:
        return None
    assign(part(family.up), _linear(signs * _SHARPNESS))
    assign(part(family.down), _linear(signs.T / _SHARPNESS).then(into).times(_OVER_RESIDUAL))
    return readout


def _modernbert(encoder: PreTrainedModel, head: _Head, pooling: str, last: Affine) -> Any:
    """Its stock head can pool by the mean, and is a dense layer, a layer norm and a linear map."""
    model = stock_classifier(
        encoder,
        len(last.bias),
        classifier_pooling="mean" if pooling == "mean" else "cls",
        classifier_activation="linear",
        classifier_bias=True,
    )
    into, readout = _around_layer_norm(head, model.base_model.final_norm.weight)
    assign(model.head.dense, into.times(_OVER_RESIDUAL))
    assign(model.classifier, readout.then(last))
    return model


def _around_layer_norm(head: _Head, gain: Tensor) -> tuple[Affine, Affine]:
    """Find two maps that, with a plain layer norm between them, compute the head after its ReLU.

    `gain` is the weight of the encoder's last layer norm.
    """
    weight, bias = head.affine
    outputs, width = weight.shape
    if head.normalize:
        # A layer norm drops the direction of all ones. Reflect onto it one that the head ignores,
        # near the one along which the encoder's output does not vary.
        spare = 1 / gain.double().masked_fill(gain == 0, 1)
        spare = spare - torch.linalg.pinv(weight) @ (weight @ spare)
        axis = spare / spare.norm() - width**-0.5
        reflection = _identity(width).weight - 2 * torch.outer(axis, axis) / (axis @ axis)
        return _linear(reflection), Affine(weight @ reflection / math.sqrt(width), bias)
    # The outputs go into the first coordinates, with three more that fix the mean and deviation.
    into = _linear(torch.cat([weight, -weight.sum(0, keepdim=True), weight.new_zeros(2, width)]))
    into.bias[-2:] = torch.tensor([_CONSTANT, -_CONSTANT])
    deviation = _CONSTANT * math.sqrt(2 / width)
    return into, Affine(deviation * torch.eye(outputs, width).double(), bias)


def _linear(weight: Tensor) -> Affine:
    return Affine(weight, weight.new_zeros(len(weight)))


def _identity(size: int) -> Affine:
    return _linear(torch.eye(size).double())


def assign(layer: nn.Linear, affine: Affine, shift: float = 0.0) -> None:
    """Put a map into a layer's first rows and columns, and zeros into the others."""
    rows, columns = affine.weight.shape
    layer.weight.zero_()[:rows, :columns] = affine.weight
    layer.bias.zero_()[:rows] = affine.bias + shift
