"""Derive the command line from the requests. Cyclopts reads the words, and pydantic the values."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from cyclopts import App, CycloptsError, Group, Parameter

import infotune
from infotune.config import read_yaml
from infotune.errors import UsageError, unknown
from infotune.request import data, results, training
from infotune.request.base import Request
from infotune.request.values import by_name

REQUESTS: dict[str, type[Request]] = {
    "search": training.StudyRequest,
    "train": training.StudyRequest,
    **{
        each.name: each
        for each in (
            *(training.ResumeRequest, training.AnalysisRequest, results.ReportRequest),
            *(results.PredictRequest, results.EvaluateRequest, results.ExportRequest),
            *(results.ListRequest, results.StatusRequest, results.UiRequest),
            *(data.DataRequest, data.ScoreRequest),
        )
    },
}
_TRAIN_HELP = "Train given settings on five seeds and write the report, with no search."
_CONFIG_HELP = "Any of these flags, as YAML. Those on the command line win."
_LAST = (data.Columns.heading, data.FileOptions.heading, "Flags in a file")
_EXAMPLES = """Examples:
  infotune search --task demo --objective cifm --preset smoke
  infotune search --task meld --time-limit 1h
  infotune search --data reviews.csv --text review --label stars --objective ce,spc
  infotune train --task meld --objective spc --published
  infotune analyze robustness runs/STUDY
  infotune predict runs/STUDY new.csv --out labelled.csv
  infotune export runs/STUDY --format onnx --out classifier"""


def parse(arguments: Sequence[str]) -> Request | None:
    """Return the checked request, or None once the help or the version has been printed."""
    command = arguments[0] if arguments and arguments[0] in REQUESTS else ""
    see = f"See `{' '.join(['infotune', command]).strip()} --help`."
    if not arguments:
        raise UsageError(f"give a command, such as search. {see}")
    try:
        call, bound, _ = _app().parse_args(list(arguments), print_error=False, exit_on_error=False)
    except CycloptsError as error:
        raise UsageError(f"{' '.join(str(error).split())} {see}") from None
    if call.__module__ != __name__:
        call(*bound.args, **bound.kwargs)
        return None
    values = {name: value for name, value in bound.arguments.items() if value is not None}
    if file := values.pop("config", None):
        values = _over(_read_config(Path(file), command), values)
    return REQUESTS[command].checked(values | ({"search": False} if command == "train" else {}))


def _app() -> App:
    app = App(
        name="infotune",
        help=infotune.__doc__,
        help_epilogue=_EXAMPLES,
        help_format="plaintext",
        version=infotune.__version__,
        default_parameter=Parameter(negative=(), show_default=False),
    )
    for place, (command, kind) in enumerate(REQUESTS.items()):
        about = _TRAIN_HELP if command == "train" else kind.__doc__
        options: dict[str, Any] = {"sort_key": place, "version_flags": [], "help_epilogue": ""}
        app.command(_function_for(command), name=command, help=about, **options)
    return app


def _fields_of(command: str) -> list[str]:
    return [name for name, how in REQUESTS[command].flags().items() if how.only in ("", command)]


def _function_for(command: str) -> Callable[..., None]:
    """Make the signature from which Cyclopts takes a command's flags."""
    kind, groups, parameters = REQUESTS[command], dict[str, Group](), []

    def add(field: str, form: Any, heading: str, positional: bool = False, **options: Any) -> None:
        group = groups.setdefault(heading, Group(heading, sort_key=(heading in _LAST, len(groups))))
        style = inspect.Parameter.POSITIONAL_ONLY if positional else inspect.Parameter.KEYWORD_ONLY
        annotation = Annotated[form | None, Parameter(group=group, **options)]
        parameters.append(inspect.Parameter(field, style, default=None, annotation=annotation))

    flags = kind.flags()
    for name in sorted(_fields_of(command), key=lambda n: (-flags[n].positional, -flags[n].common)):
        how, field = flags[name], kind.model_fields[name]
        owner: Any = next(each for each in kind.__mro__ if name in inspect.get_annotations(each))
        heading = (
            "Positional arguments"
            if how.positional
            else "Common flags"
            if how.common
            else owner.heading
        )
        held = _container(field.annotation)
        options = {"name": kind.spelled(name), "help": field.description}
        options |= {"metavar": how.value} if how.value and not how.positional else {}
        form = bool if field.annotation is bool else list[str] if held else str
        add(
            name,
            form,
            heading,
            how.positional,
            consume_multiple=1 if held is dict else False,
            **options,
        )
    add("config", str, "Flags in a file", metavar="FILE", help=_CONFIG_HELP)

    def function(*_: Any, **__: Any) -> None:
        """Only its signature is read."""

    annotations = {each.name: each.annotation for each in parameters}
    function.__dict__["__signature__"] = inspect.Signature(parameters)
    function.__annotations__ = annotations
    return function


def _container(annotation: Any) -> Any:
    """Return `list` or `dict` if a field holds several values, and so may be repeated."""
    if get_origin(annotation) in (list, dict):
        return get_origin(annotation)
    return next(filter(None, map(_container, get_args(annotation))), None)


def _read_config(file: Path, command: str) -> dict[str, Any]:
    content, kind = read_yaml(file.expanduser()), REQUESTS[command]
    if not isinstance(content, dict):
        raise UsageError(f"{file} has no flags. Give it lines such as `trials: 8`.")
    fields = {
        key: name
        for name in _fields_of(command)
        if not kind.flags()[name].positional
        for key in (name.replace("_", "-"), kind.spelled(name)[2:])
    }
    values: dict[str, Any] = {}
    for written, value in content.items():
        if (key := str(written).removeprefix("--").replace("_", "-")) not in fields:
            raise unknown("key", key, fields, owner=str(file))
        if fields[key] in values:
            raise UsageError(f"{file} gives '{key}' twice. Keep one.")
        values[fields[key]] = value
    return values


def _over(in_file: dict[str, Any], typed: dict[str, Any]) -> dict[str, Any]:
    """Let the command line win over the file, and within `--set` one setting at a time."""
    if typed.keys() & {"task", "data"}:
        in_file = {name: value for name, value in in_file.items() if name not in ("task", "data")}
    values = in_file | typed
    for name in ("settings", "vary"):
        if in_file.get(name) and name in typed:
            try:
                values[name] = by_name(in_file[name]) | by_name(typed[name])
            except ValueError as error:
                raise UsageError(f"{error}.") from None
    return values
