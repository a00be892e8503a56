"""The values that a search may give each setting."""

from pathlib import Path
from typing import Any, get_args

import yaml

from infotune.config import Kind, Value
from infotune.errors import UsageError, first_line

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
    try:
        space = yaml.load(file.read_bytes(), _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{file}, line {line}: {error.problem}. Mend the YAML.") from error
    except (yaml.YAMLError, OSError) as error:
        raise UsageError(f"cannot read {file}: {first_line(error)}. Save it as UTF-8.") from error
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


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps only the last of two equal keys, which would drop values in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in names[:place]:
                problem = f"'{key.value}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)
