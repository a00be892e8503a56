"""An objective around a Hugging Face encoder, for a training loop of the user's own."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from infotune.config import Kind, Settings, Target, Value
from infotune.errors import UsageError
from infotune.messages import user_log
from infotune.request.objectives import resolve_objective
from infotune.trainables.data import Batch, Tokens
from infotune.trainables.encoders import encoder_for
from infotune.trainables.layers import has_dropout
from infotune.trainables.objectives import objective_type
from infotune.trainables.objectives.adversarial import Perturbed, gradients_set_aside
from infotune.trainables.objectives.base import Objective, Terms
from infotune.trainables.objectives.cifm import Ifm

# The other shared settings belong to the loop, which is the caller's.
_OF_THE_STEP = ("dropout", "recipe", "pooling", "precision")
_KEYS = ("input_ids", "attention_mask", "token_type_ids")


class Learner(nn.Module):
    """An encoder with an objective and a new head, for a training loop of your own.

    Args:
        model: A Hugging Face encoder. It is trained in place, and any head of its own is ignored.
        objective: An objective's name, such as `"cifm"`, or your subclass of `Objective`.
        classes: The number of classes. Give either this or `targets`.
        targets: The number of numeric targets.
        **settings: The objective's settings, such as `beta=0.1`.

    Example:
        >>> learner = infotune.Learner(model, "cifm", classes=2, beta=0.1)
        >>> optimizer = torch.optim.Adamax(learner.parameters(), lr=5e-5)
        >>> learner.backward(tokenizer(texts, padding=True, return_tensors="pt"), labels)
        >>> optimizer.step()
    """

    def __init__(
        self,
        model: PreTrainedModel,
        objective: str | type[Objective],
        *,
        classes: int | None = None,
        targets: int | None = None,
        **settings: Value,
    ) -> None:
        super().__init__()
        if (classes is None) == (targets is None):
            raise UsageError("give Learner one of classes= and targets=.")
        kind: Kind = "regression" if classes is None else "classification"
        name = objective if isinstance(objective, str) else objective.__name__
        if isinstance(objective, str):
            objective = objective_type(resolve_objective(objective), kind)
        if kind == "regression" and objective.needs_classes:
            raise UsageError(f"{name} does not fit numeric targets: {objective.needs_classes}.")
        for setting in settings:
            if setting in Settings.model_fields and setting not in _OF_THE_STEP:
                raise UsageError(f"{setting} would do nothing here. Set it in your own loop.")
        names = tuple(map(str, range(classes or targets or 0)))
        target = Target(kind=kind, names=names, metrics=())
        encoder: Any = model.base_model  # without any head that it came with
        self._encoder = encoder_for(encoder)
        parsed = objective.settings_type.parse(settings, name)
        self._encoder.configure(parsed)
        self._objective = objective(parsed, self._encoder.width, target)
        if issubclass(objective, Ifm) and not has_dropout(encoder):
            user_log.warning(
                "this model has no dropout, so the two views of InfoNCE are equal. Load it with "
                "dropout rates, such as attention_dropout=0.1."
            )
        self.to(model.device).train()  # `from_pretrained` turns dropout off, and InfoNCE needs it

    def forward(self, inputs: Mapping[str, Any]) -> Tensor:
        """Compute the logits or numbers, (rows, classes or targets).

        Args:
            inputs: A tokenizer's padded output.
        """
        outputs: Tensor = self._objective.head(self._encoder(_tokens(inputs)))
        return outputs

    def backward(self, inputs: Mapping[str, Any], labels: Tensor) -> Terms:
        """Add one batch's gradients, in place of `loss.backward()`.

        Args:
            inputs: A tokenizer's padded output.
            labels: Class ids, (rows,), or numbers, (rows, targets).

        Returns:
            The detached loss terms by name, and their weighted `total`.
        """
        tokens, target = _tokens(inputs), self._objective.target
        labels = torch.as_tensor(labels, device=self._encoder.device)
        if target.kind == "regression":  # or (rows,) would be broadcast against (rows, 1)
            labels = labels.float().reshape(len(tokens), len(target.names))
        # CIFM moves along this batch's gradient alone, so set aside what has accumulated.
        with gradients_set_aside(self.parameters()), self._perturbed_tensors_unfrozen():
            return self._objective.backward(self._encoder, Batch(tokens, labels))

    @contextmanager
    def _perturbed_tensors_unfrozen(self) -> Iterator[None]:
        """A tensor moves along its gradient, so a frozen one gets one for the length of a step."""
        objective = self._objective
        moved = objective.moved_tensors(self._encoder) if isinstance(objective, Perturbed) else []
        frozen = [tensor.requires_grad_() for tensor in moved if not tensor.requires_grad]
        try:
            yield
        finally:
            for tensor in frozen:
                tensor.requires_grad_(False).grad = None


def _tokens(inputs: Mapping[str, Any]) -> Tokens:
    if not {"input_ids", "attention_mask"} <= set(inputs):
        raise UsageError("give the output of tokenizer(texts, padding=True, return_tensors='pt').")
    arrays = {name: torch.as_tensor(inputs[name]).cpu().numpy() for name in inputs if name in _KEYS}
    real, ids = arrays["attention_mask"].astype(bool), arrays["input_ids"]
    return Tokens(ids[real], arrays.get("token_type_ids", np.zeros_like(ids))[real], real.sum(1))
