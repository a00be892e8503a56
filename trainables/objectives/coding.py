"""Probabilistic coding (PC), and its structured form SPC (Hu et al., AAAI 2024)."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from infotune.config import Settings, Target
from infotune.trainables.batches import Batch
from infotune.trainables.encoders import Encoder
from infotune.trainables.objectives.base import Objective, Terms
from infotune.trainables.objectives.maths import (
    batch_entropy,
    gaussian_kl,
    sum_of_class_means,
    task_loss,
)


class PcSettings(Settings):
    beta: float = Field(default=0.1, ge=0)  # β, the weight of the KL term
    normalize: bool = False  # scale z to unit length before the head


class SpcSettings(PcSettings):
    gamma: float = Field(default=0.1, ge=0)  # γ, the weight of the batch's entropy


class GaussianHead(nn.Module):
    """A Gaussian over the label space. Its mean is the prediction."""

    def __init__(self, width: int, outputs: int, dropout: float, normalize: bool) -> None:
        super().__init__()
        self.normalize = normalize
        self.dropout = nn.Dropout(dropout)
        self.mean = nn.Linear(width, outputs)
        self.log_variance = nn.Linear(width, outputs)

    def distribution(self, z: Tensor) -> tuple[Tensor, Tensor]:
        features = functional.normalize(z, dim=1) if self.normalize else z
        return self.mean(self.dropout(features)), self.log_variance(features)

    def forward(self, z: Tensor) -> Tensor:
        return self.distribution(z)[0]


class Pc(Objective):
    """Task loss of a sample from the head's Gaussian + β·KL to the standard normal."""

    settings_type: ClassVar[type[Settings]] = PcSettings
    head: GaussianHead

    def __init__(self, settings: PcSettings, width: int, target: Target) -> None:
        super().__init__(settings, width, target)
        self.head = GaussianHead(width, len(target.names), settings.dropout, settings.normalize)
        self.weights = {"kl": settings.beta}
        self.recipe = settings.recipe

    def terms(self, encoder: Encoder, batch: Batch) -> Terms:
        mean, log_variance = self.head.distribution(encoder(batch.tokens))
        sample = mean + (log_variance / 2).exp() * self.noise(mean)
        return {
            "task": task_loss(sample, batch.labels, self.target.kind),
            "kl": self._reduce(gaussian_kl(mean, log_variance), batch.labels),
            **self.structure(mean, sample),
        }

    def noise(self, like: Tensor) -> Tensor:
        return torch.randn_like(like)

    def structure(self, mean: Tensor, sample: Tensor) -> Terms:
        """Terms on the batch as a whole. PC has none."""
        return {}

    def _reduce(self, kl: Tensor, labels: Tensor) -> Tensor:
        if self.recipe == "paper":
            return kl.sum(dim=1).mean()
        if self.target.kind == "regression":
            return kl.mean()
        return sum_of_class_means(kl.mean(dim=1), labels, len(self.target.names))


class Spc(Pc):
    """PC − γ·(entropy of the batch's mean prediction). For classes only."""

    settings_type = SpcSettings

    def __init__(self, settings: SpcSettings, width: int, target: Target) -> None:
        super().__init__(settings, width, target)
        self.weights["batch_entropy"] = -settings.gamma

    def structure(self, mean: Tensor, sample: Tensor) -> Terms:
        logits = sample if self.recipe == "paper" else mean.mean(dim=0, keepdim=True)
        return {"batch_entropy": batch_entropy(logits)}
