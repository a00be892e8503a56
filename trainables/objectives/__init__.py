"""The objectives by name."""

from infotune.config import Kind
from infotune.errors import unknown
from infotune.trainables.objectives.base import Objective, TaskOnly
from infotune.trainables.objectives.coding import Pc, Spc
from infotune.trainables.objectives.flow import Cifm, Ifm

OBJECTIVES: dict[str, type[Objective]] = {
    "ce": TaskOnly,
    "ifm": Ifm,
    "cifm": Cifm,
    "pc": Pc,
    "spc": Spc,
}
_ALIASES = {"mse": "ce"}
# Numeric targets have no class distribution whose entropy SPC could raise.
_FOR_REGRESSION = {"spc": "pc"}


def resolve_objective(name: str) -> str:
    resolved = _ALIASES.get(name.lower(), name.lower())
    if resolved not in OBJECTIVES:
        raise unknown("objective", name, OBJECTIVES)
    return resolved


def objective_type(name: str, kind: Kind) -> type[Objective]:
    return OBJECTIVES[_FOR_REGRESSION.get(name, name) if kind == "regression" else name]
