"""The view that `infotune ui` opens on, in the form that the UI's button for sharing stores."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SCORE, _BEST_SCORE = "validation/score", "validation/best_score"
_TRIALS, _CURVES = "Trials by their settings", "Learning curves"


def study_view(client: "MlflowClient", experiment: str, study_id: str) -> dict[str, Any]:
    """Show each objective's settings against their score, and then the curves."""
    of_study = f"tags.study = '{study_id}'"
    trials = client.search_runs([experiment], f"{of_study} and tags.stage = 'trial'")
    parallel = {"type": "PARALLEL", "selectedMetrics": [_BEST_SCORE], "showAllRuns": True}
    charts = [
        _chart(_TRIALS, selectedParams=names, **parallel)
        for names in _searched_settings([trial.data.params for trial in trials])
    ]
    line = {"type": "LINE", "xAxisKey": "step", "yAxisKey": "metric", "lineSmoothness": 0}
    charts.append(_chart(_CURVES, metricKey=_SCORE, displayName="validation score", **line))
    # The UI adds a chart for each metric that has none. The filter hides all others but this one.
    charts.append(_chart(_CURVES, metricKey=_BEST_SCORE, deleted=True, **line))
    return {
        "searchFilter": of_study,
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
        if varied and (axes := ["objective", *sorted(varied)]) not in found:
            found.append(axes)
    return found


def _chart(section: str, **fields: Any) -> dict[str, Any]:
    return {"metricSectionId": section, "deleted": False, "isGenerated": False} | fields
