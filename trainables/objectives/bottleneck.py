"""Bottlenecks with a Gaussian latent: VIB (Alemi et al., 2017) and MEIB (An et al., 2023)."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from infotune.config import Settings
from infotune.trainables.data import Batch
from infotune.trainables.encoders import Encoder
from infotune.trainables.objectives.base import Objective, Terms
from infotune.trainables.objectives.heads import LatentHead
from infotune.trainables.objectives.losses import gaussian_entropy, gaussian_kl


class VibSettings(Settings):
    beta: float = Field(default=0.1, ge=0)  # β, the weight of the bottleneck's term
    latent: int = Field(default=64, ge=1)  # the latent space's width


class MeibSettings(VibSettings):
    margin: float = 1.5  # nats a dimension; the standard normal has 1.42


class Vib(Objective):
    """Task loss of a decoded sample + β·KL to the standard normal."""

    settings_type: ClassVar[type[Settings]] = VibSettings
    settings: VibSettings
    head: LatentHead

    def make_head(self, width: int, outputs: int) -> nn.Module:
        return LatentHead(width, self.settings.latent, outputs, self.settings.dropout)

    def terms(self, encoder: Encoder, batch: Batch) -> Terms:
        mean, log_variance = self.head.distribution(encoder(batch.tokens))
        sample = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        task = self.task_loss(self.head.decoder(sample), batch.labels)
        return {"task": task, **self.bottleneck(mean, log_variance)}

    def bottleneck(self, mean: Tensor, log_variance: Tensor) -> Terms:
        return {"kl": gaussian_kl(mean, log_variance).sum(dim=1).mean()}

    def weights(self) -> dict[str, float]:
        return {"kl": self.settings.beta}


class Meib(Vib):
    """Task loss of a decoded sample + β·(how far a row's entropy falls short of the margin)."""

    settings_type = MeibSettings
    settings: MeibSettings

    def bottleneck(self, mean: Tensor, log_variance: Tensor) -> Terms:
        entropy = gaussian_entropy(log_variance).mean(dim=1)
        return {"shortfall": (self.settings.margin - entropy).relu().mean()}

    def weights(self) -> dict[str, float]:
        return {"shortfall": self.settings.beta}
