"""Load the tasks that a command names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from infotune.data.builtin import catalog, load_task
from infotune.data.custom.load import load_custom
from infotune.data.dataset import Dataset
from infotune.data.names import is_task_file, resolve_tasks
from infotune.data.spec import DataSpec, read_task_file
from infotune.errors import UsageError
from infotune.messages import recorded_messages
from infotune.scoring.metrics import choose_metrics


def load_tasks(
    tasks: Sequence[str | DataSpec],
    metrics: Sequence[str],
    test_only: bool = False,
    context: int = 0,
    earlier: Mapping[str, str] | None = None,
) -> dict[str, Dataset]:
    """Load each task. Any `metrics` replace its own. `load_custom` explains the rest."""
    # Every name is checked before the first download.
    resolved = [found for task in tasks for found in _resolve(task)]
    datasets: dict[str, Dataset] = {}
    for task in (task for place, task in enumerate(resolved) if task not in resolved[:place]):
        with recorded_messages() as notes:
            if isinstance(task, str):
                dataset = load_task(task, context)
            else:
                own = task.model_copy(update={"context": context or task.context})
                dataset = load_custom(own, test_only, earlier)
        dataset = replace(dataset, notes=tuple(dict.fromkeys(notes)))
        if dataset.custom and dataset.name.lower() in catalog():
            # Or it would be given that benchmark's published settings and scores.
            dataset = replace(dataset, name=f"own-{dataset.name}")
        if dataset.name.lower() in map(str.lower, datasets):
            raise UsageError(f"two tasks are named '{dataset.name}'. Give one another `name:`.")
        if metrics:
            target = dataset.target
            chosen = choose_metrics(metrics, target.kind, target.names)
            dataset = replace(dataset, target=target.model_copy(update={"metrics": chosen}))
        datasets[dataset.name] = dataset
    return datasets


def _resolve(task: str | DataSpec) -> Sequence[str | DataSpec]:
    if isinstance(task, DataSpec):
        return [task]
    return (
        [read_task_file(Path(task).expanduser())] if is_task_file(task) else resolve_tasks([task])
    )
