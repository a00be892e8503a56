"""Load a user's objective. It travels as the text of its file, so workers need no copy."""

import hashlib
import linecache
import re
import sys
import tokenize
import traceback
import types
from functools import cache
from pathlib import Path

from infotune.config import Code, Kind, Settings
from infotune.errors import UsageError, first_line
from infotune.request.objectives import ALIASES, resolve_objective
from infotune.study.model_to_use import ENSEMBLE
from infotune.trainables.objectives import OBJECTIVES, objective_type
from infotune.trainables.objectives.base import Objective


def find_objective(given: str | Code) -> tuple[str, Code | None]:
    """Resolve `cifm`, `path.py:Name` or a class's code to the study's name for it, and any code."""
    code = given if isinstance(given, Code) else _code_in_file(given)
    if code is None:
        return resolve_objective(str(given)), None
    load_class(code)
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W", "-", code.name).lower()
    # Or it would get the built-in one's grid and published scores, or the ensemble's folder.
    return (f"own-{name}" if name in (*OBJECTIVES, *ALIASES, ENSEMBLE) else name), code


def _code_in_file(given: str) -> Code | None:
    path, _, class_name = given.rpartition(":")
    if given.endswith(".py"):
        raise UsageError(f"--objective {given} names no class. Write it as {given}:Name.")
    if not path.endswith(".py"):
        return None
    file = Path(path).expanduser()
    try:
        with tokenize.open(file) as stream:
            return Code(file=file.name, name=class_name, source=stream.read())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise UsageError(f"cannot read {file}: {first_line(error)}. Check the file.") from error


def type_of(name: str, code: Code | None, kind: Kind) -> type[Objective]:
    return load_class(code) if code else objective_type(name, kind)


def load_class(code: Code) -> type[Objective]:
    """Return the user's class. Their file is run once in each process."""
    found = vars(_module(code.file, code.source))
    fitting = {
        name: value
        for name, value in found.items()
        if isinstance(value, type) and issubclass(value, Objective) and value is not Objective
    }
    if code.name not in fitting:
        raise UsageError(
            f"{code.file} has no subclass of infotune.Objective named '{code.name}'. "
            f"It has: {', '.join(fitting) or 'none'}."
        )
    schema = fitting[code.name].settings_type
    if not (isinstance(schema, type) and issubclass(schema, Settings)):
        raise UsageError(f"{code.file}: make {code.name}.settings_type an infotune.Settings class.")
    for name, field in schema.model_fields.items():
        if not isinstance(field.default, bool | int | float | str):
            raise UsageError(
                f"{code.file}: give the setting '{name}' a default: a number, a word or a boolean."
            )
        if (shared := Settings.model_fields.get(name)) and field.annotation != shared.annotation:
            raise UsageError(
                f"{code.file}: '{name}' is one of infotune's own settings, with another type. "
                f"Rename yours, as in own_{name}."
            )
    return fitting[code.name]


def fault_in(file: str, error: Exception) -> UsageError:
    """Describe an error in the user's code, at the last of its lines in the traceback."""
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    if isinstance(error, SyntaxError):
        lines.append(error.lineno)
    where = f"{file}, line {lines[-1]}" if lines else file
    cure = "Fix the objective."
    if isinstance(error, ModuleNotFoundError):
        cure = "An objective is one file, and may import only installed packages."
    return UsageError(f"{where}: {type(error).__name__}: {first_line(error)}. {cure}")


@cache
def _module(file: str, source: str) -> types.ModuleType:
    module = types.ModuleType(f"infotune_own_{hashlib.sha256(source.encode()).hexdigest()[:12]}")
    module.__file__ = file
    sys.modules[module.__name__] = module  # where pydantic looks up annotations
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    try:
        exec(compile(source, file, "exec"), vars(module))
    except Exception as error:
        raise fault_in(file, error) from error
    return module


def import_path_for(code: Code | None) -> tuple[str, ...]:
    """List where this process finds what a user's objective imports, for a worker."""
    return tuple(str(Path(each).resolve()) for each in sys.path) if code else ()


def extend_import_path(folders: tuple[str, ...]) -> None:
    sys.path += [each for each in folders if each not in sys.path]  # behind the libraries
