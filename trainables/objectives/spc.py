"""Probabilistic coding (PC), and its structured form SPC (Hu et al., AAAI 2024)."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from infotune.config import Settings
from infotune.trainables.data import Batch
from infotune.trainables.encoders import Encoder
from infotune.trainables.objectives.base import Objective, Terms
from infotune.trainables.objectives.heads import GaussianHead
from infotune.trainables.objectives.losses import (
    batch_binary_entropy,
    batch_entropy,
    gaussian_kl,
    sum_of_class_means,
)


class PcSettings(Settings):
    beta: float = Field(default=0.1, ge=0)  # β, the weight of the KL term
    normalize: bool = False  # scale z to unit length before the head


class SpcSettings(PcSettings):
    gamma: float = Field(default=0.1, ge=0)  # γ, the weight of the batch's entropy


class Pc(Objective):
    """Task loss of a sample from the head's Gaussian + β·KL to the standard normal."""

    settings_type: ClassVar[type[Settings]] = PcSettings
    settings: PcSettings
    head: GaussianHead

    def make_head(self, width: int, outputs: int) -> nn.Module:
        return GaussianHead(width, outputs, self.settings.dropout, self.settings.normalize)

    def weights(self) -> dict[str, float]:
        return {"kl": self.settings.beta}

    def terms(self, encoder: Encoder, batch: Batch) -> Terms:
        return self._terms_of(encoder(batch.tokens), batch.labels)

    def _terms_of(self, z: Tensor, labels: Tensor) -> Terms:
        mean, log_variance = self.head.distribution(z)
        sample = mean + (log_variance / 2).exp() * self.noise(mean)
        return {
            "task": self.task_loss(sample, labels),
            "kl": self._reduce(gaussian_kl(mean, log_variance), labels),
            **self.structure(mean, sample),
        }

    def noise(self, like: Tensor) -> Tensor:
        return torch.randn_like(like)

    def structure(self, mean: Tensor, sample: Tensor) -> Terms:
        """Terms on the batch as a whole. PC has none."""
        return {}

    def _reduce(self, kl: Tensor, labels: Tensor) -> Tensor:
        if self.target.kind == "multilabel":  # whose other terms are means over labels too
            return kl.mean()
        if self.settings.recipe == "paper":
            return kl.sum(dim=1).mean()
        if self.target.kind == "regression":
            return kl.mean()
        return sum_of_class_means(kl.mean(dim=1), labels, len(self.target.names))


class Spc(Pc):
    """PC − γ·(entropy of the batch's mean prediction). Not for numeric targets."""

    settings_type = SpcSettings
    settings: SpcSettings

    def weights(self) -> dict[str, float]:
        return super().weights() | {"batch_entropy": -self.settings.gamma}

    def structure(self, mean: Tensor, sample: Tensor) -> Terms:
        logits = sample if self.settings.recipe == "paper" else mean.mean(dim=0, keepdim=True)
        entropy = batch_binary_entropy if self.target.kind == "multilabel" else batch_entropy
        return {"batch_entropy": entropy(logits)}
