"""The backbones that the preset `practical` chooses from, each with the settings that suit it."""

import math
from functools import cache
from pathlib import Path

import yaml

from infotune.config import Frozen

# A model outside the ladder gets a rate that falls with the square root of its size.
_RATE_AT_TEN_MILLION = 1e-4
_HIGHEST_RATE = 2e-3
_RATE_FACTORS = (0.25, 0.5, 1, 2, 4)
# Adamax divides by the largest recent gradient and not by a typical one, so its steps are smaller.
_OPTIMIZER_SCALES = {"adamw": 1, "adamax": 5}


class LadderEntry(Frozen):
    model: str
    pooling: str = "mean"
    optimizer: str = "adamw"
    learning_rates: list[float]
    epochs: int = 4
    cost: float = 1

    def rates_with(self, optimizer: str) -> list[float]:
        own = _OPTIMIZER_SCALES[self.optimizer]
        scale = _OPTIMIZER_SCALES.get(optimizer, own) / own
        return [float(f"{scale * rate:.3g}") for rate in self.learning_rates]


class Ladder(Frozen):
    english: list[LadderEntry]  # the strongest first
    pairs: list[LadderEntry]
    multilingual: list[LadderEntry]

    @property
    def entries(self) -> list[LadderEntry]:
        return [*self.english, *self.pairs, *self.multilingual]


@cache
def load_ladder() -> Ladder:
    return Ladder(**yaml.safe_load(Path(__file__).with_name("ladder.yaml").read_text("utf-8")))


def listed_entry(model: str) -> LadderEntry | None:
    return next((entry for entry in load_ladder().entries if entry.model == model), None)


def entry_for(model: str, parameters: int) -> LadderEntry:
    """Return a model's own entry, or else make one from its `parameters` outside the embeddings."""
    rate = min(_HIGHEST_RATE, _RATE_AT_TEN_MILLION * math.sqrt(1e7 / max(parameters, 1)))
    rates = [float(f"{rate:.1g}") * factor for factor in _RATE_FACTORS]
    return listed_entry(model) or LadderEntry(model=model, learning_rates=rates)
