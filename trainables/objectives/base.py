"""The base class of all objectives. By itself, it is the plain task loss."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from infotune.config import Settings, Target
from infotune.trainables.data import Batch
from infotune.trainables.encoders import Encoder
from infotune.trainables.objectives.heads import LinearHead
from infotune.trainables.objectives.losses import task_loss

Terms = dict[str, Tensor]


class Objective(nn.Module):
    """A head and a loss. Subclass it and override `terms` to write an objective of your own.

    Args:
        settings: The run's settings, an instance of `settings_type`.
        width: The width of the encoder's output `z`.
        target: What the task predicts.

    Example:
        >>> class Shrink(infotune.Objective):
        ...     def terms(self, encoder: infotune.Encoder, batch: infotune.Batch) -> infotune.Terms:
        ...         z = encoder(batch.tokens)
        ...         task = self.task_loss(self.head(z), batch.labels)
        ...         return {"task": task, "size": 0.01 * z.square().mean()}
    """

    settings_type: ClassVar[type[Settings]] = Settings
    # For a user's objective: the values to search, written as in a space file.
    grid: ClassVar[Mapping[str, Sequence[Any] | Mapping[str, Any]]] = {}
    # Why it needs each row to have one class; empty if any kind of task suits it.
    needs_classes: ClassVar[str] = ""
    passes: ClassVar[int] = 1  # of each row through the encoder in a step, for planning
    # A subclass narrows these two to its own classes.
    settings: Settings
    head: nn.Module
    _balancing_weights: Tensor | None = None  # of the classes; the trainer sets them
    _scaler: torch.amp.GradScaler | None = None  # of the loss, in float16

    def __init__(self, settings: Settings, width: int, target: Target) -> None:
        super().__init__()
        self.settings = settings
        self.target = target
        self.head = self.make_head(width, len(target.names))

    def make_head(self, width: int, outputs: int) -> nn.Module:
        """Build the module that maps `z`, (rows, `width`), to `outputs` logits or numbers."""
        # The papers' ReLU would discard half of a sentence embedding, or of a native head's state.
        relu = self.settings.pooling != "mean" and not self.settings.native_head
        return LinearHead(width, outputs, self.settings.dropout, relu)

    def terms(self, encoder: Encoder, batch: Batch) -> Terms:
        """Compute the unweighted loss terms of one batch.

        Each is a tensor of one number. `encoder(batch.tokens)` gives `z`, (rows, width).
        """
        return {"task": self.task_loss(self.head(encoder(batch.tokens)), batch.labels)}

    def weights(self) -> dict[str, float]:
        """Return each term's weight in the loss. A term that is not named has the weight 1."""
        return {}

    def task_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Compute cross-entropy, its binary form for several labels, or the mean squared error."""
        return task_loss(outputs, labels, self.target.kind, self._balancing_weights)

    def backward(self, encoder: Encoder, batch: Batch) -> Terms:
        """Add one step's gradients, and return the terms and their weighted `total` to log."""
        terms, weights = self.terms(encoder, batch), self.weights()
        total = torch.stack([weights.get(name, 1.0) * term for name, term in terms.items()]).sum()
        (self._scaler.scale(total) if self._scaler else total).backward()
        return {name: term.detach() for name, term in (terms | {"total": total}).items()}
