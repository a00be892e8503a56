"""A run's optimiser, and the schedule of its learning rate."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from infotune.config import Settings
from infotune.trainables.training.vocabulary import TrainingVocabulary

MAX_GRADIENT_NORM = 1.0


def make_optimizer(
    settings: Settings,
    of_encoder: list[nn.Parameter],
    of_head: list[nn.Parameter],
    vocabulary: TrainingVocabulary,
    few_kernels: bool,
) -> torch.optim.Optimizer:
    """Each group's `factor` multiplies the schedule's rate. The last has the unused embeddings."""
    rate, decay = settings.learning_rate, settings.weight_decay
    # As in the papers, Adamax also decays the embeddings of words that training never sees.
    decays_unused = decay and settings.optimizer == "adamax"
    unused = vocabulary.unused_parameters(in_pieces=not few_kernels) if decays_unused else []
    factors = [(of_encoder, 1), (of_head, settings.head_rate), (unused, 1)]
    groups = [{"params": tensors, "factor": factor} for tensors, factor in factors]
    if settings.optimizer == "adamax":
        return torch.optim.Adamax(groups, rate, weight_decay=decay, foreach=few_kernels)
    adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, rate, weight_decay=decay, fused=True)


def update(
    optimizer: torch.optim.Optimizer,
    trained: list[nn.Parameter],
    rate: float,
    scaler: torch.amp.GradScaler | None = None,
) -> None:
    """Clip the gradients, and take a step. With a `scaler`, a step that overflowed is skipped."""
    for group in optimizer.param_groups:
        group["lr"] = rate * group["factor"]
    if scaler:
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(trained, MAX_GRADIENT_NORM)
        scaler.step(optimizer)
        scaler.update()
        return
    if optimizer.defaults.get("fused") and trained[0].is_cpu:
        # For one layer, PyTorch's own clipping would take a tenth of the step.
        flat = [tensor.grad.flatten() for tensor in trained if tensor.grad is not None]
        norm = torch.stack([torch.dot(each, each) for each in flat]).sum().sqrt()
        vars(optimizer)["grad_scale"] = (norm / MAX_GRADIENT_NORM).clamp(
            min=1
        )  # a step divides by it
    else:
        nn.utils.clip_grad_norm_(trained, MAX_GRADIENT_NORM)
    optimizer.step()


def optimizer_state(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    """Return its live tensors, each named by its parameter's place and its own name."""
    state = optimizer.state_dict()["state"]
    return {f"{index}.{name}": state[index][name] for index in state for name in state[index]}


def restore_optimizer(
    optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor], trained: int
) -> None:
    """Load an `optimizer_state`. After the `trained` parameters come the unused embeddings."""
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        place, name = key.split(".")
        state[int(place)][name] = tensor.clone()
    # A CPU and a GPU cut those into different pieces, and a run may move between them.
    if pieces := [state.pop(index) for index in sorted(state) if index >= trained]:
        sizes = [len(piece) for piece in optimizer.param_groups[-1]["params"]]
        for name, first in pieces[0].items():
            parts = [first.clone() for _ in sizes] if name == "step" else None
            parts = parts or list(torch.cat([piece[name] for piece in pieces]).split(sizes))
            for index, part in enumerate(parts, trained):
                state[index][name] = part
    optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(state)})


def learning_rate_at(step: int, planned_steps: int, settings: Settings) -> float:
    """Compute the rate of a step, which counts from 1."""
    warmup = max(int(settings.warmup * planned_steps), 1)
    if step <= warmup or settings.schedule == "constant":
        return min(1.0, step / warmup) * settings.learning_rate
    # It would reach 0 just after the last step, so that no step is wasted.
    done = min(1.0, (step - warmup) / (planned_steps + 1 - warmup))
    left = 1 - done if settings.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return left * settings.learning_rate
