"""Turn a request into arms, each with its objective's fixed settings, grid and first point."""

from dataclasses import dataclass
from difflib import get_close_matches

from infotune.config import (
    Code,
    Grid,
    Kind,
    Point,
    Range,
    Reading,
    Settings,
    Value,
    in_order,
    show_choices,
)
from infotune.errors import UsageError, unknown
from infotune.messages import user_log
from infotune.request.training import StudyRequest
from infotune.search.plan.trials import with_budget
from infotune.spaces.grids import load_grid, section_names, wide_grid
from infotune.spaces.portfolio import portfolio_for
from infotune.spaces.presets import PRACTICAL, Preset
from infotune.spaces.published import PAPERS_BACKBONES, published_settings
from infotune.study.plan import Arm
from infotune.trainables.objectives import OBJECTIVES
from infotune.trainables.objectives.base import Objective
from infotune.trainables.objectives.custom import find_objective, type_of


@dataclass(frozen=True)
class _ArmSpec:
    task: str
    kind: Kind
    name: str
    code: Code | None
    is_baseline: bool = False

    @property
    def objective(self) -> type[Objective]:
        return type_of(self.name, self.code, self.kind)


def plan_arms(request: StudyRequest, preset: Preset, kinds: dict[str, Kind]) -> list[Arm]:
    """Plan one arm for each task in `kinds` and each objective."""
    objectives: dict[str, Code | None] = {}
    for name, code in map(find_objective, request.objective):
        if objectives.setdefault(name, code) != code:
            raise UsageError(f"two objectives would be named '{name}'. Rename one of the classes.")
    added = {"ce": None} if "ce" in preset.baselines and "ce" not in objectives else {}
    specs = [
        _ArmSpec(task, kind, name, code, is_baseline=name in added)
        for task, kind in kinds.items()
        for name, code in (objectives | added).items()
    ]
    for spec in specs:
        _check_fits(spec, spec.task)
    # A setting need only belong to one of the objectives, and applies to those that have it.
    known = dict.fromkeys(name for e in specs for name in e.objective.settings_type.model_fields)
    for name, values in request.settings.items():
        if name not in known:
            raise unknown("setting", name, known, owner=" or ".join(objectives))
        if len(values) > 1 and not request.search:
            raise UsageError(
                f"--set {name} has {len(values)} values, but `infotune train` does not search. "
                "Give one value, or use `infotune search`."
            )
    arms = [_plan_arm(request, preset, spec) for spec in specs]
    if request.search:
        _check_sections(request.space, list(objectives))
    return arms


def searched_grid(objective: str, kind: Kind, space: str, preset: Preset) -> Grid:
    """Return an objective's checked grid in `space`, with the settings that have one value."""
    spec = _ArmSpec("", kind, *find_objective(objective))
    _check_fits(spec, "this task")
    schema = spec.objective.settings_type
    grid = _space_grid(space, spec, _defaults(preset, spec))
    _check_sections(space, [spec.name])
    return {name: _checked(schema, spec.name, name, values) for name, values in grid.items()}


def _defaults(preset: Preset, spec: _ArmSpec) -> Settings:
    schema, values = (
        spec.objective.settings_type,
        preset.settings_for(spec.task, spec.kind, spec.name),
    )
    known = {name: value for name, value in values.items() if name in schema.model_fields}
    return schema.parse(known, spec.name)


def _space_grid(space: str, spec: _ArmSpec, defaults: Settings) -> Grid:
    # A user's space file need not have a section for a baseline.
    declared = spec.objective.grid if spec.code or spec.is_baseline else None
    return load_grid(space, spec.name, spec.kind, defaults.learning_rate, declared)


def _check_fits(spec: _ArmSpec, task: str) -> None:
    if spec.kind != "classification" and spec.objective.needs_classes:
        rows = "targets are numbers" if spec.kind == "regression" else "rows have several labels"
        raise UsageError(
            f"{spec.name} does not fit {task}, whose {rows}: "
            f"{spec.objective.needs_classes}. Leave out the objective or the task."
        )


def _check_sections(space: str, objectives: list[str]) -> None:
    """Refuse a misspelt section of a space file, whose grid would otherwise be ignored."""
    sections = section_names(space)
    missing = [name for name in objectives if name not in sections]
    for section in sections:
        stray = section not in OBJECTIVES and section not in objectives
        if stray and (close := get_close_matches(section.lower(), missing, n=1)):
            raise UsageError(f"{space} has a section '{section}'. Did you mean '{close[0]}'?")


