"""Check that training on a GPU gives the CPU's losses and gradients."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from random_inputs import random_data, random_model

from infotune.trainables.encoders import Encoder
from infotune.trainables.objectives import OBJECTIVES
from infotune.trainables.training.trainer import Trainer

_OTHER_FAMILIES = ("bert", "distilbert", "electra", "modernbert")
_TOLERANCES = {"float32": 2e-3, "bfloat16": 0.1}
_WORDS, _ROWS, _STEPS = 200, 16, 3


def form_of_a_gpu(device: torch.device) -> AbstractContextManager[Any]:
    """Let a CPU take the code paths of a GPU."""
    if device.type != "cpu":
        return nullcontext()
    return patch.object(Encoder, "prefers_few_kernels", lambda self: True)


def check_against_cpu(device: torch.device) -> bool:
    """Print each case's relative errors, and return whether all are within their tolerance."""
    cases = [("roberta", name) for name in OBJECTIVES] + [(f, "cifm") for f in _OTHER_FAMILIES]
    print(f"{'family':<12}{'objective':<11}" + "".join(f"{name:>10}" for name in _TOLERANCES))
    all_agree = True
    for family, objective in cases:
        model = random_model(family, width=64, layers=3, heads=4, words=_WORDS)
        expected = _train(model, objective, torch.device("cpu"), "float32")
        line = f"{family:<12}{objective:<11}"
        for precision, tolerance in _TOLERANCES.items():
            with form_of_a_gpu(device):
                actual = _train(model, objective, device, precision)
            pairs = zip(actual, expected, strict=True)
            error = np.max(
                [((ours - theirs).norm() / theirs.norm()).item() for ours, theirs in pairs]
            )
            agrees = bool(error <= tolerance)
            line += f"{error:10.1e}" + " WRONG" * (not agrees)
            all_agree &= agrees
        print(line, flush=True)
    return all_agree


def _train(model: Any, name: str, device: torch.device, precision: str) -> list[torch.Tensor]:
    """Return the first gradient, and the loss terms of a few steps after it."""
    objective, data = OBJECTIVES[name], random_data(_ROWS, _ROWS, _WORDS)
    values = {"dropout": 0, "backbone_dropout": 0, "precision": precision, "weight_decay": 0.01}
    values |= {"learning_rate": 3e-4, "warmup": 0}
    if "radius" in objective.settings_type.model_fields:
        values["radius"] = 0.1  # a random model's loss is too steep for the default
    trainer = Trainer(
        model, data, objective, objective.settings_type.parse(values, name), 0, device
    )
    batch = data.train.batch(np.arange(_ROWS), device)
    with _same_noise_everywhere():
        trainer.objective.backward(trainer.encoder, batch)
        gradient = torch.cat(
            [each.grad.flatten() for each in trainer.encoder.parameters() if each.grad is not None]
        )
        losses = [term for _ in range(_STEPS) for term in trainer.step(batch).values()]
    return [gradient.cpu(), torch.stack(losses).cpu()]


@contextmanager
def _same_noise_everywhere() -> Iterator[None]:
    generator, randperm = torch.Generator().manual_seed(0), torch.randperm

    def noise(like: torch.Tensor) -> torch.Tensor:
        return torch.randn(like.shape, generator=generator).to(like)

    def order(count: int, device: torch.device) -> torch.Tensor:
        return randperm(count, generator=generator).to(device)

    with patch.object(torch, "randn_like", noise), patch.object(torch, "randperm", order):
        yield
