"""The tasks in `catalog/`, each described by one YAML file."""

import csv
from pathlib import Path

import numpy as np
import yaml

from infotune.config import Frozen, Target
from infotune.errors import unknown
from infotune.tasks.dataset import SPLITS, Dataset, Split
from infotune.tasks.download import Source, fetch

CATALOG = Path(__file__).parent / "catalog"


class Entry(Frozen):
    target: Target
    credit: str
    source: Source | None = None  # without one, the files lie in the catalogue
    splits: dict[str, str]
    text: str
    label: str


def task_names() -> list[str]:
    return sorted(file.stem for file in CATALOG.glob("*.yaml"))


def resolve_task(name: str) -> str:
    if name.lower() not in task_names():
        raise unknown("task", name, task_names())
    return name.lower()


def load_task(name: str) -> Dataset:
    name = resolve_task(name)
    entry = Entry.model_validate(yaml.safe_load((CATALOG / f"{name}.yaml").read_text("utf-8")))
    splits = {split: _read(entry, entry.splits[split]) for split in SPLITS}
    return Dataset(name, entry.target, splits, entry.credit)


def _read(entry: Entry, path: str) -> Split:
    file = fetch(entry.source, path) if entry.source else CATALOG / path
    with file.open(encoding="utf-8", newline="") as lines:
        rows = list(csv.DictReader(lines, strict=True))
    labels = np.array([entry.target.names.index(row[entry.label]) for row in rows])
    return Split([row[entry.text].strip() for row in rows], None, labels, np.arange(len(rows)))
