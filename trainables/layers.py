"""Copy a backbone with only its lowest layers, without copying its weights."""

import copy
import re
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.initialization import no_init_weights

_OF_A_HEAD = re.compile("classif|summary|qa_|pooler")


def depth_of(model: PreTrainedModel) -> int:
    return int(model.config.num_hidden_layers)


def layer_stack(model: PreTrainedModel) -> nn.ModuleList | None:
    """Find the model's layers. ALBERT, which shares one between all depths, has no such list."""
    stacks = (part for part in model.modules() if isinstance(part, nn.ModuleList))
    return next((stack for stack in stacks if len(stack) == depth_of(model)), None)


def view_of(
    model: PreTrainedModel, layers: int | str = "all", dropout: float | str = "pretrained"
) -> Any:
    """Return a model of the lowest `layers`, whose tensors share their memory with `model`'s.

    Every dropout is at that rate, unless it is `"pretrained"`.
    """
    shared = {id(each): nn.Parameter(each.data) for each in model.parameters()}
    view = copy.deepcopy(model, shared)
    if isinstance(layers, int) and layers < depth_of(view):
        if (stack := layer_stack(view)) is not None:
            del stack[layers:]
        if kinds := getattr(view.config, "layer_types", None):
            view.config.layer_types = kinds[:layers]
        view.config.num_hidden_layers = layers
    if dropout == "pretrained":
        return view
    view.config.update(dict.fromkeys(_dropout_rates(view), dropout))
    # Built anew, since a model whose rate is 0 may have no dropout layers to change.
    with torch.random.fork_rng(devices=[]), no_init_weights():
        rebuilt = type(view)(view.config)
    rebuilt.load_state_dict(view.state_dict(), assign=True)
    return rebuilt


def with_weights(model: PreTrainedModel, layers: int | str, trained: dict[str, Any]) -> Any:
    """Return the model that a run made: its `trained` tensors, and the backbone's for the rest."""
    view = view_of(model, layers)
    view.load_state_dict(view.state_dict() | trained, assign=True)
    return view


def has_dropout(model: PreTrainedModel) -> bool:
    """Return whether two training passes over a text would differ."""
    return any(rate for name, rate in _dropout_rates(model).items() if not _OF_A_HEAD.search(name))


def _dropout_rates(model: PreTrainedModel) -> dict[str, Any]:
    settings = model.config.to_dict().items()
    return {name: rate for name, rate in settings if re.search("dropout(_prob)?$", name)}
