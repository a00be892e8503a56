"""The versions of what a study's scores depend on."""

import hashlib
import platform
from collections.abc import Mapping
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

import infotune

_RECORDED = ("torch", "transformers", "ray", "optuna", "mlflow", "numpy", "scikit-learn")
_ON_WORKERS = ("torch", "transformers", "numpy", "pydantic", "safetensors", "scikit-learn")
_LINKED = ("cluster", "search", "spaces", "trainables")
_SUFFIXES = (".py", ".yaml", ".csv", ".html", ".css", ".md")


def package_files() -> dict[str, Path]:
    """List the package's code and data by their place in a wheel, also in a clone."""
    tops = {"": Path(infotune.__file__).parent}
    for name in _LINKED:
        spec = find_spec(f"infotune.{name}")
        tops |= {f"{name}/": Path(spec.origin).parent} if spec and spec.origin else {}
    files = {
        prefix + file.relative_to(top).as_posix(): file.resolve()
        for prefix, top in tops.items()
        for file in top.rglob("*")
        if file.suffix in _SUFFIXES
    }
    return {name: file for name, file in sorted(files.items()) if "/." not in f"/{name}"}


def recorded_versions() -> dict[str, str]:
    own = {"infotune": infotune.__version__, "python": platform.python_version()}
    return own | {name: version(name) for name in _RECORDED}


@cache
def worker_versions() -> dict[str, str]:
    """Return the versions that must be the same on every node. Ray checks its own and Python's."""
    digest = hashlib.sha256()
    for file in package_files().values():
        if file.suffix == ".py":
            digest.update(file.read_bytes())
    found = {"infotune": f"{infotune.__version__} ({digest.hexdigest()[:8]})"}
    for name in _ON_WORKERS:
        try:
            found[name] = version(name).partition("+")[0]  # a head may have torch's CPU build
        except PackageNotFoundError:
            found[name] = "missing"
    return found


def differing(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
    """Describe the differences, as in `torch 2.9, not 2.13`. Equal versions give no text."""
    return "; ".join(
        f"{name} {theirs.get(name, 'missing')}, not {number}"
        for name, number in ours.items()
        if theirs.get(name) != number
    )
