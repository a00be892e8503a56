"""The names of the built-in tasks, which can be checked before any large library is loaded."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from infotune.errors import unknown

CATALOG = Path(__file__).parent / "catalog"


@cache
def catalog_files() -> dict[str, dict[str, Any]]:
    return {f.stem: yaml.safe_load(f.read_bytes()) for f in sorted(CATALOG.glob("*.yaml"))}


def papers_tasks() -> list[str]:
    entries = catalog_files().items()
    return [name for name, entry in entries if "source" in entry and entry.get("in_papers", True)]


def builtin_named(name: str) -> list[str]:
    """List the tasks that a name stands for: its own, the papers' spelling of it, or `all`."""
    if name.lower() == "all":
        return papers_tasks()
    return [
        k for k, entry in catalog_files().items() if name.lower() in (k, entry["title"].lower())
    ]


def is_task_file(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def resolve_tasks(names: Sequence[str]) -> list[str]:
    """Give each built-in task its own name, and leave the task files as they are."""
    resolved = []
    for name in names:
        if not (found := [name] if is_task_file(name) else builtin_named(name)):
            raise unknown("task", name, [*catalog_files(), "all", "a YAML file"])
        resolved += found
    return resolved
