"""Load the tasks that a command names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from infotune.data.builtin import catalog, load_task
from infotune.data.custom.load import load_custom
from infotune.data.dataset import Dataset
from infotune.data.folds import benchmark_in_folds
from infotune.data.names import is_task_file, resolve_tasks
from infotune.data.spec import DataSpec, read_task_file
from infotune.errors import UsageError
from infotune.messages import recorded_messages
from infotune.scoring.metrics import with_metrics


def load_tasks(
    tasks: Sequence[str | DataSpec],
    metrics: Sequence[str],
    test_only: bool = False,
    context: int = 0,
    positive: str | None = None,
    old: Dataset | None = None,
    folds: int | None = 1,
) -> dict[str, Dataset]:
    """Load each task. Any `metrics` replace its own. `load_custom` explains the rest."""
    # Every name is checked before the first download.
    resolved = [found for task in tasks for found in _resolve(task)]
    datasets: dict[str, Dataset] = {}
    for task in (task for place, task in enumerate(resolved) if task not in resolved[:place]):
        with recorded_messages() as notes:
            if isinstance(task, str):
                dataset = benchmark_in_folds(load_task(task, context), folds or 1)
            else:
                own = task.model_copy(update={"context": context or task.context})
                dataset = load_custom(own, test_only, old, folds)
        dataset = replace(dataset, notes=tuple(dict.fromkeys(notes)))
        if dataset.custom and dataset.name.lower() in catalog():
            # Or it would be given that benchmark's published settings and scores.
            dataset = replace(dataset, name=f"own-{dataset.name}")
        if dataset.name.lower() in map(str.lower, datasets):
            raise UsageError(f"two tasks are named '{dataset.name}'. Give one another `name:`.")
        own_metrics, own_positive = (
            ([], None) if isinstance(task, str) else (task.metric, task.positive)
        )
        labels = np.concatenate([split.labels for split in dataset.splits.values()])
        target = with_metrics(
            dataset.target, metrics or own_metrics, positive or own_positive, labels
        )
        datasets[dataset.name] = replace(dataset, target=target)
    return datasets


def _resolve(task: str | DataSpec) -> Sequence[str | DataSpec]:
    if isinstance(task, DataSpec):
        return [task]
    return (
        [read_task_file(Path(task).expanduser())] if is_task_file(task) else resolve_tasks([task])
    )
