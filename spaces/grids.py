"""The values that a search may give each setting."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from infotune.config import Grid, Kind, Range, Value, read_yaml
from infotune.errors import UsageError

PAPER_SPACE = Path(__file__).with_name("paper.yaml")
_SHARED = "all"  # the section that every objective gets
_WIDE_RATE_FACTORS = (0.2, 0.5, 1, 2, 4)
_WIDE_DROPOUTS: list[Value] = [0.0, 0.1, 0.2]


def load_grid(
    space: str,
    objective: str,
    kind: Kind,
    learning_rate: float,
    declared: Mapping[str, Any] | None = None,
) -> Grid:
    """Read an objective's grid from the space `paper`, `wide` or a file, without checking it.

    `declared` is the grid in a user's objective, which stands in for a missing section.
    """
    file = PAPER_SPACE if space in ("paper", "wide") else Path(space).expanduser()
    if not file.is_file():
        raise UsageError(f"unknown space '{file}'. Choose from: paper, wide, or a YAML file.")
    content = read_yaml(file)
    sections = content if isinstance(content, dict) else {}
    own = sections.get(objective, {} if declared is None else declared)
    parts = [sections.get(_SHARED, {}), own]
    named = declared is not None or sections.keys() & {_SHARED, objective}
    if not named or not all(_is_section(part, kind) for part in parts):
        raise UsageError(
            f"{file} has no grid for {objective}. "
            f"Add one, such as `{objective}: {{weight_decay: [0, 0.01]}}`."
        )
    grid: Grid = {}
    for part in parts:
        for name, values in {**part, **part.get(kind, {})}.items():
            if name not in get_args(Kind):
                grid[str(name)] = _choices(str(name), values)
    return grid | wide_grid(learning_rate) if space == "wide" else grid


def wide_grid(learning_rate: float) -> Grid:
    """Return what the space `wide` adds to the papers' grids."""
    # Through text, so that 0.2 times 5e-5 is 1e-5 and not 1.0000000000000001e-5.
    rates: list[Value] = [float(f"{k * learning_rate:.6g}") for k in _WIDE_RATE_FACTORS]
    return {"learning_rate": rates, "dropout": _WIDE_DROPOUTS}


def section_names(space: str) -> list[str]:
    """List the objectives that a space file has a section for."""
    content = {} if space in ("paper", "wide") else read_yaml(Path(space).expanduser())
    return [str(name) for name in content if name != _SHARED]


def _is_section(part: Any, kind: Kind) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get(kind, {}), Mapping)


def _choices(name: str, values: Any) -> list[Value] | Range:
    if not isinstance(values, Mapping):
        return list(values) if isinstance(values, list | tuple | range) else [values]
    try:
        return Range.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[-1]
        problem = ": ".join(
            [*map(str, fault["loc"][:1]), fault["msg"].removeprefix("Value error, ")]
        )
        raise UsageError(
            f"the range of '{name}' is not valid ({problem}). "
            "Write it as {low: 0.001, high: 1}, with `log: true` for a log scale."
        ) from None
