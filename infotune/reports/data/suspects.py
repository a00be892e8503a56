"""The suspect labels of a report's tasks, as a table and as counts."""

from collections.abc import Sequence
from typing import Any, Literal

from infotune.config import Frozen
from infotune.reports.data.groups import ComparisonGroup
from infotune.study.files import Id

SUSPECTS = "suspect_labels.csv"
# From this share of wrong labels on, checking a suspect gains more than labelling a new row.
_TO_CLEAN = 0.05


class SuspectCount(Frozen):
    task: str
    suspects: int
    checked: int  # rows
    noise: float  # the share of them whose label seems to be wrong, if that is clear
    helps_more: Literal["cleaner labels", "more labels"]


def suspect_counts(groups: Sequence[ComparisonGroup]) -> list[SuspectCount]:
    return [
        SuspectCount(
            task=task,
            suspects=len(found.rows),
            checked=found.checked,
            noise=found.noise,
            helps_more="cleaner labels"
            if found.rows and found.noise >= _TO_CLEAN
            else "more labels",
        )
        for task, found in {g.task: g.suspects for g in groups if g.suspects}.items()
    ]


def suspects_table(groups: Sequence[ComparisonGroup]) -> dict[str, list[Any]]:
    """It has `id` and `text_pair` if a task does, and `task` if there are several."""
    tasks = {group.task: group for group in groups if group.suspects}
    rows = [
        each.model_dump() | {"task": task, "id": each.id and Id(each.id)}
        for task, group in tasks.items()
        for each in (group.suspects.rows if group.suspects else [])
    ]
    names = [
        *["task"] * (len(tasks) > 1),
        *["id"] * any(group.record.id_column for group in tasks.values()),
        "text",
        *["text_pair"] * any(group.record.columns[1:] for group in tasks.values()),
        *("label", "suggested", "confidence"),
    ]
    return {name: [row[name] for row in rows] for name in names} if tasks else {}
