"""The seconds and bytes of a piece of work, from a device's speed. Timed epochs replace these."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from infotune.cards import Card
from infotune.config import Point
from infotune.spaces.candidates import Entry
from infotune.study.plan import Plan, TaskRecord

MOST_TOKENS = 8192  # of a row
# These are fitted to steps on an H100, as `benchmarks/gpu.py` times them.
_SHARE_OF_PEAK = 0.6  # of the data sheet's arithmetic that the products reach
_BYTES_PER_WEIGHT = 0.4  # that a token moves through the rest of a layer, over the width squared
_LAUNCH_SECONDS = 2.3e-3
_FOR_TAKING_TURNS = 1.3  # on a shared GPU, over the time of the kernels alone
# In tokens that pass through a layer: the update of its weights, on a CPU and on a GPU.
_UPDATE = {False: 80, True: 1800}
_FIRST_TOKEN_SHARE = 0.015  # of a token's cost in the top layer, where only the first is wanted
_LAYERS_BESIDES = 2  # that the embeddings, the head and the optimiser take the host as long as
_SECONDS_FOR_METRICS = 0.05
_TFIDF_PER_CELL = 2e-6  # seconds, for each token and class
_FITS_PER_OUTPUT, _MOST_OUTPUTS_FITTED = 5e-6, 500_000  # seconds, for each row and class
_BYTES_OF_A_NUMBER = {"train": 2, "validation": 2, "test": 4}

Tokens = Mapping[str, float]  # counted by split
Layers = tuple[int, int, Tokens]  # their width, their number, and what passes through them


class Speed(NamedTuple):
    """One worker's seconds for a token in a layer, over the square of the layer's width."""

    exact: float  # in float32
    lowered: float  # in 16 bits, or the same where the device keeps to float32
    launch: float  # seconds for a layer's forward and backward pass, however few the tokens
    on_gpu: bool

    @property
    def precision(self) -> str:
        """Give the setting for the quicker way. `auto` is 16 bits on a GPU, and 32 on a CPU."""
        if self.lowered == self.exact:
            return "float32" if self.on_gpu else "auto"
        return "auto" if self.on_gpu else "bfloat16"

    @classmethod
    def of(cls, card: Card) -> Self:
        exact, lowered = (
            24 / (_SHARE_OF_PEAK * flops) + _BYTES_PER_WEIGHT / card.bandwidth
            for flops in (card.float32_flops, card.flops)
        )
        return cls(exact, lowered, _LAUNCH_SECONDS, True)


@dataclass(frozen=True)
class Option:
    """A backbone, the layers that are kept and trained, and how much of the data it reads."""

    entry: Entry
    layers: int
    trained: int
    is_packed: bool = True  # or else the frozen layers are computed at each step
    reads_first: bool = True  # or else the top layer is computed for every token
    most_tokens: int = MOST_TOKENS
    most_rows: int | None = None  # of each task's training rows

    @property
    def settings(self) -> Point:
        trained = "all" if self.trained == self.layers else self.trained
        return {"layers": self.layers, "trained_layers": trained}

    @property
    def cached(self) -> int:
        return (self.layers - self.trained) * self.is_packed


class Step(NamedTuple):
    rows: int
    views: float = 1  # of each row in a pass
    passes: float = 1


def layers_seconds(speed: Speed, width: int, layers: int, tokens: Tokens) -> float:
    """Price the way of all tokens through frozen layers. Test rows keep float32."""
    rates = {split: speed.exact if split == "test" else speed.lowered for split in tokens}
    return layers * width**2 * sum(rates[split] * count for split, count in tokens.items())


def state_bytes(width: int, tokens: Tokens) -> float:
    return width * sum(_BYTES_OF_A_NUMBER[split] * count for split, count in tokens.items())


def baseline_seconds(plan: Plan, task: str, speed: Speed, above: Layers, most: float) -> float:
    """`frozen` passes the layers `above` the states. TF-IDF stops learning after `most` seconds."""
    record, (width, count, tokens) = plan.tasks[task], above
    whole = tokens["train"] * record.rows["train"] / record.network_rows
    read = {**tokens, "train": min(tokens["train"], plan.frozen_tokens)}
    seconds = {
        "tfidf": min(most, _TFIDF_PER_CELL * record.folds * whole * (len(record.target.names) + 4)),
        "frozen": layers_seconds(speed, width, count, read) / plan.resources.devices,
    }
    return sum(seconds.get(name, 0) for name in plan.baselines)


def choosing_seconds(task: TaskRecord) -> float:
    """Price finding the suspect labels and, without a test split, cross-fitting the ensemble."""
    outputs = min(_MOST_OUTPUTS_FITTED, task.training_rows * len(task.target.names))
    return _FITS_PER_OUTPUT * outputs if task.has_test else 1.5 + 9 * _FITS_PER_OUTPUT * outputs


def epoch_seconds(
    speed: Speed, option: Option, step: Step, rows: Mapping[str, float], length: float
) -> tuple[float, float]:
    """Price an epoch on rows of this mean length. Also give the share in which the device works."""
    shortcut = option.is_packed and option.reads_first
    trained = (option.trained - shortcut) * length + shortcut * (1 + _FIRST_TOKEN_SHARE * length)
    frozen = option.layers - option.trained - option.cached
    rate = speed.lowered if speed.on_gpu or option.trained > 1 else speed.exact
    steps, unit = math.ceil(rows["train"] / step.rows), option.entry.width**2
    # A backward pass takes twice the arithmetic of a forward one.
    tokens = rows["train"] * step.views * step.passes * (3 * trained + frozen * length)
    updates = (speed.lowered if speed.on_gpu else speed.exact) * _UPDATE[speed.on_gpu]
    busy = unit * (rate * tokens + updates * steps * option.trained)
    host = steps * step.passes * (option.trained + frozen / 3 + _LAYERS_BESIDES) * speed.launch
    scoring = unit * speed.exact * rows["validation"] * (trained + frozen * length)
    training = max(busy, host) if speed.on_gpu else busy + host
    seconds = training + scoring + _SECONDS_FOR_METRICS
    return seconds, (busy + scoring) / seconds


def when_shared(seconds: float, busy_share: float, runs: int) -> float:
    """Runs that share a GPU fill each other's waits for the host, and beyond that they queue."""
    return seconds * max(1, _FOR_TAKING_TURNS * runs * busy_share) if runs > 1 else seconds
