"""The views that `infotune ui` links to, in the form that the UI's button for sharing stores."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from infotune.config import ERROR_METRICS
from infotune.study.plan import Plan

_SCORE, _BEST_SCORE = "validation/score", "validation/best_score"
_TRIALS, _CURVES = "Settings against the validation score", "Learning curves"


def tags_for_views(plan: Plan) -> dict[str, str]:
    """Put on the parent run what the views need, so that they are whole before any run exists."""
    grids = dict.fromkeys(tuple(sorted(arm.grid)) for arm in plan.arms if arm.trials)
    return _tags([*grids], any(task.target.lower_is_better for task in plan.tasks.values()))


def tags_from_runs(runs: Sequence[Any]) -> dict[str, str]:
    """Work out the same for a stored study whose parent run lacks them."""
    grids = dict[tuple[str, ...], None]()
    for objective in sorted({run.data.params.get("objective", "") for run in runs}):
        own = [run.data.params for run in runs if run.data.params.get("objective") == objective]
        varied = {name for each in own for name in each if each[name] != own[0].get(name)}
        grids[tuple(sorted(varied - {"seed", "task"}))] = None
    keys = {"/".join(key.split("/")[:2]) for run in runs for key in run.data.metrics}
    return _tags([*grids], any(f"validation/{name}" in keys for name in ERROR_METRICS))


def _tags(grids: list[tuple[str, ...]], lowest_first: bool) -> dict[str, str]:
    return {"searched": json.dumps(grids), "best": "lowest" if lowest_first else "highest"}


def study_views(tags: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Return a view of the trials, if there is a search, and one of the seeds, by their stage."""
    grids, views = json.loads(tags["searched"]), {}
    for stage in ["trial"] * bool(grids) + ["seed"]:
        metrics = [_BEST_SCORE, *["test/score"] * (stage == "seed")]
        params = ["objective", *sorted(set().union(*grids)), "task", *["seed"] * (stage == "seed")]
        views[stage] = _charts(grids if stage == "trial" else []) | {
            "selectedColumns": [
                *(f"metrics.`{name}`" for name in metrics),
                *(f"params.`{name}`" for name in params),
                "tags.`status`",
            ],
            "orderByKey": f"metrics.`{_BEST_SCORE}`",
            "orderByAsc": tags["best"] == "lowest",
            "searchFilter": f"tags.study = '{tags['study']}' and tags.stage = '{stage}'",
        }
    return views


def _charts(grids: list[list[str]]) -> dict[str, Any]:
    """Show each objective's settings against their score, and then the curves."""
    parallel = {"type": "PARALLEL", "selectedMetrics": [_BEST_SCORE], "showAllRuns": True}
    charts = [
        _chart(_TRIALS, selectedParams=["objective", *names], **parallel)
        for names in filter(None, grids)
    ]
    line = {"type": "LINE", "xAxisKey": "step", "yAxisKey": "metric", "lineSmoothness": 0}
    charts.append(_chart(_CURVES, metricKey=_SCORE, displayName="validation score", **line))
    # The UI adds a chart for each metric that has none. The filter hides all others but this one.
    charts.append(_chart(_CURVES, metricKey=_BEST_SCORE, deleted=True, **line))
    return {
        "chartsSearchFilter": f"^({_SCORE}|{_BEST_SCORE})$",
        "runsHiddenMode": "SHOW_ALL",
        "compareRunCharts": [chart | {"uuid": f"chart-{n}"} for n, chart in enumerate(charts)],
        "compareRunSections": [
            {"uuid": name, "name": name, "display": True, "isReordered": True, "columns": 1}
            for name in (_TRIALS, _CURVES)
        ],
        "isAccordionReordered": True,
    }


def _chart(section: str, **fields: Any) -> dict[str, Any]:
    return {"metricSectionId": section, "deleted": False, "isGenerated": False} | fields
