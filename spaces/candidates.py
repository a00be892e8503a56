"""The backbones that the preset `practical` chooses from, and the learning rates that suit one."""

from functools import cache
from pathlib import Path

import yaml

from infotune.config import Frozen

# The rate for the top layer at width 384. It falls with the width and with the trained layers.
_RATE, _HIGHEST_RATE = 5e-4, 2e-3
_RATE_FACTORS = (0.5, 1, 2, 4)
# Adamax divides by the largest recent gradient and not by a typical one, so its steps are smaller.
_OPTIMIZER_SCALES = {"adamax": 5}
_SHARES_OF_DEPTH = (1 / 2, 2 / 3, 5 / 6, 1)
FEWEST_LAYERS = 3


class Entry(Frozen):
    model: str
    prefix: str = ""
    width: int
    depths: tuple[int, ...]
    is_multilingual: bool = False


class Candidates(Frozen):
    english: list[Entry]
    pairs: list[Entry]
    multilingual: list[Entry]


@cache
def load_candidates() -> Candidates:
    return Candidates(**yaml.safe_load(Path(__file__).with_name("candidates.yaml").read_bytes()))


def entry_for(model: str, width: int, depth: int) -> Entry:
    """Return a model's own entry, or else make one."""
    listed = (entry for _, entries in load_candidates() for entry in entries)
    depths = {max(round(share * depth), min(depth, FEWEST_LAYERS)) for share in _SHARES_OF_DEPTH}
    made = Entry(model=model, width=width, depths=tuple(sorted(depths)))
    return next((entry for entry in listed if entry.model == model), made)


def rates_for(width: int, trained_layers: int, optimizer: str = "adam") -> list[float]:
    """List the learning rates to search. The second is the default."""
    rate = min(_HIGHEST_RATE, _RATE * (384 / width) ** 1.3) / trained_layers**0.7
    usual = float(f"{rate * _OPTIMIZER_SCALES.get(optimizer, 1):.1g}")
    return [float(f"{usual * factor:.3g}") for factor in _RATE_FACTORS]
