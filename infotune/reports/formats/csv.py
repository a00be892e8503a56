"""`report.csv`: a row for each task and objective, and one for each baseline."""

import json
from typing import Any

from infotune.reports.data.results import metric_name
from infotune.reports.data.summary import Report

COLUMNS = (
    *("task", "objective", "model", "preset", "metric"),
    *("test_mean", "test_std", "test_values", "validation_mean", "seeds"),
    *("against", "difference", "interval_low", "interval_high"),
    *("p_value", "p_adjusted", "verdict", "seeds_needed"),
    *("trials", "epochs", "seconds", "settings"),
    *("verdict_for_settings", "settings_interval_low", "settings_interval_high", "p_welch"),
)


def flat_rows(report: Report) -> list[list[Any]]:
    comparisons = {(c.task, c.model, c.objective): c for c in report.comparisons}
    rows: list[dict[str, Any]] = []
    for result in report.results:
        row = result.model_dump() | result.budget.model_dump()
        row |= {"metric": result.metric, "seeds": len(result.seeds)}
        row |= {"test_mean": result.test.mean, "test_std": result.test.std}
        row |= {"test_values": json.dumps(result.test.values)}
        row |= {"validation_mean": result.validation.mean}
        if found := comparisons.get((result.task, result.model, result.objective)):
            low, high = found.interval or (None, None)
            row |= found.model_dump() | {"interval_low": low, "interval_high": high}
            low, high = found.interval_for_settings or (None, None)
            row |= {"settings_interval_low": low, "settings_interval_high": high}
        rows.append(row)
    tasks = (task for source in report.studies for task in source.tasks.items())
    metrics = {name: metric_name(record.target.metrics) for name, record in tasks}
    metrics |= {result.task: result.metric for result in report.results}
    for baseline in report.floors:
        scores = {"test_mean": baseline.test_score, "validation_mean": baseline.validation_score}
        rows.append(
            baseline.model_dump()
            | scores
            | {"objective": baseline.method, "metric": metrics[baseline.task]}
        )
    return [
        [json.dumps(row[name]) if name == "settings" else row.get(name) for name in COLUMNS]
        for row in rows
    ]
