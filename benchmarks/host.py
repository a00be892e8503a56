"""Time the host's share of a GPU's step, with a model so narrow that arithmetic costs nothing.

    python benchmarks/host.py [--against ANOTHER_CLONE]

A CPU takes the code paths of a GPU, in bfloat16, with 12 layers of width 16.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from agreement import form_of_a_gpu
from random_inputs import random_data, random_model
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from infotune.trainables.objectives import OBJECTIVES
from infotune.trainables.training.trainer import Trainer

_ROWS, _TOKENS, _WORDS = 2, 4, 50
_STEPS, _ROUNDS = 60, 3
_OBJECTIVES = ("ce", "cifm")


class _Counter(TorchDispatchMode):
    """Counts the operations that would launch a kernel, which a view does not."""

    count = 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.count += not (function.is_view or "split" in function.name())
        return function(*args, **kwargs or {})


def use_single_kernels(model: Any) -> None:
    """Dropout and attention are one kernel each on a GPU, and by default many steps on a CPU."""

    def dropout(values: Tensor, rate: float, training: bool = True, plus: Any = None) -> Tensor:
        values = torch.native_dropout(values, rate, training)[0] if rate else values
        return values if plus is None else values + plus

    for name, module in list(sys.modules.items()):
        if name.startswith("infotune.trainables.encoders.") and hasattr(module, "dropout"):
            vars(module)["dropout"] = dropout
    for layer in model.encoder.layer:
        layer.attention.self.dropout.p = 0.0  # a CPU's fused attention has none


def measure(model: Any, name: str) -> tuple[float, int]:
    """Return a step's milliseconds and operations. The fastest counts, since load only slows."""
    cpu, objective = torch.device("cpu"), OBJECTIVES[name]
    data = random_data(_ROWS, _ROWS, _WORDS, _TOKENS)
    with form_of_a_gpu(cpu):
        trainer = Trainer(
            model, data, objective, objective.settings_type(precision="bfloat16"), 0, cpu
        )
        batch, moments = data.train.batch(np.arange(_ROWS), cpu), []  # a thread lays batches out
        for _ in range(_STEPS):
            trainer.step(batch)
            moments.append(time.perf_counter())
        with _Counter() as counter:
            trainer.step(batch)
    return 1000 * float(np.diff(moments).min()), counter.count


def figures() -> dict[str, float]:
    torch.set_num_threads(1)
    model = random_model("roberta", width=16, layers=12, heads=2, words=_WORDS)
    found = {f"{name}, ms": measure(model, name)[0] for name in _OBJECTIVES}
    use_single_kernels(model)
    for name in _OBJECTIVES:
        milliseconds, operations = measure(model, name)
        found[f"{name}, ms with single kernels"] = milliseconds
        found[f"{name}, operations"] = operations
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="a clone of another version, timed in turns")
    other = parser.parse_args().against
    if other is None:
        print(json.dumps(figures(), indent=2))
        return

    def timed(root: Path) -> dict[str, float]:
        variables = os.environ | {"PYTHONPATH": str(root.resolve())}
        return dict(json.loads(subprocess.check_output([sys.executable, __file__], env=variables)))

    rounds = [(timed(Path(__file__).parent.parent), timed(other)) for _ in range(_ROUNDS)]
    for name in rounds[0][0]:
        ours, theirs = (min(pair[side][name] for pair in rounds) for side in (0, 1))
        print(f"{name:<30} {ours:7.1f} against {theirs:7.1f}: {ours / theirs:.0%}")


if __name__ == "__main__":
    main()
