"""Take a few real steps, and work out from them what an epoch costs."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import joblib
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from infotune.gpu import busy_seconds
from infotune.study.plan import CHECKPOINT_SECONDS
from infotune.trainables.data import Batch, Tokens, TrainingData
from infotune.trainables.layers import depth_of, view_of
from infotune.trainables.training.inference import batches_for, frozen_features, outputs_of
from infotune.trainables.training.states import frozen_encoder
from infotune.trainables.training.trainer import Trainer

_FEW_ROWS = 2
# Batches grow only until they take this long, so that a large model costs seconds and little
# memory. Time and memory are then scaled up by the tokens.
_LONG_STEP_SECONDS = 0.5
_TIMED_STEPS = 5
_ROWS_TO_SCORE = 500  # on a GPU, which takes many at once
_PADDED_BESIDE_REAL = 0.2  # the memory of a token in attention alone
_SECONDS_FOR_METRICS = 0.04  # and for the report to the driver, in each epoch
_TOKENS_TO_TIME = {"cpu": 1000, "cuda": 16_000}


@dataclass(frozen=True)
class EpochCost:
    seconds: float  # to train, to score, and for its share of a checkpoint
    activation_bytes: float  # that the largest batch keeps for its backward pass
    gpu_bytes: float | None = None  # that the run's tensors take at their peak, if on a GPU
    busy_share: float = 1  # of the seconds in which its device does not wait for the host


def time_a_layer(
    model: PreTrainedModel, tokens: Tokens, device: torch.device, threads: int
) -> tuple[float, float, float]:
    """Time a token in a layer, in float32 and in bfloat16, and then a pass on next to nothing."""
    view, lowest = view_of(model, layers=2), "bfloat16" if device.type == "cpu" else "auto"
    enough = int((np.cumsum(tokens.lengths) < _TOKENS_TO_TIME[device.type]).sum()) + 1
    part = tokens.take(np.arange(min(len(tokens), enough)))
    least = Tokens(tokens.ids[:2], tokens.segments[:2], np.array([len(tokens.ids[:2])]))

    def seconds(precision: str, rows: Tokens) -> float:
        work = partial(frozen_features, frozen_encoder(view, precision, device), rows)
        return min(_seconds(work, device) for _ in range(3)) / depth_of(view)

    with torch_threads(threads):
        exact, lowered = (seconds(each, part) / len(part.ids) for each in ("float32", lowest))
        return exact, lowered, seconds("auto", least)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def threads_within_quota() -> Iterator[None]:
    """PyTorch counts the host's cores, though a container may have far fewer."""
    with torch_threads(min(torch.get_num_threads(), joblib.cpu_count())):
        yield


def with_any_states(data: TrainingData, depth: int, width: int) -> TrainingData:
    """Give the training rows random states, on which a step takes as long as on real ones."""
    tokens, rng = data.train.tokens, np.random.default_rng(0)
    noise = rng.standard_normal((tokens.lengths.max(), width)).astype(np.float16)
    stand_in = tokens.with_states([noise[:length] for length in tokens.lengths], depth)
    return data.with_tokens(stand_in, data.validation.tokens) if depth else data


