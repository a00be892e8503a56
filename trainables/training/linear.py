"""Logistic or ridge regression on an encoder's frozen outputs."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from infotune.config import Target
from infotune.heartbeat import beat
from infotune.trainables.objectives.losses import task_loss

# The inverse strengths of the L2 penalty, as scikit-learn's C, for rows of about unit length.
INVERSE_PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
_ITERATIONS = 60
_HELD_OUT = 5  # one row in this many


class LinearModel(NamedTuple):
    weight: Tensor  # (outputs, width)
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.weight, self.bias)


def fit_linear(features: Tensor, labels: Tensor, target: Target) -> LinearModel:
    """Fit a linear model, with the penalty that gives held-out training rows the lowest loss."""
    held = torch.arange(len(labels)) % _HELD_OUT == _HELD_OUT - 1
    best, lowest = INVERSE_PENALTIES[0], torch.inf
    if held.any():
        for inverse, model in regularisation_path(features[~held], labels[~held], target):
            loss = task_loss(model(features[held]), labels[held], target.kind).item()
            if loss >= lowest:
                break
            best, lowest = inverse, loss
    [(_, model)] = regularisation_path(features, labels, target, (best,))
    return model


def regularisation_path(
    features: Tensor,
    labels: Tensor,
    target: Target,
    inverse_penalties: tuple[float, ...] = INVERSE_PENALTIES,
) -> Iterator[tuple[float, LinearModel]]:
    """Yield a model for each penalty. Each fit starts from the one before."""
    center = features.mean(dim=0)
    scale = (features - center).square().sum(dim=1).mean().sqrt().clamp(min=1e-6)
    scaled = (features - center) / scale
    weight = torch.zeros(len(target.names), features.shape[1])
    model = LinearModel(weight, torch.zeros(len(target.names)))
    for inverse in inverse_penalties:
        if target.kind == "regression":
            model = _ridge(scaled, labels, inverse)
        else:
            model = _logistic(scaled, labels, target, inverse, model)
        weight = model.weight / scale
        yield inverse, LinearModel(weight, model.bias - weight @ center)


def _ridge(centered: Tensor, labels: Tensor, inverse: float) -> LinearModel:
    rows, bias = centered.double(), labels.mean(dim=0)
    gram = rows.T @ rows + torch.eye(rows.shape[1]) / inverse
    return LinearModel(torch.linalg.solve(gram, rows.T @ (labels - bias).double()).T.float(), bias)


def _logistic(
    centered: Tensor, labels: Tensor, target: Target, inverse: float, start: LinearModel
) -> LinearModel:
    model = LinearModel(*(tensor.clone().requires_grad_() for tensor in start))
    optimizer = torch.optim.LBFGS(
        model, max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        beat()
        optimizer.zero_grad()
        # The small penalty on the bias keeps it finite for a class that has no row.
        penalty = model.weight.square().sum() / (2 * inverse) + model.bias.square().sum() / 200
        # Each label of a multi-label task is a regression of its own, with its own penalty.
        fits = labels[0].numel() * task_loss(model(centered), labels, target.kind)
        total = fits + penalty / len(labels)
        total.backward()
        return total.detach()

    optimizer.step(loss)
    return LinearModel(*(tensor.detach() for tensor in model))
