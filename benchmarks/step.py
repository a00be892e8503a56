"""Time infotune's training step against the usual padded step and transformers' Trainer.

Each contender has a process of its own, for its peak memory and its allocator's state.
"""

import argparse
import itertools
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from contenders import Case, infotune_step, padded_step, trainer_step
from numpy.typing import NDArray
from transformers.trainer_pt_utils import LengthGroupedSampler

from infotune.config import Settings
from infotune.tasks.builtin import load_task
from infotune.trainables.backbone import load_backbone
from infotune.trainables.data import Examples, tokenize

BATCH = Settings().batch_size
CONTENDERS: dict[str, Callable[[Case, list[NDArray]], list[float]]] = {
    "infotune": infotune_step,
    "padded": padded_step,
    "trainer": trainer_step,
    "compiled": partial(trainer_step, compiled=True),
    "cpu_bf16": partial(infotune_step, cpu_bf16=True),
}


def epoch_of(contender: str, lengths: NDArray) -> tuple[NDArray, NDArray]:
    """The full batches of the contender's epoch, and the tokens that it computes for each."""
    order = np.random.default_rng(0).permutation(len(lengths))
    if contender in ("trainer", "compiled"):
        generator = torch.Generator().manual_seed(0)
        grouped = LengthGroupedSampler(BATCH, lengths=lengths.tolist(), generator=generator)
        order = np.array(list(grouped))
    batches = order[: len(order) // BATCH * BATCH].reshape(-1, BATCH)
    if contender in ("infotune", "cpu_bf16"):
        return batches, lengths[batches].sum(axis=1)
    return batches, lengths[batches].max(axis=1) * BATCH


def useful_flops(config: Any, lengths: NDArray, objective: str) -> float:
    """Of a mean batch's matrix products: no padding, and the last layer for the first token."""
    width, length = config.hidden_size, lengths.mean()
    linear = 2 * (4 * width**2 + 2 * width * config.intermediate_size)
    layer = linear * length + 4 * width * (lengths.astype(float) ** 2).mean()
    last = linear + 4 * config.num_attention_heads * width * length
    passes = 4 if objective == "cifm" else 1
    # The backward pass takes two products for each one of the forward pass.
    return float(3 * passes * BATCH * ((config.num_hidden_layers - 1) * layer + last))


def matmul_rate(options: argparse.Namespace, cpu_bf16: bool = False) -> float:
    """The best of many large square products, in the type that infotune computes in."""
    torch.set_num_threads(options.threads)
    on_gpu = options.device == "cuda"
    size, kind = 8192 if on_gpu else 2048, torch.bfloat16 if on_gpu or cpu_bf16 else torch.float32
    left, right, product = torch.randn(3, size, size, dtype=kind, device=options.device)
    seconds = []
    for _ in range(12):
        started = time.perf_counter()
        torch.mm(left, right, out=product)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def measure(
    options: argparse.Namespace, task: str, objective: str, contender: str
) -> tuple[float, float, float]:
    """The seconds of an epoch's mean step, the peak bytes, and the step's useful arithmetic."""
    torch.set_num_threads(options.threads)
    dataset, backbone = load_task(task), load_backbone(options.model)
    train = dataset.splits["train"]
    examples = Examples(tokenize(backbone.tokenizer, train, Settings().max_tokens), train.labels)
    batches, tokens = epoch_of(contender, examples.tokens.lengths)
    # One long row decides a batch's padding, so a few taken at random would not stand for all.
    quantiles = (np.arange(options.steps) + 0.5) / options.steps
    chosen = np.argsort(tokens, kind="stable")[(quantiles * len(batches)).astype(int)][::-1]
    # The compiler meets a second shape before it generalises.
    warm_up = chosen if contender == "compiled" or options.device == "cuda" else chosen[:1]
    case = Case(backbone, dataset.target, examples, objective, torch.device(options.device))
    seconds = CONTENDERS[contender](case, [*batches[warm_up], *batches[chosen]])[len(warm_up) :]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # kB on Linux
    if options.device == "cuda":
        peak = torch.cuda.max_memory_allocated()
    flops = useful_flops(backbone.model.config, examples.tokens.lengths, objective)
    return sum(seconds) / tokens[chosen].sum() * tokens.mean(), peak, flops


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--tasks", nargs="+", default=["meld", "offensive", "stsb"])
    parser.add_argument("--objectives", nargs="+", choices=["cifm", "spc"], default=["cifm", "spc"])
    parser.add_argument(
        "--against", nargs="*", choices=list(CONTENDERS)[1:], default=["padded", "trainer"]
    )
    parser.add_argument("--steps", type=int, default=4, help="timed, after a warm-up")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch sees no GPU")

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["infotune.trainables.trainer", "transformers.trainer"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        print(f"{options.model}, batch {BATCH}, {options.device}, {options.threads} threads")
        print("task       objective  contender  seconds  over ours  peak GB  useful  of GFLOP/s")
        for task, objective in itertools.product(options.tasks, options.objectives):
            usual_rate, ours = fresh.submit(matmul_rate, options).result(), 0.0
            for contender in ("infotune", *options.against):
                rate = usual_rate
                if contender == "cpu_bf16":
                    rate = fresh.submit(matmul_rate, options, cpu_bf16=True).result()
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