def time_epoch(trainer: Trainer) -> EpochCost:
    """Estimate an epoch's cost. The steps change `trainer`, so discard it afterwards."""
    train, device = trainer.data.train, trainer.device
    lengths, rng = train.tokens.lengths, np.random.default_rng(0)
    size = min(trainer.settings.batch_size, len(lengths))

    def draw(rows: int) -> Batch:
        return train.batch(rng.permutation(len(lengths))[:rows], device)

    def step(rows: int) -> tuple[float, int]:
        batch = draw(rows)
        return _seconds(lambda: trainer.step(batch), device), len(batch.tokens.ids)

    rows = min(_FEW_ROWS, size)
    # The first step also creates the optimiser's state.
    small, small_tokens = min(step(rows) for _ in range(3))
    seconds = small
    while rows < size and seconds - small < _LONG_STEP_SECONDS:
        rows = min(size, 4 * rows)
        seconds, _ = step(rows)
    # The median, since a step may do more by chance, as CIFM's does below a rate of 1.
    timed = sorted((step(rows) for _ in range(_TIMED_STEPS)), key=lambda pair: pair[0] / pair[1])
    seconds, tokens = timed[_TIMED_STEPS // 2]
    per_token = max(0.0, seconds - small) / max(1, tokens - small_tokens)
    per_step = max(0.0, seconds - per_token * tokens)
    total = math.ceil(len(lengths) / size) * per_step + per_token * lengths.sum()

    few, many = draw(min(_FEW_ROWS, size)), draw(rows)
    kept_by_few, kept = (_kept_for_backward(trainer, batch) for batch in (few, many))
    tokens = len(many.tokens.ids)
    kept_per_token = max(0, kept - kept_by_few) / max(1, tokens - len(few.tokens.ids))
    activation_bytes = kept + kept_per_token * (
        lengths[_largest_batch(lengths, size)].sum() - tokens
    )

    on_gpu, busy_share = device.type == "cuda", 1.0
    if on_gpu and (busy := busy_seconds(lambda: trainer.step(many))):
        busy_share = min(1.0, busy / (per_step + per_token * tokens))
    total += _seconds(trainer.state, device) * min(1, total / CHECKPOINT_SECONDS)
    # On training rows, whose words the narrowed embeddings have.
    encoder, head = trainer.encoder.eval(), trainer.objective.head.eval()
    validation = trainer.data.validation.tokens
    scored = (draw(min(len(validation), _ROWS_TO_SCORE)) if on_gpu else many).tokens
    scoring = _seconds(lambda: outputs_of(encoder, head, scored, rows), device)
    total += scoring * len(validation.ids) / len(scored.ids)
    peak = _peak_bytes(trainer) if on_gpu else None
    return EpochCost(float(total) + _SECONDS_FOR_METRICS, activation_bytes, peak, busy_share)


def _peak_bytes(trainer: Trainer) -> int:
    """Go through what a run does on its largest batches, and read the GPU's peak."""
    train, size, encoder = trainer.data.train, trainer.settings.batch_size, trainer.encoder.train()
    lengths, device = train.tokens.lengths, trainer.device
    rows = _largest_batch(lengths, size, trainer.settings.epochs)
    torch.cuda.reset_peak_memory_stats()
    trainer.weights.keep_as_best()
    encoder.prepare((coming := train.batch(rows, device)).tokens)
    trainer.step(train.batch(rows, device))
    del coming
    scored = batches_for(encoder.eval(), train.tokens, size)
    for rows in scored[:1] + scored[-2:]:  # the longest rows, and the most
        outputs_of(encoder, trainer.objective.head, train.tokens.take(rows), size)
    return torch.cuda.max_memory_allocated()


def _kept_for_backward(trainer: Trainer, batch: Batch) -> int:
    """Count the bytes of the activations that a batch keeps for its backward pass."""
    sizes: dict[int, int] = {}

    def keep(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        sizes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        trainer.objective.terms(trainer.encoder, batch)
    weights = {tensor.untyped_storage().data_ptr() for tensor in trainer.encoder.parameters()}
    return sum(size for address, size in sizes.items() if address not in weights)


def _largest_batch(lengths: NDArray, size: int, epochs: int = 1) -> NDArray:
    """Find the rows of the batch that takes the most memory in so many shuffled epochs."""
    rng, starts = np.random.default_rng(0), np.arange(0, len(lengths), size)
    largest = []
    for order in (rng.permutation(len(lengths)) for _ in range(epochs)):
        tokens, longest = (each.reduceat(lengths[order], starts) for each in (np.add, np.maximum))
        sizes = tokens + _PADDED_BESIDE_REAL * longest * np.diff(starts, append=len(lengths))
        largest.append((sizes.max(), order[starts[sizes.argmax()] :][:size]))
    return max(largest, key=lambda each: each[0])[1]


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    started = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - started
