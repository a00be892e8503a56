"""Build a request from the keywords of `tune` or `trainable`."""

import csv
import io
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from infotune.api.class_source import code_of
from infotune.config import Code, Value, show
from infotune.data.spec import column_options, tasks_or_data
from infotune.errors import UsageError, unknown
from infotune.search.options import CHOICES, DEFAULT_OBJECTIVES, READERS, assignment, by_name, names
from infotune.search.request import Request, seeds_for

_SWITCHES = ("skip_unlabelled", "no_header", "published", "dry_run")
_ONLY_WITH_SEARCH = (
    "space",
    "trials",
    "sampler",
    "pruner",
    "search_seed",
    "searches",
    "time_limit",
)


def request_from_keywords(
    keywords: Mapping[str, Any], settings: Mapping[str, Any], search: bool
) -> Request:
    """Check the keywords by the rules of their flags. None and False mean "not given"."""
    given = {n: value for n, value in keywords.items() if value is not None and value is not False}
    _check_combination(given, search)
    values = {name: _read(name, value) for name, value in given.items()}
    values["seeds"] = seeds_for(values.get("searches", 1), values.get("seeds"))
    assignments = [f"{name}={_text(name, value)}" for name, value in settings.items()]
    try:
        overrides = by_name("settings", map(assignment, assignments))
    except ValueError as error:
        raise UsageError(f"settings: {error}.") from None
    return Request(
        **{field.name: values[field.name] for field in fields(Request) if field.name in values},
        tasks=tasks_or_data(values.get("task"), values.get("data"), column_options(values)),
        objectives=values.get("objective", list(DEFAULT_OBJECTIVES)),
        search=search,
        overrides=overrides,
        command=_command(given, assignments, search),
    )


def _check_combination(given: Mapping[str, Any], search: bool) -> None:
    if ("task" in given) == ("data" in given):
        raise UsageError("give one of task= and data=.")
    if search and "published" in given:
        raise UsageError("published=True trains given settings, so it needs search=False.")
    if not search and (stray := [name for name in _ONLY_WITH_SEARCH if name in given]):
        raise UsageError(f"{stray[0]} is for a search. Leave it out, or leave out search=False.")


def _read(name: str, value: Any) -> Any:
    if (name in _SWITCHES) != (value is True):
        wanted = "True or False" if name in _SWITCHES else "a value, not True"
        raise UsageError(f"{name}={value!r} is not allowed. Give it {wanted}.")
    if name in _SWITCHES:
        return value
    if name == "data" and _is_in_memory(value):
        return value
    if name == "objective":
        return _objectives(value)
    if name == "label" and isinstance(value, list | tuple) and value:
        return [_text(name, column) for column in value]
    text = _text(name, value)
    if name in CHOICES and text not in CHOICES[name]:
        raise unknown(name, text, CHOICES[name])
    try:
        return READERS.get(name, str)(text)
    except ValueError as error:
        raise UsageError(f"{name}: {error}.") from None


def _is_in_memory(data: Any) -> bool:
    parts = data if isinstance(data, list | tuple) else [data]
    return not all(isinstance(part, str | os.PathLike) for part in parts)


def _objectives(value: Any) -> list[str | Code]:
    found: list[str | Code] = []
    for each in value if isinstance(value, list | tuple) and value else [value]:
        found += [code_of(each)] if isinstance(each, type) else names(_text("objective", each))
    return found


def _command(given: Mapping[str, Any], assignments: Sequence[str], search: bool) -> str:
    """Write the command that repeats the study, for its report.

    What only the program holds gets a placeholder for the file that it would be saved to.
    """
    words = ["infotune", "search" if search else "train"]
    for name, value in given.items():
        flag = f"--{name.replace('_', '-')}"
        if name == "label" and isinstance(value, list | tuple) and len(value) > 1:
            line = io.StringIO()
            csv.writer(line, lineterminator="").writerow(value)  # quotes a name that has a comma
            value = line.getvalue()
        elif name == "data" and _is_in_memory(value):
            value = "YOUR_DATA"
        elif name == "objective":
            value = [
                e if isinstance(e, str) else f"YOUR_FILE.py:{e.name}" for e in _objectives(value)
            ]
        words.append(flag if name in _SWITCHES else f"{flag}={_text(name, value)}")
    return shlex.join([*words, *(word for each in assignments for word in ("--set", each))])


def _text(name: str, value: Any) -> str:
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if getattr(value, "ndim", 2) < 2:  # NumPy's numbers and vectors
        value = value.tolist()
    if isinstance(value, Value):
        return show(value)
    if isinstance(value, Sequence):
        return ",".join(_text(name, item) for item in value)
    raise UsageError(
        f"{name} is a {type(value).__name__}. Give a number, a name, a file's path or a list."
    )
