"""The versions of what a study's scores depend on."""

import hashlib
import platform
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import infotune

_RECORDED = ("torch", "transformers", "ray", "optuna", "mlflow", "numpy", "scikit-learn")
_ON_WORKERS = ("torch", "transformers", "numpy", "pydantic", "safetensors", "scikit-learn")


def recorded_versions() -> dict[str, str]:
    own = {"infotune": infotune.__version__, "python": platform.python_version()}
    return own | {name: version(name) for name in _RECORDED}


@cache
def worker_versions() -> dict[str, str]:
    """Return the versions that must be the same on every node. Ray checks its own and Python's."""
    digest = hashlib.sha256()
    for folder in import_module("infotune.trainables").__path__:
        for file in sorted(Path(folder).rglob("*.py")):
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
