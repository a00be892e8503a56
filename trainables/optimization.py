"""A run's optimiser, and the schedule of its learning rate."""

import math

import torch
from torch import nn

from infotune.config import Settings
from infotune.trainables.vocabulary import TrainingVocabulary


def make_optimizer(
    settings: Settings,
    trained: list[nn.Parameter],
    vocabulary: TrainingVocabulary,
    few_kernels: bool,
) -> torch.optim.Optimizer:
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(trained, rate, weight_decay=decay, fused=True)
    # As in the papers, Adamax also decays the embeddings of words that training never sees.
    unused = vocabulary.unused_parameters() if decay else []
    return torch.optim.Adamax(trained + unused, rate, weight_decay=decay, foreach=few_kernels)


def learning_rate_at(step: int, planned_steps: int, settings: Settings) -> float:
    """Compute the rate of a step, which counts from 1."""
    warmup = max(int(settings.warmup * planned_steps), 1)
    if step <= warmup or settings.schedule == "constant":
        return min(1.0, step / warmup) * settings.learning_rate
    # It would reach 0 just after the last step, so that no step is wasted.
    done = min(1.0, (step - warmup) / (planned_steps + 1 - warmup))
    left = 1 - done if settings.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return left * settings.learning_rate
