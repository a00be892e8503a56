"""A seed's best weights, frozen, for the analyses."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import PreTrainedModel

from infotune.config import Settings
from infotune.scoring.decision import DecisionRule
from infotune.trainables.data import Tokens
from infotune.trainables.encoders import Encoder, encoder_for
from infotune.trainables.layers import with_weights
from infotune.trainables.objectives.base import Objective
from infotune.trainables.objectives.heads import WholeHead, native_layer
from infotune.trainables.training.checkpoint import under
from infotune.trainables.training.inference import outputs_of
from infotune.trainables.training.trainer import DivergedError
from infotune.trainables.training.weights import rule_in


@dataclass(frozen=True)
class Trained:
    model: PreTrainedModel
    head: nn.Module
    settings: Settings
    seed: int
    rule: DecisionRule  # which the head applies

    @classmethod
    def load(
        cls,
        pretrained: PreTrainedModel,
        objective: Objective,
        settings: Settings,
        weights: dict[str, Tensor],
        seed: int,
        device: torch.device,
    ) -> Self:
        model = with_weights(pretrained, settings.layers, under("encoder.", weights))
        head = WholeHead(native_layer(model.config, settings), objective.head, rule_in(weights))
        head.native.load_state_dict(under("native.", weights))
        head.head.load_state_dict(under("head.", weights))
        for module in (model, head):
            module.to(device).eval().requires_grad_(False)
        return cls(model, head, settings, seed, rule_in(weights))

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
