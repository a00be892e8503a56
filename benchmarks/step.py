"""Time infotune's training step against the usual padded step and transformers' Trainer.

Each contender has a process of its own, for its peak memory and its allocator's state.
"""

import argparse
import itertools
import multiprocessing
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from arithmetic import matmul_rate, useful_flops
from contenders import Case, infotune_step, mean_step, padded_step, trainer_step
from numpy.typing import NDArray

from infotune.config import Settings
from infotune.data.builtin import load_task
from infotune.trainables.backbone import load_backbone
from infotune.trainables.data import Examples, tokenize
from infotune.trainables.layers import has_dropout, view_of

CONTENDERS: dict[str, Callable[[Case, list[NDArray]], list[float]]] = {
    "infotune": infotune_step,
    "padded": padded_step,
    "trainer": trainer_step,
    "compiled": partial(trainer_step, compiled=True),
    "bfloat16": partial(infotune_step, bfloat16=True),
}


def best_rate(options: argparse.Namespace, bfloat16: bool = False) -> float:
    torch.set_num_threads(options.threads)
    on_gpu = options.device == "cuda"
    kind = torch.bfloat16 if on_gpu or bfloat16 else torch.float32
    return matmul_rate(options.device, kind, 8192 if on_gpu else 2048)


def measure(
    options: argparse.Namespace, task: str, objective: str, contender: str
) -> tuple[float, float, float]:
    """The seconds of an epoch's mean step, the peak bytes, and the step's useful arithmetic."""
    torch.set_num_threads(options.threads)
    dataset, backbone = load_task(task), load_backbone(options.model)
    train = dataset.splits["train"]
    examples = Examples(tokenize(backbone.tokenizer, train, Settings().max_tokens), train.labels)
    model, device = backbone.model, torch.device(options.device)
    if not has_dropout(model):  # as a study would
        model = view_of(model, dropout=0.1)
    case = Case(model, dataset.target, examples, objective, device, options.batch_size)
    # The compiler meets a second shape before it generalises.
    warm = contender == "compiled" or options.device == "cuda"
    batches = "random" if contender in ("infotune", "bfloat16") else "padded"
    batches = "grouped" if contender in ("trainer", "compiled") else batches
    seconds = mean_step(CONTENDERS[contender], case, batches, options.steps, warm)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # kB on Linux
    if options.device == "cuda":
        peak = torch.cuda.max_memory_allocated()
    flops = useful_flops(model.config, examples.tokens.lengths, objective, options.batch_size)
    return seconds, peak, flops


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--tasks", nargs="+", default=["meld", "offensive", "stsb"])
    parser.add_argument("--objectives", nargs="+", choices=["cifm", "spc"], default=["cifm", "spc"])
    parser.add_argument(
        "--against", nargs="*", choices=list(CONTENDERS)[1:], default=["padded", "trainer"]
    )
    parser.add_argument("--steps", type=int, default=4, help="timed, after a warm-up")
    parser.add_argument("--batch-size", type=int, default=Settings().batch_size)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch sees no GPU")

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["infotune.trainables.training.trainer", "transformers.trainer"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        print(
            f"{options.model}, batch {options.batch_size}, {options.device}, "
            f"{options.threads} threads"
        )
        print("task       objective  contender  seconds  over ours  peak GB  useful  of GFLOP/s")
        for task, objective in itertools.product(options.tasks, options.objectives):
            usual_rate, ours = fresh.submit(best_rate, options).result(), 0.0
            for contender in ("infotune", *options.against):
                rate = usual_rate
                if contender == "bfloat16":
                    rate = fresh.submit(best_rate, options, bfloat16=True).result()
                measured = fresh.submit(measure, options, task, objective, contender)
                seconds, peak, flops = measured.result()
                ours = ours or seconds
                print(
                    f"{task:10} {objective:10} {contender:10} {seconds:7.3f} "
                    f"{seconds / ours:10.2f} {peak / 1e9:8.2f} {flops / seconds / rate:7.1%} "
                    f"{rate / 1e9:11.0f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
