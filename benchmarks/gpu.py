"""Check and time infotune's training on a GPU, with no Ray and no download.

    python benchmarks/gpu.py                 # roberta-base's shape, at MELD's lengths
    python benchmarks/gpu.py --device cpu    # a short form, whose times mean nothing

It runs from a clone, and needs only torch, transformers, pydantic, NumPy, SciPy and scikit-learn.
"""

import argparse
import importlib.util
import math
import multiprocessing
import os
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

sys.path.insert(1, str(Path(__file__).resolve().parent.parent))
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")  # as the command does

import torch
from agreement import check_against_cpu, form_of_a_gpu
from arithmetic import matmul_rate, useful_flops
from contenders import Case, infotune_step, mean_step, padded_step, trainer_step
from random_inputs import (
    ROBERTA_BASE,
    TARGET,
    TEST_ROWS,
    TRAIN_ROWS,
    VALIDATION_ROWS,
    random_examples,
    random_model,
)

from infotune import gpu
from infotune.study.plan import CHECKPOINT_SECONDS
from infotune.study.storage import Storage
from infotune.study.versions import worker_versions
from infotune.trainables.data import TrainingData
from infotune.trainables.training.trainer import Trainer
from infotune.trainables.worker.job import TrainJob
from infotune.trainables.worker.worker import Worker

_SECONDS_TO_COMPILE = 130  # for each objective, so that all takes under eight minutes


@dataclass(frozen=True)
class Size:
    shape: dict[str, int]
    rows: tuple[int, int, int]  # of train, validation and test
    batch: int
    steps: int  # that are timed
    run_seconds: float
    checkpoint_seconds: float
    matrix: int  # the side of the product that measures the device


SIZES = {
    "cuda": Size(
        ROBERTA_BASE,
        (TRAIN_ROWS, VALIDATION_ROWS, TEST_ROWS),
        128,
        12,
        CHECKPOINT_SECONDS + 5,
        CHECKPOINT_SECONDS,
        8192,
    ),
    "cpu": Size(
        {"width": 32, "layers": 2, "heads": 2, "words": 200}, (64, 16, 16), 16, 2, 0.3, 0.1, 256
    ),
}


@dataclass(frozen=True)
class _Here:
    value: Any

    def get(self) -> Any:
        return self.value


def case_for(objective: str, device: str) -> Case:
    size = SIZES[device]
    examples = random_examples(size.rows[0], size.shape["words"])
    model = random_model("roberta", **size.shape)
    return Case(model, TARGET, examples, objective, torch.device(device), size.batch)


def trainers_step(objective: str, device: str) -> float:
    """Time the Trainer, which only a GPU has the time to compile."""
    take = trainer_step if importlib.util.find_spec("accelerate") else padded_step
    contender = partial(take, compiled=device == "cuda")
    return mean_step(contender, case_for(objective, device), "grouped", SIZES[device].steps, True)


def trainers_step_or_why_not(objective: str, device: str) -> float | str:
    if device == "cpu":
        return trainers_step(objective, device)
    with multiprocessing.get_context("spawn").Pool(1) as process:
        try:
            return process.apply_async(trainers_step, (objective, device)).get(_SECONDS_TO_COMPILE)
        except multiprocessing.TimeoutError:
            return f"not timed: it had not compiled after {_SECONDS_TO_COMPILE} s"
        except (
            Exception
        ) as error:  # such as for want of a C compiler; the other figures still count
            return f"not timed: {type(error).__name__}: {str(error)[:200]}"


def share_spent_training(case: Case, size: Size, step_seconds: float) -> tuple[float, int]:
    """Run one seed as a worker does, from its start to its saved weights. Also count its epochs."""
    validation, test = (random_examples(rows, size.shape["words"]) for rows in size.rows[1:])
    epochs = max(2, math.ceil(size.run_seconds / (step_seconds * size.rows[0] / size.batch)))
    training, train = [], Trainer._train

    def timed(trainer: Trainer) -> Any:
        started = time.perf_counter()
        epoch = train(trainer)
        epoch.terms["task"][-1].item()  # which waits for the GPU
        training.append(time.perf_counter() - started)
        return epoch

    with tempfile.TemporaryDirectory() as folder, patch.object(Trainer, "_train", timed):
        storage, worker = Storage(folder), Worker("this machine")
        storage.write("study.json", b"")
        job = TrainJob(
            model=_Here(case.model),
            data=_Here(TrainingData(TARGET, case.examples, validation)),
            objective=case.objective,
            code=None,
            settings={"epochs": epochs, "patience": epochs, "batch_size": size.batch},
            seed=0,
            threads=1,
            device=case.device.type,
            test=_Here(test.tokens),
            weights="weights",
            files=storage,
            checkpoint="checkpoint",
            identity="",
            recorded_epochs=0,
            save_memory=False,
            versions=worker_versions(),
            checkpoint_seconds=size.checkpoint_seconds,
        )
        started = time.perf_counter()
        worker.start(job)
        while not (result := worker.step()).finished:
            if fault := result.failure or result.fatal_error:
                sys.exit(f"The run failed: {fault}")
        worker.close()
        return sum(training) / (time.perf_counter() - started), epochs


def time_objective(objective: str, device: str) -> None:
    size, case = SIZES[device], case_for(objective, device)
    lengths = case.examples.tokens.lengths
    rate = matmul_rate(device, torch.bfloat16 if case.in_bfloat16 else torch.float32, size.matrix)
    flops = useful_flops(case.model.config, lengths, objective, size.batch)
    print(f"\n{objective}, at batch {size.batch}; square products reach {rate / 1e12:.3g} TFLOP/s")
    print(f"{'step':<18}{'ms':>8}{'over ours':>11}{'tokens/s':>11}{'of that rate':>14}")
    with form_of_a_gpu(case.device):
        ours = mean_step(infotune_step, case, "random", size.steps, True)
        share, epochs = share_spent_training(case, size, ours)
    found: dict[str, float | str] = {"infotune": ours}
    try:
        found["padded"] = mean_step(padded_step, case, "padded", size.steps, True)
    except torch.OutOfMemoryError:
        found["padded"] = "not timed: out of memory"
    torch.cuda.empty_cache()
    loop = "Trainer" if importlib.util.find_spec("accelerate") else "loop"
    found[f"{'compiled' if device == 'cuda' else 'grouped'} {loop}"] = trainers_step_or_why_not(
        objective, device
    )
    for name, seconds in found.items():
        if isinstance(seconds, str):
            print(f"{name:<18}{seconds}")
            continue
        tokens = size.batch * lengths.mean() / seconds
        print(
            f"{name:<18}{1000 * seconds:8.1f}{seconds / ours:11.2f}{tokens:11,.0f}"
            f"{flops / seconds / rate:14.1%}"
        )
    print(f"A whole run of {epochs} epochs spent {share:.1%} of its time training.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(SIZES), default="cuda")
    device = parser.parse_args().device
    if device == "cuda" and (fault := gpu.fault()):
        parser.error(f"this machine {fault}. --device cpu runs a short form without one")
    name = torch.cuda.get_device_name() if device == "cuda" else "A CPU, on the code paths of a GPU"
    print(f"{name}; torch {torch.__version__}\n\nRelative errors against the CPU:")
    if not check_against_cpu(torch.device(device)):
        sys.exit("This device does not give the CPU's results.")
    for objective in ("cifm", "spc"):
        time_objective(objective, device)


if __name__ == "__main__":
    main()
