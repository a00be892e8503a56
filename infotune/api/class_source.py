"""Turn an objective's class into the text of a file, which a study keeps and workers run.

The text has the class and all that it uses of its own module or notebook, and nothing else, so
the rest of the user's program is not run again.
"""

import ast
import inspect
import linecache
import symtable
import sys
import textwrap
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from infotune.config import Code
from infotune.errors import UsageError
from infotune.trainables.objectives.base import Objective
from infotune.trainables.objectives.custom import load_class

_CURE = "Put the objective in a file, and give it as 'FILE.py:Name'."


def code_of(objective: type) -> Code:
    if not issubclass(objective, Objective):
        raise UsageError(f"{objective.__name__} is no subclass of infotune.Objective. Make it one.")
    statements: dict[str, str] = {}
    _define(objective.__name__, objective, objective.__module__, statements)
    source = "from __future__ import annotations\n\n" + "\n\n".join(statements.values()) + "\n"
    code = Code(file=f"{objective.__name__}.py", name=objective.__name__, source=source)
    if _facts(load_class(code)) != _facts(objective):
        raise UsageError(f"{objective.__name__} has changed since it was defined. {_CURE}")
    return code


def _facts(objective: type[Objective]) -> list[Any]:
    return [objective.grid, objective.needs_classes, objective.settings_type().model_dump()]


def _define(name: str, value: Any, home: str, statements: dict[str, str]) -> None:
    """Add the statement that binds `name` to `value`, after those that it needs."""
    if name in statements:
        return
    if isinstance(value, ModuleType):
        statements[name] = f"import {value.__name__} as {name}"
    elif getattr(value, "__module__", None) in (home, "__main__") and _is_definition(value):
        statements[name] = ""  # a definition may refer to itself
        text, known = _source(value), vars(sys.modules[value.__module__])
        for used in dict.fromkeys(_globals_in(symtable.symtable(text, name, "exec"))):
            if used in known and used != value.__name__:
                _define(used, known[used], home, statements)
        del statements[name]
        statements[name] = text + f"\n{name} = {value.__name__}" * (name != value.__name__)
    elif place := _import_of(name, value):
        statements[name] = "from {} import {} as {}".format(*place, name)
    else:
        statements[name] = f"{name} = {_literal(name, value)}"


def _is_definition(value: Any) -> bool:
    return inspect.isclass(value) or (inspect.isfunction(value) and value.__name__ != "<lambda>")


def _import_of(name: str, value: Any) -> tuple[str, str] | None:
    """Find the module and the name that give this value, from infotune's public ones if it can."""
    import infotune

    own = getattr(value, "__name__", name)
    for module, found in (("infotune", name), ("infotune", own), (_module_of(value), own)):
        is_public = module != "infotune" or found in infotune.__all__
        if is_public and getattr(sys.modules.get(module), found, _CURE) is value:
            return module, found
    return None


def _module_of(value: Any) -> str:
    module = getattr(value, "__module__", None) or ""
    return "" if module == "__main__" else module


def _literal(name: str, value: Any) -> str:
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        raise UsageError(
            f"the objective uses '{name}', a {type(value).__name__} that workers cannot be sent. "
            "Make it a plain number, text, list or dict, or build it inside the class."
        ) from None
    return repr(value)


def _globals_in(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in scope.get_symbols() if each.is_global())
    for child in scope.get_children():
        yield from _globals_in(child)


def _source(value: Any) -> str:
    try:
        if inspect.isfunction(value) or hasattr(sys.modules[value.__module__], "__file__"):
            return textwrap.dedent(inspect.getsource(value))
    except OSError:
        raise UsageError(f"cannot find the source of {value.__name__}. {_CURE}") from None
    # `inspect` finds no class in a notebook. A method knows its cell, and `In` has them all.
    methods = filter(inspect.isfunction, vars(value).values())
    files = (m.__code__.co_filename for m in methods if m.__module__ == value.__module__)
    cells = ["".join(linecache.getlines(file)) for file in files]
    for cell in [*cells, *reversed(vars(sys.modules[value.__module__]).get("In", []))]:
        if found := _class_in(cell, value.__name__):
            return found
    raise UsageError(f"cannot find the source of {value.__name__}. {_CURE}")


def _class_in(cell: str, name: str) -> str | None:
    try:
        nodes = ast.walk(ast.parse(cell))
    except SyntaxError:  # such a cell defined nothing
        return None
    found = [node for node in nodes if isinstance(node, ast.ClassDef) and node.name == name]
    return ast.unparse(found[-1]) if found else None
