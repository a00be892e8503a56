"""The validation score against each setting, with the others held as the study chose them."""

from collections.abc import Iterator, Sequence
from urllib.parse import quote

import numpy as np

from infotune.analyses.variants import Case, Retraining, Unfit
from infotune.config import Grid, Range, Value, in_order, show
from infotune.errors import UsageError
from infotune.spaces.grids import load_grid
from infotune.trainables.objectives.custom import type_of

_POINTS_IN_A_RANGE = 5


def variants(case: Case) -> Iterator[Retraining | Unfit]:
    arm, kind = case.arm, case.dataset.target.kind
    objective = type_of(arm.objective, arm.code, kind)
    declared = objective.grid if arm.code else None
    papers = load_grid("paper", arm.objective, kind, 0, declared)
    known: Grid = papers | arm.grid
    for name in case.vary or arm.grid or papers:
        if name not in case.settings:
            yield Unfit(f"{arm.objective} has no setting '{name}' on {arm.task}.")
            continue
        if not (choices := case.vary.get(name) or known.get(name)):
            raise UsageError(f"'{name}' has no grid. Give its values, as in --vary {name}=V,V.")
        parsed = (
            objective.settings_type.parse(case.settings | {name: value}, arm.objective)
            for value in _values(choices)
        )
        others = {getattr(settings, name) for settings in parsed} - {case.settings[name]}
        if not others:
            yield Unfit(f"{arm.key} chose that very {name}. Give --vary other values.")
        for value in in_order(others):
            label = f"{name}={quote(show(value), safe='')}"
            yield Retraining(label, name, value, changes={name: value}, tested=False)


def _values(choices: Sequence[Value] | Range) -> Sequence[Value]:
    if not isinstance(choices, Range):
        return choices
    spaced = np.geomspace if choices.log else np.linspace
    points = spaced(choices.low, choices.high, _POINTS_IN_A_RANGE).tolist()
    return [round(point) if choices.whole else float(f"{point:.3g}") for point in points]
