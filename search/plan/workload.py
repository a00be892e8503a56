"""Work out from arithmetic what a study would cost on a backbone that has not been loaded."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from infotune.config import Point
from infotune.spaces.candidates import Entry

# A training step takes three forward passes' arithmetic. With the optimiser's share, a row's first
# token in the top layer costs as much as this many tokens in a whole one.
_STEP, _FIRST_TOKEN = 3, 2
_SECONDS_PER_ROW_AND_LAYER = 2e-5  # for launching its operations, on any device


@dataclass(frozen=True)
class Option:
    """A backbone, how many of its layers are kept, and how many of those are trained."""

    entry: Entry
    layers: int
    trained: int
    is_packed: bool = True  # or else the frozen layers are computed at each step
    reads_first: bool = True  # or else the top layer is computed for every token

    @property
    def settings(self) -> Point:
        trained = "all" if self.trained == self.layers else self.trained
        return {"layers": self.layers, "trained_layers": trained}

    @property
    def cached(self) -> int:
        return (self.layers - self.trained) * self.is_packed


@dataclass(frozen=True)
class Workload:
    """Its times are those of one worker. The rows are those of all tasks together."""

    rows: Mapping[str, float]  # by split
    tokens_per_row: float
    seconds_per_unit: float  # of one token in one layer, over the square of the width

    def states(self, option: Option) -> float:
        return sum(self.rows.values()) * self.tokens_per_row * option.cached * self._layer(option)

    def epoch(self, option: Option) -> float:
        """The time of an epoch of `ce`."""
        shortcut = option.is_packed and option.reads_first
        trained = (option.trained - shortcut) * self.tokens_per_row + shortcut * _FIRST_TOKEN
        frozen = (option.layers - option.trained - option.cached) * self.tokens_per_row
        units = self.rows["train"] * (_STEP * trained + frozen)
        units += self.rows["validation"] * (trained + frozen)
        launches = self.rows["train"] * option.trained * _SECONDS_PER_ROW_AND_LAYER
        return units * self._layer(option) + launches

    def _layer(self, option: Option) -> float:
        return self.seconds_per_unit * math.pow(option.entry.width, 2)
