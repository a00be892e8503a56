"""From `z` to logits or numeric targets. Exported models store these parameters by name."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from infotune.config import Settings
from infotune.scoring.decision import DecisionRule

_ACTIVATIONS = {"distilbert": nn.ReLU, "electra": nn.GELU, "modernbert": nn.GELU}


class LinearHead(nn.Module):
    def __init__(self, width: int, outputs: int, dropout: float, relu: bool = True) -> None:
        super().__init__()
        self.relu = relu
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(width, outputs)

    def features(self, z: Tensor) -> Tensor:
        return z.relu() if self.relu else z

    def forward(self, z: Tensor) -> Tensor:
        return self.linear(self.dropout(self.features(z)))


class GaussianHead(nn.Module):
    """A Gaussian over the label space. Its mean is the prediction."""

    def __init__(self, width: int, outputs: int, dropout: float, normalize: bool) -> None:
        super().__init__()
        self.normalize = normalize
        self.dropout = nn.Dropout(dropout)
        self.mean = nn.Linear(width, outputs)
        self.log_variance = nn.Linear(width, outputs)

    def features(self, z: Tensor) -> Tensor:
        return functional.normalize(z, dim=1) if self.normalize else z

    def distribution(self, z: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(z)
        return self.mean(self.dropout(features)), self.log_variance(features)

    def forward(self, z: Tensor) -> Tensor:
        return self.distribution(z)[0]


class LatentHead(GaussianHead):
    """A Gaussian over a latent space, then a linear decoder. Prediction decodes the mean."""

    def __init__(self, width: int, latent: int, outputs: int, dropout: float) -> None:
        super().__init__(width, latent, dropout, normalize=False)
        self.decoder = nn.Linear(latent, outputs)

    def forward(self, z: Tensor) -> Tensor:
        return self.decoder(super().forward(z))


class NativeLayer(nn.Module):
    """The dense layer and the activation with which a family's own classification head begins."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        width, family = config.hidden_size, config.model_type
        # It starts as the identity, since a pretrained one was made for the last layer's states.
        self.weight, self.bias = nn.Parameter(torch.eye(width)), nn.Parameter(torch.zeros(width))
        self.activation = _ACTIVATIONS.get(family, nn.Tanh)()
        is_normed = family == "modernbert"
        self.norm = nn.LayerNorm(width, config.norm_eps, bias=False) if is_normed else nn.Identity()

    def forward(self, z: Tensor) -> Tensor:
        return self.norm(self.activation(functional.linear(z, self.weight, self.bias)))


class WholeHead(nn.Module):
    """All that follows a trained encoder: any native layer, the head and the decision rule."""

    offsets: Tensor

    def __init__(self, native: nn.Module, head: nn.Module, rule: DecisionRule) -> None:
        super().__init__()
        self.native, self.head, self.temperature = native, head, rule.temperature or 1
        self.register_buffer("offsets", torch.tensor(rule.offsets or [0.0]))

    def forward(self, z: Tensor) -> Tensor:
        outputs: Tensor = (self.head(self.native(z)) + self.offsets) / self.temperature
        return outputs


def native_layer(config: Any, settings: Settings) -> nn.Module:
    return NativeLayer(config) if settings.native_head else nn.Identity()
