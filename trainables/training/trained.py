"""A seed's best weights, frozen, for the analyses."""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import PreTrainedModel

from infotune.config import Settings
from infotune.trainables.data import Tokens
from infotune.trainables.encoders import Encoder, encoder_for
from infotune.trainables.objectives.base import Objective
from infotune.trainables.objectives.heads import CalibratedHead
from infotune.trainables.training.checkpoint import under
from infotune.trainables.training.inference import outputs_of
from infotune.trainables.training.trainer import OFFSETS, TEMPERATURE, DivergedError


@dataclass(frozen=True)
class Trained:
    model: PreTrainedModel
    head: nn.Module
    settings: Settings
    seed: int

    @classmethod
    def load(
        cls,
        pretrained: PreTrainedModel,
        objective: Objective,
        weights: dict[str, Tensor],
        seed: int,
        device: torch.device,
    ) -> Self:
        model = copy.deepcopy(pretrained)
        for module, prefix in ((model, "encoder."), (objective.head, "head.")):
            module.load_state_dict(under(prefix, weights))
            module.to(device).eval().requires_grad_(False)
        offsets = weights.get(OFFSETS, torch.zeros(())).to(device)
        head = CalibratedHead(objective.head, offsets, float(weights.get(TEMPERATURE, 1)))
        return cls(model, head, objective.settings, seed)

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size

    def encoder(self) -> Encoder:
        return encoder_for(self.model).configure(self.settings)

    def outputs(self, tokens: Tokens) -> NDArray:
        """Compute the head's outputs, (rows, classes or targets)."""
        return finite(outputs_of(self.encoder(), self.head, tokens, self.batch_size))

    def representations(self, tokens: Tokens) -> NDArray:
        """Compute `z`, (rows, width)."""
        return finite(outputs_of(self.encoder(), nn.Identity(), tokens, self.batch_size))


def finite(values: NDArray) -> NDArray:
    """Return the values if all are finite. The argmax of NaN would look like a prediction."""
    if not np.isfinite(values).all():
        raise DivergedError("the model's outputs are not finite")
    return values
