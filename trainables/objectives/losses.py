"""The losses, as pure functions of tensors."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from infotune.config import Kind
from infotune.scoring.kinds import KINDS


def task_loss(
    outputs: Tensor, labels: Tensor, kind: Kind, class_weights: Tensor | None = None
) -> Tensor:
    """Cross-entropy, its binary form or the squared error, as a mean over rows and outputs."""
    return KINDS[kind].loss(outputs, labels, class_weights)


def info_nce(first: Tensor, second: Tensor, tau: float) -> Tensor:
    """How badly each row of one view picks itself out of the other. Both are (rows, width)."""
    cosines = functional.normalize(first, dim=1) @ functional.normalize(second, dim=1).T
    return functional.cross_entropy(cosines / tau, torch.arange(len(first), device=first.device))


def gaussian_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL from N(mean, variance) to the standard normal, element by element."""
    return 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance)


def gaussian_entropy(log_variance: Tensor) -> Tensor:
    """In nats, element by element."""
    return 0.5 * (math.log(2 * math.pi * math.e) + log_variance)


def mean_entropy(logits: Tensor) -> Tensor:
    """The mean over rows of each prediction's entropy. `logits` is (rows, classes)."""
    log_p = logits.log_softmax(dim=1)
    return -(log_p.exp() * log_p).sum(dim=1).mean()


def supervised_contrast(z: Tensor, labels: Tensor, tau: float) -> Tensor:
    """How badly a row picks those of its class out of the others; over the rows that have any."""
    unit = functional.normalize(z, dim=1)
    itself = torch.eye(len(z), dtype=torch.bool, device=z.device)
    logits = (unit @ unit.T / tau).masked_fill(itself, torch.finfo(z.dtype).min)
    partners = (labels[:, None] == labels) & ~itself
    counts = partners.sum(dim=1)
    losses = -logits.log_softmax(dim=1).where(partners, 0).sum(dim=1) / counts.clamp(min=1)
    return losses.sum() / counts.count_nonzero().clamp(min=1)


def reverse_gradient(values: Tensor) -> Tensor:
    """The same values, whose gradient flows back negated."""
    return 2 * values.detach() - values


def sum_of_class_means(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    """The mean of `values`, (rows,), within each class of the batch, summed over the classes."""
    members = functional.one_hot(labels, classes).to(values.dtype)  # (rows, classes)
    return (values @ members / members.sum(dim=0).clamp(min=1)).sum()


def batch_entropy(logits: Tensor) -> Tensor:
    """Entropy of the batch's mean prediction. `logits` is (rows, classes)."""
    # In logarithms, so that a class that nothing predicts gives 0 and not NaN.
    log_mean = logits.log_softmax(dim=1).logsumexp(dim=0).log_softmax(dim=0)
    return -(log_mean.exp() * log_mean).sum()


def batch_binary_entropy(logits: Tensor) -> Tensor:
    """The mean over labels of the entropy of the batch's mean probability for that label."""
    both = functional.logsigmoid(torch.stack([logits, -logits]))  # (2, rows, labels)
    log_mean = both.logsumexp(dim=1).log_softmax(dim=0)
    return -(log_mean.exp() * log_mean).sum(dim=0).mean()


def ascent_step(gradient: Tensor, radius: float) -> Tensor:
    """The step of length `radius` along `gradient`; no step if that is zero or not finite."""
    scale = radius / torch.linalg.vector_norm(gradient)
    return (gradient * scale).nan_to_num_(nan=0.0, posinf=0.0, neginf=0.0)
