"""Bring what an earlier release stored up to today's format. No other code knows an old one.

It happens in memory, as a file is read, so it also works on a folder that cannot be written.
Each kind of file has numbered steps: step N turns format N into format N + 1.
"""

import ast
import json
import re
import shlex
import statistics
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from infotune.config import Settings
from infotune.logins import public_form
from infotune.request.training import StudyRequest
from infotune.request.values import by_name, split
from infotune.study.damage import is_whole
from infotune.study.model_to_use import MemberWeight, ModelToUse
from infotune.study.plan import FORMAT, Manifest, Plan
from infotune.study.runs import Run, best_on_validation

MODEL_FORMAT = 5
_QUOTE = re.compile(r", so that (it|line \d+) has .*", re.DOTALL)
Json = dict[str, Any]
Steps = Mapping[int, Callable[[Json], None]]  # a format that changed nothing has none

# A user's objective may be older than these settings, and have used their names for its own.
_NEW_IN_3 = {
    *("optimizer", "schedule", "pooling", "head_start", "keep_tail"),
    *("class_weight", "prior_correction", "tuned_threshold", "backbone_dropout", "precision"),
}
_NEW_IN_4 = {"layers", "trained_layers", "native_head", "head_rate", "windows"}
# Such code gets this ending. infotune then sees `own_NAME`, and the objective still sees `NAME`.
_RENAMING = """

def _with_renamed_settings(base, names):
    import infotune
    import pydantic

    old, shared = base.settings_type, infotune.Settings.model_fields
    outside = {{n: f"own_{{n}}" if n in names else n for n in old.model_fields}}
    fields = {{outside[n]: (field.annotation, field) for n, field in old.model_fields.items()}}
    own = {{name: field for name, field in fields.items() if name not in shared}}

    class Renamed(base):
        settings_type = pydantic.create_model(old.__name__, __base__=infotune.Settings, **own)
        grid = {{outside.get(n, n): values for n, values in base.grid.items()}}

        def __init__(self, settings, width, target):
            values = {{n: getattr(settings, name) for n, name in outside.items()}}
            super().__init__(old.model_construct(**values), width, target)

    return Renamed


{name} = _with_renamed_settings({name}, {names})
"""


def migrated_manifest(content: Json) -> Json:
    # Format 3 left the first two steps undone, and noted the format in which the study began.
    begun_in = content.pop("first_format", None) or content["format"]
    steps = {1: _manifest_1, 2: _manifest_2, 3: _manifest_3, 4: _manifest_4}
    return _stepped(content, steps, begun_in, FORMAT)


def migrated_run(content: Json, kind: type[Run], plan: Plan) -> Json:
    steps = {3: partial(_run_3, kind, plan)}
    return _stepped(content, steps, content.get("format", 1), FORMAT)


def migrated_model(content: Json) -> Json:
    """Migrate a model's `infotune.json`."""
    return _stepped(content, {3: _model_3, 4: _model_4}, content["format"], MODEL_FORMAT)


def unrecorded_model_to_use(
    study: Path, manifest: Manifest, task: str, runs: Mapping[str, Run]
) -> ModelToUse | None:
    """Work out the record that format 4 lacks: the exported seed of the best mean on validation."""
    plan, is_complete = manifest.plan, manifest.status == "completed"
    exported, means = dict[str, Run](), dict[str, float]()
    for arm in (arm for arm in plan.asked_arms if arm.task == task):
        keys = [f"{arm.key}/seed-{seed}" for seed in plan.seeds]
        if is_complete and not all(key in runs for key in keys):
            return None  # until its lost record has been made again
        seeds = [runs[key] for key in keys if key in runs and runs[key].status == "completed"]
        if is_whole(file := study / "models" / arm.key / "infotune.json"):
            seed = json.loads(file.read_bytes()).get("seed")
            found = next((run for run in seeds if run.seed == seed), None)
        else:  # a lost model must not leave its place to a weaker one
            found = best_on_validation(seeds) if is_complete else None
        if found:
            exported[arm.objective] = found
            means[arm.objective] = statistics.fmean(run.kept_epoch.score for run in seeds)
    if not exported:
        return None
    run = exported[max(means, key=lambda name: plan.tasks[task].target.merit(means[name]))]
    names = {"task", "objective", "seed", "test_score", "temperature", "calibration_error"}
    return ModelToUse(
        key=run.key,
        members=[MemberWeight(name=f"{run.objective}/{run.name}", weight=1)],
        validation_score=run.kept_epoch.score,
        exported={name: each.seed for name, each in exported.items()},
        **run.model_dump(include=names),
    )


def _stepped(content: Json, steps: Steps, first: int, latest: int) -> Json:
    for number in range(first, latest):
        if number in steps:
            steps[number](content)
    return content | {"format": latest}


def _manifest_1(content: Json) -> None:
    content["plan"]["baselines"] = []


