"""Information flow maximisation (IFM), and its conditional form CIFM (Hu et al., ACL 2024)."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pydantic import Field
from torch import nn

from infotune.config import Settings, Target
from infotune.trainables.batches import Batch
from infotune.trainables.encoders import Encoder
from infotune.trainables.objectives.base import Objective, TaskOnly, Terms
from infotune.trainables.objectives.maths import ascent_step, info_nce, task_loss


class IfmSettings(Settings):
    beta: float = Field(default=0.1, ge=0)  # β, the weight of InfoNCE
    tau: float = Field(default=0.1, gt=0)  # τ, its temperature


class CifmSettings(IfmSettings):
    rate: float = Field(default=1.0, ge=0, le=1)  # the share of steps that are perturbed
    radius: float = Field(default=1.0, ge=0)  # ε, the L2 length of each tensor's move


class Ifm(TaskOnly):
    """Task loss + β·InfoNCE between two dropout views of the batch."""

    settings_type = IfmSettings

    def __init__(self, settings: IfmSettings, width: int, target: Target) -> None:
        super().__init__(settings, width, target)
        self.weights = {"infonce": settings.beta}
        self.tau = settings.tau

    def terms(self, encoder: Encoder, batch: Batch) -> Terms:
        z, other_view = encoder(batch.tokens, views=2).chunk(2)
        return {
            "task": task_loss(self.head(z), batch.labels, self.target.kind),
            "infonce": info_nce(z, other_view, self.tau),
        }


class Cifm(Objective):
    """IFM, and again with the word embeddings and the first layer moved to raise that loss."""

    settings_type = CifmSettings

    def __init__(self, settings: CifmSettings, width: int, target: Target) -> None:
        super().__init__(settings, width, target)
        self.settings = settings
        self.inner = Ifm(settings, width, target)
        self.head = self.inner.head

    def terms(self, encoder: Encoder, batch: Batch) -> Terms:
        return self.inner.terms(encoder, batch)

    def backward(self, encoder: Encoder, batch: Batch) -> Terms:
        clean = self.inner.backward(encoder, batch)
        if torch.rand(()) >= self.settings.rate:
            return clean
        tensors = [encoder.word_embeddings(), *encoder.first_layer().parameters()]
        with perturbed(tensors, self.settings.radius, learn=self.settings.recipe == "paper"):
            again = self.inner.backward(encoder, batch)
        return clean | {f"perturbed_{name}": term for name, term in again.items()}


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
