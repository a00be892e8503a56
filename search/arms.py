"""Turn a request into arms: each objective's fixed settings, grid, first point and rungs."""

import math
from collections.abc import Callable

from infotune.config import Kind, Point, Settings, Value, show
from infotune.errors import UsageError, unknown
from infotune.search.request import Request
from infotune.search.scheduler import rungs_for
from infotune.spaces.grids import Grid, load_grid
from infotune.spaces.presets import Preset
from infotune.spaces.published import PAPERS_BACKBONES, published_settings
from infotune.study.plan import Arm
from infotune.trainables.objectives import objective_type, resolve_objective

# The papers search the first, and have both recipes behind them.
_OUTSIDE_PROTOCOL = ("weight_decay", "recipe")

Notify = Callable[[str], None]


def plan_arms(
    request: Request, preset: Preset, model: str, kinds: dict[str, Kind], notify: Notify
) -> list[Arm]:
    """One arm for each task in `kinds` and each objective."""
    objectives = list(dict.fromkeys(map(resolve_objective, request.objectives)))
    # A setting need only belong to one of the objectives, and applies to those that have it.
    known = dict.fromkeys(
        name
        for objective in objectives
        for kind in kinds.values()
        for name in objective_type(objective, kind).settings_type.model_fields
    )
    for name, values in request.overrides.items():
        if name not in known:
            raise unknown("setting", name, known, owner=" or ".join(objectives))
        if len(values) > 1 and not request.search:
            raise UsageError(
                f"--set {name} has {len(values)} values, but `infotune train` does not search. "
                "Give one value, or use `infotune search`."
            )
    return [
        _plan_arm(request, preset, model, task, kind, objective, notify)
        for task, kind in kinds.items()
        for objective in objectives
    ]


def _plan_arm(
    request: Request,
    preset: Preset,
    model: str,
    task: str,
    kind: Kind,
    objective: str,
    notify: Notify,
) -> Arm:
    schema = objective_type(objective, kind).settings_type
    defaults = schema.parse(preset.settings, objective)
    base: Point = defaults.model_dump()
    published = None
    if request.search or request.published:
        published = _published(request, task, objective, model, defaults, notify)

    wanted: Grid = {}
    if request.search:
        wanted = load_grid(request.space, objective, kind, defaults.learning_rate)
    elif published:
        base = published
    wanted |= {name: values for name, values in request.overrides.items() if name in base}
    choices = {name: [value] for name, value in base.items()}
    choices |= {name: _checked(schema, objective, name, values) for name, values in wanted.items()}
    # The objective's own settings first, as they are the ones that a reader looks for.
    choices = dict(sorted(choices.items(), key=lambda item: item[0] in Settings.model_fields))
    grid = {name: values for name, values in choices.items() if len(values) > 1}

    first = None
    if grid and published:
        first = {name: published[name] for name in grid}
        if any(value not in grid[name] for name, value in first.items()):
            first = None
    points = math.prod(map(len, grid.values()))
    longest, slowest = max(map(int, choices["epochs"])), max(map(float, choices["warmup"]))
    return Arm(
        task=task,
        objective=objective,
        fixed={name: values[0] for name, values in choices.items() if name not in grid},
        grid=grid,
        first=first,
        trials=min(request.trials or preset.trials, points) if request.search else 0,
        rungs=rungs_for(longest, slowest, preset.grace) if request.search else [],
        departures=_departures(request, model, preset, choices),
    )


def _published(
    request: Request, task: str, objective: str, model: str, defaults: Settings, notify: Notify
) -> Point | None:
    """All settings, with the published values in place of the defaults."""
    found = published_settings(task, objective, model)
    if found is None:
        if request.published and objective != "ce":
            raise UsageError(
                f"the papers give no settings for {objective} on {task}. "
                "Leave out --published, or choose settings with --set."
            )
        return None
    if found.borrowed_from:
        notify(f"{objective} borrows the settings published for {found.borrowed_from}.")
    values = defaults.model_dump()
    values |= {name: value for name, value in found.settings.items() if name in values}
    return defaults.parse(values, objective).model_dump()


def _checked(schema: type[Settings], objective: str, name: str, values: list[Value]) -> list[Value]:
    """The values with their proper type, in rising order, each once."""
    if not values:
        raise UsageError(f"the setting '{name}' has no values. Give it at least one.")
    return sorted({getattr(schema.parse({name: value}, objective), name) for value in values})


def _departures(request: Request, model: str, preset: Preset, choices: Grid) -> list[str]:
    departures = [] if model in PAPERS_BACKBONES else ["another backbone"]
    if request.metric:
        departures.append("a chosen metric")
    if preset.rows:
        departures.append(f"at most {preset.rows} rows of each split")
    for name, value in Settings().model_dump().items():
        if name not in _OUTSIDE_PROTOCOL and choices[name] != [value]:
            departures.append(f"{name}={','.join(map(show, choices[name]))}")
    return departures
