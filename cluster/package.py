"""A copy of infotune's own code, for a process that has not installed it."""

import ast
import shutil
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from infotune.study.versions import package_files

# MLflow puts a model's code first on sys.path, where a partial copy would hide the whole package.
_PREFER_INSTALLED = """\
# This copy is partial, so an installed infotune is imported in its place if there is one.
import importlib.util as _util, pathlib as _pathlib, sys as _sys

_copy, _path = _sys.modules.pop(__name__), _sys.path[:]
_here = _pathlib.Path(__file__).parent.parent.resolve()
_sys.path[:] = [_each for _each in _path if _pathlib.Path(_each).resolve() != _here]
if (_spec := _util.find_spec(__name__)) and _spec.origin:  # not just a folder of that name
    __import__(__name__)
else:
    _sys.modules[__name__], _sys.path[:] = _copy, _path

"""


def copy_package(parent: Path, imported_by: str | None = None) -> Path:
    """Copy the package as plain folders, or only what the module `imported_by` needs of it.

    The launcher files stay behind, since users put their hosts and buckets there.
    """
    files = package_files()
    needed = _imported_with(imported_by) if imported_by else set(files.values())
    for name, file in files.items():
        if file in needed and (file.suffix == ".py" or not name.startswith("cluster/")):
            (parent / "infotune" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, parent / "infotune" / name)
    if imported_by:
        init = parent / "infotune" / "__init__.py"
        init.write_bytes(_PREFER_INSTALLED.encode() + init.read_bytes())
    return parent / "infotune"


def _imported_with(module: str) -> set[Path]:
    """Find the package's files that importing `module` runs."""
    found, waiting = set(), [module]
    while waiting:
        name = waiting.pop()
        spec = find_spec(name)
        if spec is None or (file := Path(spec.origin or "").resolve()) in found:
            continue
        found.add(file)
        waiting += filter(None, [name.rpartition(".")[0]])
        waiting += _own_imports(ast.parse(file.read_bytes()).body)
    return found


def _own_imports(statements: Iterable[ast.stmt]) -> list[str]:
    names = []
    for each in statements:
        if isinstance(each, ast.Import):
            names += [alias.name for alias in each.names]
        elif isinstance(each, ast.ImportFrom) and (each.module or "").startswith("infotune"):
            names.append(module := each.module or "")
            if (spec := find_spec(module)) and spec.submodule_search_locations:
                names += [f"{module}.{alias.name}" for alias in each.names]
    return [name for name in names if name.partition(".")[0] == "infotune"]
