"""A copy of infotune's own code, for a process that has not installed it."""

import shutil
from pathlib import Path

import infotune

_LINKED = ("cluster", "search", "spaces", "trainables")


def copy_package(parent: Path) -> Path:
    """Copy the package as plain folders, whether it came from a wheel or from a clone."""
    source, copy = Path(infotune.__file__).parent, parent / "infotune"
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for name in _LINKED:
        if (copy / name).is_file():
            (copy / name).unlink()
            skip = shutil.ignore_patterns("__pycache__")
            shutil.copytree(source.parent / name, copy / name, ignore=skip)
    return copy
