"""Give a model the form of a sequence classifier of transformers: a stock one, or else our own."""

import copy
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from infotune.config import Reading
from infotune.models.members import Top
from infotune.predictor.exports.modeling_infotune import InfotuneClassifier, InfotuneConfig
from infotune.predictor.predictor import Predictor
from infotune.scoring.kinds import kind_of
from infotune.trainables.backbone import Backbone
from infotune.trainables.data import marker_ids, separator_of
from infotune.trainables.objectives.heads import (
    GaussianHead,
    LatentHead,
    LinearHead,
    NativeLayer,
    WholeHead,
)

# The two linear layers of each family's own classification head.
_STOCK_LAYERS = {
    **dict.fromkeys(
        ["roberta", "xlm-roberta", "camembert", "electra", "mpnet"],
        ("classifier.dense", "classifier.out_proj"),
    ),
    "bert": ("bert.pooler.dense", "classifier"),
    "distilbert": ("pre_classifier", "classifier"),
    "modernbert": ("head.dense", "classifier"),
}
_MODULE = InfotuneClassifier.__module__.rpartition(".")[2]
_HEAD_SOURCE = """

# The trained head, with its decision rule and any units, as PyTorch traced it.
from math import inf, nan
from torch import device


{}


InfotuneClassifier.head = staticmethod(head)
"""


def network_of(model: Predictor) -> Top:
    """Return the one member that a classifier of transformers holds."""
    [network] = model.ensemble.tops.values()
    return network


def is_stock(model: Predictor) -> bool:
    network, settings = network_of(model), model.settings
    head: Any = network.head
    backbone = Backbone("", network.encoder.model, model.tokenizer)
    family = backbone.model.config.model_type
    # By exact type, since a user's subclass may compute anything.
    is_linear = type(head) is LinearHead and not head.relu
    is_linear |= type(head) in (GaussianHead, LatentHead) and not head.normalize
    reads_all = settings.reading == Reading(backbone.token_limit())
    pools_alike = (
        settings.pooling == "first" or family == "modernbert"
    ) and not model.about.markers
    return (
        family in _STOCK_LAYERS and settings.native_head and is_linear and reads_all and pools_alike
    )


@torch.no_grad()
def stock_classifier(model: Predictor) -> Any:
    """Copy the weights of a model that `is_stock`. The last layer takes in the decision rule."""
    encoder = network_of(model).encoder
    config, native = classifier_config(model, encoder.model.config), encoder.native
    assert isinstance(native, NativeLayer)
    if config.model_type == "modernbert":
        pooling = "mean" if model.settings.pooling == "mean" else "cls"
        config.update({"classifier_activation": "gelu", "classifier_pooling": pooling})
        config.classifier_bias = True
    stock = AutoModelForSequenceClassification.from_config(config)
    stock.base_model.load_state_dict(encoder.model.state_dict(), strict=False)
    dense, last = map(stock.get_submodule, _STOCK_LAYERS[config.model_type])
    dense.load_state_dict({"weight": native.weight, "bias": native.bias})
    if config.model_type == "modernbert":
        stock.head.norm.load_state_dict(native.norm.state_dict(), strict=False)
    rest = InUnits(model, nn.Identity(), copy.deepcopy(network_of(model).head)).double()
    unit = torch.eye(config.hidden_size, dtype=torch.float64)
    [bias] = rest(0 * unit[:1])  # all that follows is affine, so these values give its weights
    last.load_state_dict({"weight": (rest(unit) - bias).T, "bias": bias})
    return stock.eval()


