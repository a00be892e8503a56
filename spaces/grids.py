"""The values that a search may give each setting."""

from pathlib import Path
from typing import get_args

from infotune.config import Kind, Value, read_yaml
from infotune.errors import UsageError

Grid = dict[str, list[Value]]

PAPER_SPACE = Path(__file__).with_name("paper.yaml")
_WIDE_RATE_FACTORS = (0.2, 0.5, 1, 2, 4)
_WIDE_DROPOUTS: list[Value] = [0.0, 0.1, 0.2]


def load_grid(space: str, objective: str, kind: Kind, learning_rate: float) -> Grid:
    """The objective's grid in the space `paper`, `wide` or a file. The values are not checked."""
    if space not in ("paper", "wide"):
        return _read(Path(space), objective, kind)
    grid = _read(PAPER_SPACE, objective, kind)
    if space == "wide":
        # Through text, so that 0.2 times 5e-5 is 1e-5 and not 1.0000000000000001e-5.
        grid["learning_rate"] = [float(f"{k * learning_rate:.6g}") for k in _WIDE_RATE_FACTORS]
        grid["dropout"] = _WIDE_DROPOUTS
    return grid


def _read(file: Path, objective: str, kind: Kind) -> Grid:
    if not file.is_file():
        raise UsageError(f"unknown space '{file}'. Choose from: paper, wide, or a YAML file.")
    space = read_yaml(file)
    section = space.get(objective) if isinstance(space, dict) else None
    if not isinstance(section, dict) or not isinstance(section.get(kind, {}), dict):
        raise UsageError(
            f"{file} has no grid for {objective}. "
            f"Add one, such as `{objective}: {{weight_decay: [0, 0.01]}}`."
        )
    grid = {}
    for name, values in (section | section.get(kind, {})).items():
        if name not in get_args(Kind):
            grid[str(name)] = values if isinstance(values, list) else [values]
    return grid
