"""Time how many steps a GPU takes in all, as more and more runs share it.

    python benchmarks/sharing.py

Each run is a process with a random model of roberta-base's shape, on rows of MELD's lengths.
"""

import multiprocessing
import sys
import time
from itertools import chain, count
from pathlib import Path
from typing import Any

sys.path.insert(1, str(Path(__file__).resolve().parent.parent))

import torch
from random_inputs import ROBERTA_BASE, random_data, random_model

from infotune import gpu
from infotune.trainables.objectives import OBJECTIVES
from infotune.trainables.training.timing import with_any_states
from infotune.trainables.training.trainer import Trainer

_AT_ONCE = (1, 2, 4, 8)
_SECONDS = 1.5
# An objective, the layers that it trains, and its batch.
_CASES = [("ce", 1, 32), ("cifm", 1, 32), ("cifm", 12, 32), ("ce", 12, 128), ("cifm", 12, 128)]


def trainer_for(model: Any, name: str, trained: int, batch: int) -> Trainer:
    data = random_data(20 * batch, batch, ROBERTA_BASE["words"])
    data = with_any_states(data, ROBERTA_BASE["layers"] - trained, ROBERTA_BASE["width"])
    values = {"trained_layers": trained, "batch_size": batch, "weight_decay": 0.01}
    settings = OBJECTIVES[name].settings_type.parse(
        values | {"optimizer": "adamax" if batch == 128 else "adamw"}, name
    )
    return Trainer(model, data, OBJECTIVES[name], settings, 0, torch.device("cuda"))


def steps_a_second(trainer: Trainer) -> float:
    torch.cuda.synchronize()
    began, before = time.perf_counter(), trainer.steps
    for batch in chain.from_iterable(map(trainer.batches, count())):
        trainer.step(batch)
        if time.perf_counter() - began > _SECONDS:
            break
    torch.cuda.synchronize()
    return (trainer.steps - before) / (time.perf_counter() - began)


def run(number: int, barrier: Any, rates: Any) -> None:
    torch.set_num_threads(1)
    model = random_model("roberta", **ROBERTA_BASE)
    for case in _CASES:
        steps_a_second(trainer := trainer_for(model, *case))  # to warm up
        for runs in _AT_ONCE:
            barrier.wait()
            if number < runs:
                rates.put((runs, steps_a_second(trainer)))
        barrier.wait()


def main() -> None:
    if fault := gpu.fault():
        sys.exit(f"This machine {fault}.")
    context = multiprocessing.get_context("spawn")
    barrier, rates = context.Barrier(max(_AT_ONCE)), context.Queue()
    for number in range(max(_AT_ONCE)):
        context.Process(target=run, args=(number, barrier, rates), daemon=True).start()
    print(f"{torch.cuda.get_device_name()}: steps a second of {_AT_ONCE} runs, over those of one")
    for name, trained, batch in _CASES:
        found = [rates.get(timeout=300) for _ in range(sum(_AT_ONCE))]
        totals = [sum(rate for at, rate in found if at == runs) for runs in _AT_ONCE]
        gains = "".join(f"{total / totals[0]:6.1f}" for total in totals)
        print(f"{name:<5}{trained:3} layers, batch {batch:3}: {1000 / totals[0]:5.1f} ms{gains}")


if __name__ == "__main__":
    main()
