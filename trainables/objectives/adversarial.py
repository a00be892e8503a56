"""A second pass, with some of the encoder's tensors moved so as to raise the loss."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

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
    passes: ClassVar[int] = 2

    def moved_tensors(self, encoder: Encoder) -> list[nn.Parameter]:
        embeddings = [] if encoder.frozen else [encoder.word_embeddings()]
        return [*embeddings, *encoder.first_layer().parameters()]

    def backward(self, encoder: Encoder, batch: Batch) -> Terms:
        clean = super().backward(encoder, batch)
        if torch.rand(()) >= self.settings.rate:
            return clean
        learn = self.settings.recipe == "paper"
        on_gpu = encoder.prefers_few_kernels()
        with (
            perturbed(self.moved_tensors(encoder), self.settings.radius, learn, on_gpu),
            gradients_set_aside(encoder.parameters() if on_gpu else []),
        ):
            again = super().backward(encoder, batch)
        return clean | {f"perturbed_{name}": term for name, term in again.items()}


class AdversarialTraining(Perturbed):
    """The task loss, and again with the word embeddings moved, or the lowest trained layer."""

    def moved_tensors(self, encoder: Encoder) -> list[nn.Parameter]:
        return super().moved_tensors(encoder) if encoder.frozen else [encoder.word_embeddings()]


@contextmanager
def perturbed(
    tensors: list[nn.Parameter], radius: float, learn: bool, few_kernels: bool = False
) -> Iterator[None]:
    """Move each tensor by `radius` along its own gradient, then put it back exactly.

    Unless `learn`, the tensors gather no gradient meanwhile.
    """
    moving = [tensor for tensor in tensors if tensor.grad is not None]
    originals, gradients = [t.data for t in moving], [t.grad for t in tensors if t.grad is not None]
    try:
        for tensor, moved in zip(
            moving, _moved(originals, gradients, radius, few_kernels), strict=True
        ):
            tensor.data = moved
            tensor.requires_grad_(learn)
        yield
    finally:
        for tensor, original in zip(moving, originals, strict=True):
            tensor.data = original
            tensor.requires_grad_(True)


def _moved(
    tensors: list[Tensor], gradients: list[Tensor], radius: float, few_kernels: bool
) -> list[Tensor]:
    if not (few_kernels and tensors):
        pairs = zip(tensors, gradients, strict=True)
        return [ascent_step(gradient, radius).add_(tensor) for tensor, gradient in pairs]
    scales = (radius / torch.stack(torch._foreach_norm(gradients))).nan_to_num_(0, 0, 0)
    # A tensor whose gradient is not finite stays, as after an overflow in float16.
    return [
        torch.addcmul(tensor, gradient, scale).where(scale > 0, tensor)
        for tensor, gradient, scale in zip(tensors, gradients, scales.unbind(), strict=True)
    ]


@contextmanager
def gradients_set_aside(tensors: Iterable[nn.Parameter]) -> Iterator[None]:
    """Let these tensors gather new gradients, and then add all of them to the old ones at once."""
    earlier = [(tensor, tensor.grad) for tensor in tensors if tensor.grad is not None]
    for tensor, _ in earlier:
        tensor.grad = None
    try:
        yield
    finally:
        if both := [(old, tensor.grad) for tensor, old in earlier if tensor.grad is not None]:
            torch._foreach_add_([old for old, _ in both], [new for _, new in both])
        for tensor, old in earlier:
            tensor.grad = old
