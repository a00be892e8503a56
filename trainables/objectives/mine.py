"""Mutual information neural estimation (Belghazi et al., 2018), and the objectives that use it."""

import math
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from infotune.config import Settings, Target
from infotune.trainables.data import Batch
from infotune.trainables.encoders import Encoder
from infotune.trainables.objectives.adversarial import PerturbationSettings, Perturbed
from infotune.trainables.objectives.base import Objective, Terms
from infotune.trainables.objectives.losses import reverse_gradient

_CRITIC_WIDTH = 128
# The latest batch's share in the moving average.
_MOMENTUM = 0.1


class Mine(nn.Module):
    """A lower bound on I(X; Z), in nats, that tightens as its critic is trained to raise it.

    Shuffling the batch gives the marginals, and the gradient divides by a moving average.
    """

    log_average: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.critic = nn.Sequential(
            nn.Linear(2 * width, _CRITIC_WIDTH),
            nn.ReLU(),
            nn.Linear(_CRITIC_WIDTH, _CRITIC_WIDTH),
            nn.ReLU(),
            nn.Linear(_CRITIC_WIDTH, 1, bias=False),  # a constant cancels in the bound
        )
        self.register_buffer("log_average", torch.zeros(()))

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        """Both are (rows, width)."""
        shuffled = x[torch.randperm(len(x), device=x.device)]
        joint = self.critic(torch.cat([x, z], dim=1)).mean()
        apart = self.critic(torch.cat([shuffled, z], dim=1)).flatten()
        log_mean = apart.logsumexp(dim=0) - math.log(len(x))
        self.log_average = torch.logaddexp(
            self.log_average + math.log(1 - _MOMENTUM), log_mean.detach() + math.log(_MOMENTUM)
        )
        # The value is the bound. Its gradient divides by the moving average, which is less biased.
        ratio = (log_mean - self.log_average).exp()
        return joint - log_mean.detach() - (ratio - ratio.detach())


class MineSettings(Settings):
    beta: float = Field(default=0.1, ge=0)  # β, the weight of the bound


class CifmMineSettings(PerturbationSettings, MineSettings):
    pass


class _WithMine(Objective):
    settings_type: ClassVar[type[Settings]] = MineSettings
    settings: MineSettings

    def __init__(self, settings: Settings, width: int, target: Target) -> None:
        super().__init__(settings, width, target)
        self.mine = Mine(width)

    def terms(self, encoder: Encoder, batch: Batch) -> Terms:
        z, x = encoder(batch.tokens), encoder.mean_embeddings(batch.tokens)
        x = functional.pad(x, (0, z.shape[1] - x.shape[1]))  # ALBERT's embeddings are narrower
        return {"task": self.task_loss(self.head(z), batch.labels), "mine": self.bound(x, z)}

    def bound(self, x: Tensor, z: Tensor) -> Tensor:
        return self.mine(x, z)


class CifmMine(Perturbed, _WithMine):
    """CIFM with MINE in place of InfoNCE: the critic and the encoder both raise the bound."""

    settings_type = CifmMineSettings
    settings: CifmMineSettings

    def weights(self) -> dict[str, float]:
        return {"mine": -self.settings.beta}


class MineIb(_WithMine):
    """Task loss + β·bound. The encoder lowers the bound, and the critic raises it."""

    def bound(self, x: Tensor, z: Tensor) -> Tensor:
        # Reversed once on the way to the critic, and so twice on the way to the encoder.
        return reverse_gradient(self.mine(x, reverse_gradient(z)))

    def weights(self) -> dict[str, float]:
        return {"mine": self.settings.beta}
