"""Find the papers' scores for a task, and whether they are comparable with ours."""

import statistics

from infotune.config import Frozen
from infotune.data.builtin import catalog
from infotune.reports.data.groups import ComparisonGroup
from infotune.spaces.presets import load_preset
from infotune.spaces.published import PAPERS_BACKBONES
from infotune.spaces.scores import PublishedRow, published_rows


class PublishedScore(Frozen):
    task: str
    model: str  # ours, that it is held against
    method: str
    backbone: str | None
    mean: float
    std: float | None  # None if not printed, as for a mean of several metrics
    source: str
    comparable: bool
    differences: list[str]  # of backbone, protocol, split or metric


def published_beside(group: ComparisonGroup) -> list[PublishedScore]:
    """List the published scores of the group's objectives and of the papers' simple baselines."""
    found: dict[tuple[str, str | None], PublishedScore] = {}
    names = [entry.name for entry in group.entries]
    for row in published_rows():
        scores = list(row.on(group.task).values())
        if not scores or (row.backbone and row.method not in names):
            continue
        differences = _differences(group, row)
        score = PublishedScore(
            task=group.task,
            model=group.model,
            method=row.method,
            backbone=row.backbone and f"{row.backbone}-base",
            mean=statistics.fmean(score[0] for score in scores),
            std=scores[0][1] if len(scores) == 1 and len(scores[0]) == 2 else None,
            source=f"{row.paper.upper()} Table {row.table}",
            comparable=not differences,
            differences=differences,
        )
        found.setdefault((row.method, row.backbone), score)  # the main table precedes ablations
    order = [*names, *(method for method, _ in found)]
    return sorted(found.values(), key=lambda score: order.index(score.method))


def _differences(group: ComparisonGroup, row: PublishedRow) -> list[str]:
    task = catalog()[group.task]
    ours = [entry for entry in group.entries if entry.name == row.method] or group.entries
    sampled = any(load_preset(entry.result.preset, has_gpu=False).rows for entry in ours)
    checks = {
        "backbone": row.backbone and row.backbone != PAPERS_BACKBONES.get(group.model),
        "protocol": row.backbone and any(entry.arm.changed_settings for entry in ours),
        "split": task.unlike_papers or sampled,
        "metric": set(group.record.target.metrics) != set(task.target.metrics),
    }
    return [name for name, differs in checks.items() if differs]
