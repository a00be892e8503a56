"""A second pass, with some of the encoder's tensors moved so as to raise the loss."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import torch
from pydantic import Field
from torch import nn

from infotune.config import Settings
from infotune.trainables.data import Batch
from infotune.trainables.encoders import Encoder
from infotune.trainables.objectives.base import Objective, Terms
from infotune.trainables.objectives.losses import ascent_step


class PerturbationSettings(Settings):
    rate: float = Field(default=1.0, ge=0, le=1)  # the share of steps that are perturbed
    radius: float = Field(default=1.0, ge=0)  # ε, the L2 length of each tensor's move


class Perturbed(Objective):
    """Wraps the objective that follows it among a class's bases."""

    settings_type: ClassVar[type[Settings]] = PerturbationSettings
    settings: PerturbationSettings

    def moved_tensors(self, encoder: Encoder) -> list[nn.Parameter]:
        return [encoder.word_embeddings(), *encoder.first_layer().parameters()]

    def backward(self, encoder: Encoder, batch: Batch) -> Terms:
        clean = super().backward(encoder, batch)
        if torch.rand(()) >= self.settings.rate:
            return clean
        learn = self.settings.recipe == "paper"
        with perturbed(self.moved_tensors(encoder), self.settings.radius, learn):
            again = super().backward(encoder, batch)
        return clean | {f"perturbed_{name}": term for name, term in again.items()}


class AdversarialTraining(Perturbed):
    """The task loss, and again with the word embeddings moved."""

    def moved_tensors(self, encoder: Encoder) -> list[nn.Parameter]:
        return [encoder.word_embeddings()]


@contextmanager
def perturbed(tensors: list[nn.Parameter], radius: float, learn: bool) -> Iterator[None]:
    """Move each tensor by `radius` along its own gradient, then put it back exactly.

    Unless `learn`, the tensors gather no gradient meanwhile.
    """
    originals = []
    try:
        for tensor in tensors:
            if tensor.grad is not None:
                originals.append((tensor, tensor.data))
                tensor.data = ascent_step(tensor.grad, radius).add_(tensor.data)
                tensor.requires_grad_(learn)
        yield
    finally:
        for tensor, original in originals:
            tensor.data = original
            tensor.requires_grad_(True)
