"""Read a study's rows again, from its own copy or from their benchmark."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infotune.config import Target
from infotune.data.builtin import catalog, load_task
from infotune.data.dataset import SPLITS, Dataset, Split
from infotune.data.folds import benchmark_in_folds
from infotune.errors import UsageError
from infotune.scoring.kinds import kind_of
from infotune.study.damage import DamagedFileError
from infotune.study.folder import Study

_CURE = "If its source is still there, `infotune resume` makes it again."


def stored_dataset(study: Study, task: str) -> Dataset:
    """Load the rows that a study trained and scored on, without the user's own files."""
    record = study.plan.tasks[task]
    dataset = benchmark_of(study, task) if task in catalog() else copy_in(study, task)
    dataset = dataset.sample(record.rows)  # as a preset may have
    if dataset.fingerprint() != record.fingerprint:
        raise UsageError(f"the rows of {task} have changed since the study began. Restore them.")
    return replace(dataset, target=record.target)


def benchmark_of(study: Study, task: str) -> Dataset:
    record = study.plan.tasks[task]
    return benchmark_in_folds(load_task(task, record.context), record.folds)


def scored_in(study: Study, task: str, rows: NDArray) -> Split:
    """Read from the study's copy these rows, which a model has been scored on."""
    has_test = study.plan.tasks[task].has_test
    scored = copy_in(study, task, ["test"] if has_test else SPLITS).scored
    return scored if has_test else scored.take(scored.places_of(rows))


def lacks_rows(study: Study, task: str) -> bool:
    """Return whether the study's copy of the rows is missing or damaged."""
    try:
        copy_in(study, task, ["test"] if task in catalog() else SPLITS)
    except DamagedFileError:
        return True
    return False


def copy_in(study: Study, task: str, names: Sequence[str] = SPLITS) -> Dataset:
    """Read these splits of the study's copy. Of a benchmark, it has only the test split."""
    about, file, splits = study.plan.tasks[task], study.rows_file(task), {}
    try:
        with file.open(encoding="utf-8") as lines:
            records = [json.loads(line) for line in lines]
        for split in names:
            rows = [record for record in records if record["split"] == split]
            if len(rows) != about.rows[split]:
                raise ValueError("rows are missing")
            splits[split] = _split_of(rows, about.target)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise DamagedFileError(file, cure=_CURE) from error
    return Dataset(
        task, about.target, splits, custom=True, joining=about.joining, folds=about.folds
    )


def _split_of(rows: list[dict[str, Any]], target: Target) -> Split:
    def column(name: str, kind: Callable[[list[Any]], Any] = list) -> Any:
        has_it = rows and rows[0].get(name) is not None
        return kind([row[name] for row in rows]) if has_it else None

    return Split(
        [row["text"] for row in rows],
        column("text_pair"),
        kind_of(target).from_values([row["label"] for row in rows]),
        np.array([row.get("row", place) for place, row in enumerate(rows)], int),
        column("group", np.array),
        column("id"),
        folds=column("fold", np.array),
    )
