"""Start a head from a linear model on the frozen encoder, as in LP-FT (Kumar et al., 2022).

A random head's first gradients would wear away what the encoder knows. A Gaussian head takes the
linear model as its mean, scaled down to suit the KL term, and a latent head takes its principal
components.
"""

import hashlib
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from infotune.scoring.kinds import kind_of
from infotune.trainables.data import Examples, Tokens, label_tensor
from infotune.trainables.encoders import Encoder
from infotune.trainables.layers import depth_of
from infotune.trainables.objectives.base import Objective
from infotune.trainables.objectives.heads import GaussianHead, LatentHead, LinearHead
from infotune.trainables.objectives.spc import Pc
from infotune.trainables.training.inference import frozen_features
from infotune.trainables.training.linear import LinearModel, fit_linear

HEAD_START_ROWS = 4000
_SCALES = [2 ** (-halvings / 2) for halvings in range(15)]
_LATENT_LOG_VARIANCE = -3.0  # a sample's noise starts small beside its mean's unit variance
_MOST_CACHED = 16
_LAST_LAYERS: dict[type, str] = {LinearHead: "linear", GaussianHead: "mean", LatentHead: "decoder"}
# By pretrained model. A worker's runs have the same rows, so it encodes and fits them once.
_cache: WeakKeyDictionary[nn.Module, dict[str, Any]] = WeakKeyDictionary()


@torch.no_grad()
def start_at_prior(objective: Objective, labels: NDArray) -> None:
    """Set the bias of the head's outputs, so that the first steps need not learn it."""
    if name := _LAST_LAYERS.get(type(objective.head)):
        bias = getattr(objective.head, name).bias
        bias.copy_(torch.from_numpy(kind_of(objective.target).prior_outputs(labels)))


@torch.no_grad()
def start_head(
    objective: Objective, encoder: Encoder, train: Examples, pretrained: nn.Module
) -> None:
    """Set the head's weights. `encoder` is an untrained copy of `pretrained`, with dropout off.

    A head that a user wrote keeps its own start.
    """
    head: Any = objective.head
    if type(head) not in _LAST_LAYERS:
        return
    rows = np.random.default_rng(0).permutation(len(train.labels))[:HEAD_START_ROWS]
    tokens, labels = train.tokens.take(rows), label_tensor(train.labels[rows])
    z = _cached_features(encoder, tokens, pretrained)
    features, target = head.features(z), objective.target
    key = _digest(features.numpy(), labels.numpy(), np.array(len(target.names)))
    model = _cached(pretrained, key, lambda: fit_linear(features, labels, target))
    if (weights := objective._balancing_weights) is not None:
        model = LinearModel(model.weight, model.bias + weights.cpu().log())
    if isinstance(head, LinearHead):
        _assign(head.linear, *model)
    elif isinstance(head, LatentHead):
        _start_latent(head, model, features)
    else:
        _assign(head.log_variance, torch.zeros(()), torch.zeros(()))
        _assign(head.mean, *model)
        if isinstance(objective, Pc):
            _shrink_to_suit(objective, model, z.to(encoder.device), labels.to(encoder.device))


def _cached_features(encoder: Encoder, tokens: Tokens, pretrained: nn.Module) -> Tensor:
    rows = _digest(tokens.ids, tokens.segments, tokens.windows()[0].lengths)
    way = (encoder.pooling, encoder.device, encoder.cpu_bf16, encoder.gpu_bf16)
    shape = (depth_of(encoder.model), tokens.depth, type(encoder.native))
    key = f"{rows} {way} {shape} {torch.get_num_threads()}"
    return torch.from_numpy(_cached(pretrained, key, lambda: frozen_features(encoder, tokens)))


def _shrink_to_suit(objective: Pc, model: LinearModel, z: Tensor, labels: Tensor) -> None:
    """Scale the mean to where the objective's own loss is lowest. Its KL term wants small means."""
    weights = objective.weights()

    def loss_at(scale: float) -> float:
        _assign(objective.head.mean, scale * model.weight, scale * model.bias)
        torch.manual_seed(0)  # the same noise for each; the epoch then sets its own seed
        terms = objective._terms_of(z, labels)
        return sum(weights.get(name, 1.0) * term.item() for name, term in terms.items())

    best = min(_SCALES, key=loss_at)
    _assign(objective.head.mean, best * model.weight, best * model.bias)


def _start_latent(head: LatentHead, model: LinearModel, features: Tensor) -> None:
    """Let the first latent dimensions hold the principal components of the model's outputs."""
    outputs = model(features)
    center = outputs.mean(dim=0)
    _, sizes, axes = torch.linalg.svd(outputs - center, full_matrices=False)
    used = min(head.mean.out_features, int((sizes > 1e-3 * sizes[0]).sum()))
    spread, axes = sizes[:used] / len(outputs) ** 0.5, axes[:used]
    coding = axes / spread[:, None]
    head.mean.weight[:used].copy_(coding @ model.weight)
    head.mean.bias[:used].copy_(coding @ (model.bias - center))
    _assign(head.log_variance, torch.zeros(()), torch.zeros(()))
    head.log_variance.bias[:used] = _LATENT_LOG_VARIANCE
    _assign(head.decoder, torch.zeros(()), center)
    head.decoder.weight[:, :used].copy_(axes.T * spread)


def _assign(layer: nn.Linear, weight: Tensor, bias: Tensor) -> None:
    layer.weight.copy_(weight)
    layer.bias.copy_(bias)


def _cached(pretrained: nn.Module, key: str, compute: Callable[[], Any]) -> Any:
    known = _cache.setdefault(pretrained, {})
    if key not in known:
        if len(known) >= _MOST_CACHED:
            del known[next(iter(known))]
        known[key] = compute()
    return known[key]


def _digest(*arrays: NDArray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
