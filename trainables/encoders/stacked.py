"""Several networks' top layers as one. For a single row, that takes half their time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from infotune.trainables.encoders.bert import BertLayer


@torch.no_grad()
def stacked(layers: Sequence[BertLayer]) -> BertLayer:
    """Its `first_tokens` gives (layers, rows, width). Attention takes them for more heads."""
    each: Any = BertLayer._make(zip(*layers, strict=True))
    merge, count = _linear(each.merge), len(layers)
    changes: dict[str, Any] = {
        "projections": tuple(map(_widened, zip(*each.projections, strict=True))),
        "merge": lambda context: merge(context.unflatten(1, (count, -1)).transpose(0, 1)),
        "merge_norm": _norm(each.merge_norm),
        "widen": _linear(each.widen),
        "narrow": _linear(each.narrow),
        "narrow_norm": _norm(each.narrow_norm),
    }
    return layers[0]._replace(**changes)


def _weights(parts: Sequence[Any]) -> tuple[Tensor, Tensor]:
    return torch.stack([p.weight for p in parts]), torch.stack([p.bias for p in parts])[:, None]


def _widened(parts: Sequence[nn.Linear]) -> nn.Linear:
    weight, bias = _weights(parts)
    wide = nn.Linear(weight.shape[2], bias.numel(), device="meta")
    wide.load_state_dict({"weight": weight.flatten(0, 1), "bias": bias.flatten()}, assign=True)
    return wide


def _linear(parts: Sequence[nn.Linear]) -> Callable[[Tensor], Tensor]:
    weight, bias = _weights(parts)
    return lambda states: torch.baddbmm(bias, states, weight.mT)


def _norm(parts: Sequence[nn.LayerNorm]) -> Callable[[Tensor], Tensor]:
    (weight, bias), shape, eps = _weights(parts), parts[0].normalized_shape, parts[0].eps
    return lambda states: functional.layer_norm(states, shape, eps=eps) * weight[:, None] + bias