def _plan_arm(request: StudyRequest, preset: Preset, spec: _ArmSpec) -> Arm:
    schema = spec.objective.settings_type
    defaults = _defaults(preset, spec)
    base: Point = defaults.model_dump()
    published = None
    # The papers' best settings are for training every layer, so `practical` starts from its own.
    if request.published or (request.search and preset.name != PRACTICAL and not preset.previous):
        published = _published(request, spec, preset.model, defaults)

    wanted: Grid = {}
    if request.search:
        wanted = _space_grid(request.space, spec, defaults)
        if request.space in ("paper", "wide") and request.sampler != "grid":
            declared = spec.objective.grid if spec.code else {}
            wanted |= {n: v for n, v in preset.shared_grid.items() if n not in declared}
            wanted |= {} if spec.code else preset.objective_grids.get(spec.name, {})
            if request.space == "wide":
                wanted |= wide_grid(defaults.learning_rate)
    elif published:
        base = published
    wanted |= {name: values for name, values in request.settings.items() if name in base}
    choices: Grid = {name: [value] for name, value in base.items()}
    choices |= {name: _checked(schema, spec.name, name, values) for name, values in wanted.items()}
    # The objective's own settings first, as they are the ones that a reader looks for.
    choices = dict(sorted(choices.items(), key=lambda item: item[0] in Settings.model_fields))
    fixed = {n: v[0] for n, v in choices.items() if not isinstance(v, Range) and len(v) == 1}
    grid = {name: values for name, values in choices.items() if name not in fixed}

    # Where nothing is published the defaults go first, or only the rivals would have a head start.
    first: Point | None = {name: (published or base)[name] for name in grid}
    if not first or any(value not in grid[name] for name, value in first.items()):
        first = None
    portfolio = []
    if preset.name == PRACTICAL and request.sampler in ("tpe", "gp"):
        portfolio = portfolio_for("ce" if spec.code else spec.name, grid, base)
    arm = Arm(
        task=spec.task,
        objective=spec.name,
        code=spec.code,
        fixed=fixed,
        grid=grid,
        first=first,
        portfolio=[each for each in portfolio if not each.items() <= (first or {}).items()],
        first_is_published=bool(first and published),
        trials=0,
        rungs=[],
        departures=[],
        is_baseline=spec.is_baseline,
    )
    arm = arm.model_copy(update={"departures": _departures(request, preset, arm)})
    return with_budget(arm, request, preset) if request.search else arm


def _published(
    request: StudyRequest, spec: _ArmSpec, model: str, defaults: Settings
) -> Point | None:
    """Return all settings, with the published values in place of the defaults."""
    found = published_settings(spec.task, spec.name, model)
    if found is None:
        if request.published and spec.name != "ce":
            raise UsageError(
                f"the papers give no settings for {spec.name} on {spec.task}. "
                "Leave out --published, or choose settings with --set."
            )
        return None
    if found.borrowed_from:
        user_log.info(f"{spec.name} borrows the settings published for {found.borrowed_from}.")
    values = defaults.model_dump()
    values |= {name: value for name, value in found.settings.items() if name in values}
    return defaults.parse(values, spec.name).model_dump()


def _checked(
    schema: type[Settings], objective: str, name: str, values: list[Value] | Range
) -> list[Value] | Range:
    """Check a setting's values, and return them typed, sorted and without repeats."""

    def typed(value: Value) -> Value:
        parsed: Value = getattr(schema.parse({name: value}, objective), name)
        return parsed

    if isinstance(values, Range):
        low, high = typed(values.low), typed(values.high)
        # Tokens and states are computed ahead for each value of these.
        if isinstance(low, bool | str) or name in (*Reading._fields, "layers", "trained_layers"):
            raise UsageError(f"the setting '{name}' cannot take a range. Give it a list.")
        return values.model_copy(update={"low": low, "high": high})
    if not values:
        raise UsageError(f"the setting '{name}' has no values. Give it at least one.")
    return in_order(set(map(typed, values)))


def _departures(request: StudyRequest, preset: Preset, arm: Arm) -> list[str]:
    departures = [] if preset.model in PAPERS_BACKBONES else ["another backbone"]
    if request.metric:
        departures.append("a chosen metric")
    if request.context:
        departures.append("context")
    if preset.rows:
        departures.append(f"at most {preset.rows} rows of each split")
    changed = arm.changed_settings.items()
    return departures + [f"{name}={show_choices(values)}" for name, values in changed]
