"""The views that `infotune ui` links to, in the form that the UI's button for sharing stores."""

from typing import TYPE_CHECKING, Any

from infotune.config import ERROR_METRICS

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SCORE, _BEST_SCORE = "validation/score", "validation/best_score"
_TRIALS, _CURVES = "Settings against the validation score", "Learning curves"


def study_views(
    client: "MlflowClient", experiment: str, study_id: str
) -> dict[str, dict[str, Any]]:
    """Return a view of the trials and one of the seeds, if the study has any, by their stage."""
    views = {}
    for stage in ("trial", "seed"):
        wanted = f"tags.study = '{study_id}' and tags.stage = '{stage}'"
        if runs := client.search_runs([experiment], wanted):
            views[stage] = _table(runs, stage) | _charts(runs) | {"searchFilter": wanted}
    return views


def _table(runs: list[Any], stage: str) -> dict[str, Any]:
    """Show the runs from the best on validation, with the settings in which they differ."""
    params = [run.data.params for run in runs]
    names = sorted({name for each in params for name in each} - {"objective"})
    varied = [name for name in names if len({each[name] for each in params if name in each}) > 1]
    metrics = [_BEST_SCORE, *["test/score"] * (stage == "seed")]
    keys = {"/".join(key.split("/")[:2]) for run in runs for key in run.data.metrics}
    return {
        "selectedColumns": [
            *(f"metrics.`{name}`" for name in metrics),
            *(f"params.`{name}`" for name in ["objective", *varied]),
            "tags.`status`",
        ],
        "orderByKey": f"metrics.`{_BEST_SCORE}`",
        "orderByAsc": any(f"validation/{name}" in keys for name in ERROR_METRICS),
    }


def _charts(runs: list[Any]) -> dict[str, Any]:
    """Show each objective's settings against their score, and then the curves."""
    parallel = {"type": "PARALLEL", "selectedMetrics": [_BEST_SCORE], "showAllRuns": True}
    charts = [
        _chart(_TRIALS, selectedParams=names, **parallel)
        for names in _searched_settings([run.data.params for run in runs])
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


def _searched_settings(trials: list[dict[str, str]]) -> list[list[str]]:
    """List the axes of each objective's chart, which shows every run that has those settings."""
    found: list[list[str]] = []
    for objective in sorted({trial["objective"] for trial in trials if trial}):
        own = [trial for trial in trials if trial.get("objective") == objective]
        varied = [name for name in own[0] if len({trial.get(name) for trial in own}) > 1]
        varied = [name for name in varied if name != "seed"]
        if varied and (axes := ["objective", *sorted(varied)]) not in found:
            found.append(axes)
    return found


def _chart(section: str, **fields: Any) -> dict[str, Any]:
    return {"metricSectionId": section, "deleted": False, "isGenerated": False} | fields