def own_classifier(model: Predictor) -> tuple[Any, str]:
    """Build the classifier of `modeling_infotune.py`, and the source that gives it its head."""
    traced, tensors = _traced_head(model)
    trained, config = network_of(model).encoder.model, reading_config(model)
    encoder = classifier_config(model, trained.config).to_dict()
    config.update(
        label_config(model)
        | {
            "encoder_settings": {n: v for n, v in encoder.items() if n != "dtype" and n[0] != "_"},
            "head_tensors": [_described(name, tensor) for name, tensor in tensors.items()],
            "auto_map": {
                "AutoConfig": f"{_MODULE}.{InfotuneConfig.__name__}",
                "AutoModelForSequenceClassification": f"{_MODULE}.{InfotuneClassifier.__name__}",
            },
        }
    )
    own: Any = InfotuneClassifier(config)
    own.encoder.load_state_dict(trained.state_dict())
    own.head_tensors.load_state_dict(tensors)
    own.head = traced.forward
    source = traced.code.strip().replace("def forward(self, ", "def head(", 1)
    return own.eval(), _HEAD_SOURCE.format(source)


def reading_config(model: Predictor) -> Any:
    """Say how a row is cut and pooled, and count the special tokens around its texts."""
    row = model.tokenizer("a", "a", return_special_tokens_mask=True)
    # Padded at both ends, so that each of the three runs exists.
    runs = [len(list(run)) for _, run in groupby([1, *row["special_tokens_mask"], 1])]
    before, _, between, _, after = runs
    separator = None if len(model.about.columns) == 1 else separator_of(model.tokenizer)
    config = InfotuneConfig()
    config.update(
        {"special_tokens": [before - 1, between, after - 1], "separator_id": separator}
        | {"marker_ids": marker_ids(model.tokenizer)}
        | model.settings.model_dump(include={"pooling", *Reading._fields})
    )
    return config


def classifier_config(model: Predictor, of_encoder: Any) -> Any:
    """Copy an encoder's configuration, without what keeps `pipeline` from a study's folder."""
    config = copy.deepcopy(of_encoder)
    vars(config).pop("function_to_apply", None)
    config.update(label_config(model))
    return config


def label_config(model: Predictor) -> dict[str, Any]:
    target = model.about.target
    config: dict[str, Any] = {
        "id2label": dict(enumerate(target.names)),
        "label2id": {name: index for index, name in enumerate(target.names)},
        "problem_type": kind_of(target).problem_type,
    }
    if target.kind != "regression":
        offsets = model.rule.calibrated_logits(np.zeros(len(target.names)))
        config["calibration_offsets"] = offsets.tolist()
    return config


class InUnits(nn.Module):
    """Any native layer and head, then the decision rule, and then the labels' own units."""

    spread: Tensor
    center: Tensor

    def __init__(self, model: Predictor, native: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.head, target = WholeHead(native, head, model.rule).eval(), model.about.target
        self.register_buffer("spread", torch.tensor(target.spread))
        self.register_buffer("center", torch.tensor(target.center))

    def forward(self, pooled: Tensor) -> Tensor:
        outputs: Tensor = self.head(pooled)
        return outputs * self.spread + self.center if len(self.center) else outputs


def _traced_head(model: Predictor) -> tuple[Any, dict[str, Tensor]]:
    """Trace any head into PyTorch's own operations, so that it needs nobody's code."""
    network = network_of(model)
    example, any_rows = torch.zeros(3, network.encoder.width), {0: torch.export.Dim.DYNAMIC}
    head = InUnits(model, network.encoder.native, network.head)
    program = torch.export.export(head, (example,), dynamic_shapes=(any_rows,))
    traced, tensors = program.graph_module, {}
    stored: dict[Any, Any] = program.state_dict | program.constants
    inputs = traced.graph.find_nodes(op="placeholder")
    for node, spec in zip(inputs[:-1], program.graph_signature.input_specs, strict=False):
        if node.users:
            tensors[node.name] = stored[spec.target]
        else:
            traced.graph.erase_node(node)
    traced.recompile()
    return traced, tensors


def _described(name: str, tensor: Tensor) -> list[Any]:
    kind = "" if tensor.is_floating_point() else str(tensor.dtype).removeprefix("torch.")
    return [name, list(tensor.shape), kind, tensor.requires_grad]
