"""Read a study's rows again, from its own copy or from their benchmark."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from infotune.data.builtin import catalog, load_task
from infotune.data.dataset import SPLITS, Dataset, Split
from infotune.errors import UsageError
from infotune.scoring.kinds import kind_of
from infotune.study.damage import DamagedFileError
from infotune.study.folder import Study

_CURE = "If its source is still there, `infotune resume` makes it again."


def stored_dataset(study: Study, task: str) -> Dataset:
    """Load the rows that a study trained and scored on, without the user's own files."""
    record = study.plan.tasks[task]
    dataset = load_task(task, record.context) if task in catalog() else copy_in(study, task)
    dataset = dataset.sample(record.rows)  # as a preset may have
    if dataset.fingerprint() != record.fingerprint:
        raise UsageError(f"the rows of {task} have changed since the study began. Restore them.")
    return replace(dataset, target=record.target)


def lacks_rows(study: Study, task: str) -> bool:
    """Return whether the study's copy of the rows is missing or damaged."""
    try:
        copy_in(study, task, ["test"] if task in catalog() else SPLITS)
    except DamagedFileError:
        return True
    return False


def copy_in(study: Study, task: str, names: Sequence[str] = SPLITS) -> Dataset:
    """Read these splits of the study's copy. Of a benchmark, it has only the test split."""
    target, file = study.plan.tasks[task].target, study.rows_file(task)
    splits = {}
    try:
        with file.open(encoding="utf-8") as lines:
            records = [json.loads(line) for line in lines]
        for split in names:
            rows = [record for record in records if record["split"] == split]
            if len(rows) != study.plan.tasks[task].rows[split]:
                raise ValueError("rows are missing")
            labels = kind_of(target).from_values([row["label"] for row in rows])
            pairs = None if rows[0]["text_pair"] is None else [row["text_pair"] for row in rows]
            places = np.array([row.get("row", place) for place, row in enumerate(rows)])
            groups = np.array([row["group"] for row in rows]) if "group" in rows[0] else None
            ids = [row["id"] for row in rows] if "id" in rows[0] else None
            splits[split] = Split([row["text"] for row in rows], pairs, labels, places, groups, ids)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise DamagedFileError(file, cure=_CURE) from error
    return Dataset(task, target, splits, custom=True, joining=study.plan.tasks[task].joining)
