"""Bring what an earlier release stored up to today's format. No other code knows an old one.

It happens in memory, as a file is read, so it also works on a folder that cannot be written.
"""

import ast
import shlex
from collections.abc import Collection
from typing import Any

from infotune.config import Settings
from infotune.logins import public_form
from infotune.request.training import StudyRequest
from infotune.request.values import by_name, split
from infotune.study.plan import FORMAT, Plan
from infotune.study.runs import Run

MODEL_FORMAT = 4
Json = dict[str, Any]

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
    if content["format"] == FORMAT:
        return content
    begun_in, plan = content.pop("first_format", None) or content["format"], content["plan"]
    for each in [content, *content.get("resumes", [])]:  # formats 1 and 2 could hold a password
        each["command"] = shlex.join(map(public_form, shlex.split(each["command"])))
    plan.pop("packs_all_families", None)
    if begun_in == 1:
        plan["baselines"] = []
    for task in plan["tasks"].values():
        task["has_copy"] = begun_in > 2 or bool(task.get("source"))
    for arm in plan["arms"]:
        _migrate_arm(arm, plan["tasks"][arm["task"]])
    return content | {"format": FORMAT, "request": _request_in(content["command"])}


def migrated_run(content: Json, kind: type[Run], plan: Plan) -> Json:
    if content.get("format") == FORMAT:
        return content
    content.pop("lent", None)
    if content["status"] == "failed" and not content.get("failure"):
        content["failure"] = "diverged" if content["reason"].startswith("diverged") else "error"
    [arm] = [a for a in plan.arms if a.key == f"{content['task']}/{content['objective']}"]
    own = [name for name in _NEW_IN_3 | _NEW_IN_4 if f"own_{name}" in {*arm.fixed, *arm.grid}]
    settings = Settings().model_dump() | _point(content["settings"], own)
    first = kind.model_validate(content).fingerprint
    return content | {"settings": settings, "first_fingerprint": first}


def migrated_model(content: Json) -> Json:
    """Migrate a model's `infotune.json`."""
    if content["format"] == MODEL_FORMAT:
        return content
    listed, own = content.pop("own_settings", None), set()
    if content.get("own_objective"):
        own = {*_NEW_IN_4, *(_NEW_IN_3 if listed is None else listed)} & set(content["settings"])
    if code := content.get("head_code"):
        _rename_in(code, own)
    return content | {"format": MODEL_FORMAT, "settings": _point(content["settings"], own)}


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
