"""What the training loop asks of an objective, and the plain task loss."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from typing import ClassVar

import torch
from torch import Tensor, nn

from infotune.config import Settings, Target
from infotune.trainables.batches import Batch
from infotune.trainables.encoders import Encoder
from infotune.trainables.objectives.maths import task_loss

Terms = dict[str, Tensor]


class Objective(nn.Module, ABC):
    """A head and a loss. A subclass takes `(settings, width, target)`."""

    settings_type: ClassVar[type[Settings]] = Settings
    head: nn.Module  # from z to logits or numeric targets; all that prediction needs

    def __init__(self, settings: Settings, width: int, target: Target) -> None:
        super().__init__()
        self.target = target
        self.weights: dict[str, float] = {}  # of the terms in the loss; 1 where not given

    @abstractmethod
    def terms(self, encoder: Encoder, batch: Batch) -> Terms:
        """The loss terms by name, unweighted."""

    def backward(self, encoder: Encoder, batch: Batch) -> Terms:
        """Add one step's gradients, and return the terms and their weighted `total` to log."""
        terms = self.terms(encoder, batch)
        weighted = [self.weights.get(name, 1.0) * term for name, term in terms.items()]
        total = torch.stack(weighted).sum()
        total.backward()
        return {name: term.detach() for name, term in (terms | {"total": total}).items()}


class TaskOnly(Objective):
    """Cross-entropy, or the mean squared error: the baseline."""

    def __init__(self, settings: Settings, width: int, target: Target) -> None:
        super().__init__(settings, width, target)
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            relu=nn.ReLU(),
            dropout=nn.Dropout(settings.dropout),
            linear=nn.Linear(width, len(target.names)),
        )
        self.head = nn.Sequential(layers)

    def terms(self, encoder: Encoder, batch: Batch) -> Terms:
        return {"task": task_loss(self.head(encoder(batch.tokens)), batch.labels, self.target.kind)}