def _manifest_2(content: Json) -> None:
    for each in [content, *content.get("resumes", [])]:  # they could hold a password
        each["command"] = shlex.join(map(public_form, shlex.split(each["command"])))
    for task in content["plan"]["tasks"].values():
        task["has_copy"] = bool(task.get("source"))


def _manifest_3(content: Json) -> None:
    plan = content["plan"]
    plan.pop("packs_all_families", None)
    for arm in plan["arms"]:
        _migrate_arm(arm, plan["tasks"][arm["task"]])
    content["request"] = _request_in(content["command"])


def _manifest_4(content: Json) -> None:
    content["models_to_use"] = None  # `unrecorded_model_to_use` stands in until the next export
    for task in content["plan"]["tasks"].values():
        # This note quoted a row, which must not reach MLflow. The study's log has it whole.
        task["notes"] = [_QUOTE.sub(".", note) for note in task.get("notes", [])]


def _run_3(kind: type[Run], plan: Plan, content: Json) -> None:
    content.pop("lent", None)
    if content["status"] == "failed" and not content.get("failure"):
        content["failure"] = "diverged" if content["reason"].startswith("diverged") else "error"
    [arm] = [a for a in plan.arms if a.key == f"{content['task']}/{content['objective']}"]
    own = [name for name in _NEW_IN_3 | _NEW_IN_4 if f"own_{name}" in {*arm.fixed, *arm.grid}]
    content["first_fingerprint"] = kind.model_validate(content).fingerprint
    content["settings"] = Settings().model_dump() | _point(content["settings"], own)


def _model_3(content: Json) -> None:
    listed, own = content.pop("own_settings", None), set()
    if content.get("own_objective"):
        own = {*_NEW_IN_4, *(_NEW_IN_3 if listed is None else listed)} & set(content["settings"])
    if code := content.get("head_code"):
        _rename_in(code, own)
    content["settings"] = _point(content["settings"], own)


def _model_4(content: Json) -> None:
    """A model becomes an ensemble of one network."""
    objective, name = content["objective"], f"{content['objective']}/seed-{content['seed']}"
    head = "ce" if content.pop("own_objective", False) else objective
    content["members"] = {name: {"kind": "network", "head": head, "settings": content["settings"]}}
    content["coefficients"] = {name: 1}


def _migrate_arm(arm: Json, task: Json) -> None:
    arm.pop("opening", None)
    if borrowed := arm.pop("borrowed", None):
        note = f"{arm['objective']} began its search at the best {' and '.join(borrowed)} of ce."
        task["notes"] = [*task.get("notes", []), note]
    own = set()
    if code := arm.get("code"):
        nodes = (node for node in ast.walk(ast.parse(code["source"])))
        declared = {ast.unparse(node.target) for node in nodes if isinstance(node, ast.AnnAssign)}
        own = (_NEW_IN_4 | (_NEW_IN_3 & declared)) & {*arm["fixed"], *arm["grid"]}
        _rename_in(code, own)
    grid = _renamed(arm["grid"], own)
    fixed = _point(arm["fixed"], own)
    if grid.pop("cpu_bf16", None):
        others = grid.get("precision") or [fixed.get("precision", "auto")]
        grid["precision"] = sorted({*others, "bfloat16"})
    defaults = Settings().model_dump()
    arm["fixed"] = {name: value for name, value in (defaults | fixed).items() if name not in grid}
    first = arm["first"] and defaults | _point(arm["first"], own)
    arm["grid"], arm["first"] = grid, first and {name: first[name] for name in grid}


def _point(settings: Json, own: Collection[str]) -> Json:
    settings = _renamed(settings, own)
    if settings.pop("cpu_bf16", False) and settings.get("precision", "auto") == "auto":
        settings["precision"] = "bfloat16"
    return settings


def _renamed(values: Json, own: Collection[str]) -> Json:
    return {f"own_{name}" if name in own else name: value for name, value in values.items()}


def _rename_in(code: Json, own: Collection[str]) -> None:
    if own:
        code["source"] += _RENAMING.format(name=code["name"], names=sorted(own))


def _request_in(command: str) -> Json:
    """Read the flags of a command, which was all that a study kept of its request."""
    words, flags = shlex.split(command), StudyRequest.flags()
    fields = {StudyRequest.spelled(name): name for name in flags}
    given: dict[str, list[str]] = {}
    values: list[str] = []
    for word in words[2:]:
        flag, has_value, value = word.partition("=")
        if flag in fields:
            values = given.setdefault(fields[flag], [])
        values += [word] if flag not in fields else [value] if has_value else []
    request: Json = {name: texts[-1] if texts else True for name, texts in given.items()}
    request |= {n: split(request[n]) for n in ("task", "objective", "model") if n in request}
    if "settings" in given:
        request["settings"] = settings = by_name(given["settings"])
        if settings.pop("cpu_bf16", None) == ["true"]:
            settings["precision"] = ["bfloat16"]
    return request | {"search": words[1:2] != ["train"]}
