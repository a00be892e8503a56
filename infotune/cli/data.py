"""The commands that need no training: `data` and `score`."""

import json
from typing import Any

from infotune.config import show_score
from infotune.data.builtin import catalog
from infotune.data.checks import label_counts, overlap, warnings_about
from infotune.data.dataset import SPLITS, Dataset
from infotune.data.predictions import read_predictions
from infotune.data.selection import load_tasks
from infotune.data.spec import tasks_of
from infotune.errors import UsageError
from infotune.messages import user_log
from infotune.reports.content.tables import aligned
from infotune.reports.data.fairness import folds_in_words
from infotune.request.data import DataRequest, ScoreRequest, TaskFlags
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import measure, overall
from infotune.spaces.scores import published_rows


def show_data(request: DataRequest) -> None:
    datasets = _datasets(request)
    if request.rows:
        for row in _only(datasets, "--rows").records():
            print(json.dumps(row))
    for dataset in datasets:
        if request.as_json:
            print(json.dumps(_facts(dataset)))
        elif not request.rows:
            print(_description(dataset), flush=True)
        for warning in warnings_about(dataset):
            user_log.warning(warning)


def score(request: ScoreRequest) -> None:
    datasets = _datasets(request)
    dataset = _only(datasets, "score")
    if not dataset.has_test:
        raise UsageError(f"{dataset.name} has no test split to score. --test-size cuts one.")
    if kind_of(dataset.target).needs_probabilities:
        raise UsageError(
            f"{', '.join(dataset.target.metrics)} needs probabilities, and a file of predictions "
            "has none. Give another --metric, or score a model with `infotune evaluate`."
        )
    predictions = read_predictions(request.files, dataset)
    metrics = measure(dataset.target, dataset.splits["test"].labels, predictions)
    if request.as_json:
        print(json.dumps({"score": overall(metrics), "metrics": metrics}))
    else:
        shown = metrics | {"mean": overall(metrics)} if len(metrics) > 1 else metrics
        print("\n".join(f"{name}: {show_score(value)}" for name, value in shown.items()))


def _datasets(request: TaskFlags) -> list[Dataset]:
    how = request.metric, False, request.context, request.positive, None, request.folds
    return [*load_tasks(tasks_of(request), *how).values()]


def _only(datasets: list[Dataset], what: str) -> Dataset:
    if len(datasets) > 1:
        raise UsageError(f"{what} takes one task, not {len(datasets)}. Name one.")
    return datasets[0]


def _facts(dataset: Dataset) -> dict[str, Any]:
    target, splits = dataset.target, dataset.splits
    facts: dict[str, Any] = {
        "task": dataset.name,
        "kind": target.kind,
        "metrics": target.metrics,
        "rows": {name: len(split) for name, split in splits.items()},
        "folds": dataset.folds,
        "labels": target.names,
        "overlap": overlap(dataset),
        "credit": dataset.credit,
    }
    if counts := label_counts(dataset):
        return facts | {"label_counts": counts}
    means = {name: split.labels.mean(axis=0).tolist() for name, split in splits.items() if split}
    return facts | {"label_means": means}


def _description(dataset: Dataset) -> str:
    facts, splits = _facts(dataset), [name for name in SPLITS if dataset.splits[name]]
    inputs = "single texts" if dataset.splits["train"].pairs is None else "text pairs"
    title = kind_of(dataset.target).title
    parts = [f"{dataset.name}: {title} of {inputs}, by {', '.join(facts['metrics'])}"]
    parts += [dataset.credit] if dataset.credit else []
    rows = [["rows", *(f"{facts['rows'][split]:,}" for split in splits)]]
    for index, name in enumerate(dataset.target.names):
        if "label_counts" in facts:
            rows.append([name, *(f"{facts['label_counts'][s][index]:,}" for s in splits)])
        else:
            rows.append(
                [f"mean {name}", *(f"{facts['label_means'][s][index]:.4g}" for s in splits)]
            )
    parts.append(aligned(["", *splits], rows))
    parts += filter(None, [folds_in_words(dataset.folds, dataset.has_test)])

    if published := [row for row in published_rows() if row.on(dataset.name)]:
        keys = published[0].on(dataset.name)
        metrics = catalog()[dataset.name].target.metrics
        own = "mean of " * (len(metrics) > 1) + ", ".join(metrics)
        header = [
            "published",
            "backbone",
            *(key.partition("/")[2] or own for key in keys),
            "from",
        ]
        rows = [
            [
                row.method,
                row.backbone or "",
                *(" ± ".join(f"{x:.2f}" for x in row.scores[key]) for key in keys),
                f"{row.paper.upper()} Table {row.table}",
            ]
            for row in published
        ]
        parts.append(aligned(header, rows))
    return "\n\n".join(parts) + "\n"
