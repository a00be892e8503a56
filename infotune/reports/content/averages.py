"""The papers' own question: how the objectives compare on average over several tasks."""

from collections.abc import Sequence

from infotune.reports.content.answers import p_text
from infotune.reports.content.tables import Table
from infotune.reports.data.groups import ComparisonGroup
from infotune.reports.data.results import spread
from infotune.reports.data.summary import Average, Report

_AGAINST = {"better": "beats", "worse": "is worse than"}


def over_tasks(report: Report, groups: Sequence[ComparisonGroup]) -> list[str]:
    """Give each objective's verdict over all tasks, for the backbones of these groups."""
    models, lines = {group.model for group in groups}, []
    for each in report.averages:
        if each.over == "all" and each.difference is not None and each.model in models:
            verb = _AGAINST.get(each.verdict or "", "cannot be told from")
            interval = f" (95% interval {_interval(each)})" if each.interval else ""
            lines.append(
                f"On average over {len(each.tasks)} tasks{_backbone(report, each)}, "
                f"{each.objective} {verb} {each.against}: the difference is "
                f"{each.difference:+.2f} points{interval}."
            )
    return lines + ["That is a t-test with the tasks as the sample."] * bool(lines)


def averages_table(report: Report) -> Table:
    rows = [
        [
            f"{each.over} ({len(each.tasks)}){_backbone(report, each)}",
            each.objective,
            spread(each.mean, each.std),
            "" if each.difference is None else f"{each.difference:+.2f}",
            _interval(each),
            p_text(each.p_adjusted),
            each.verdict or "",
        ]
        for each in report.averages
    ]
    header = ["tasks", "objective", "average"]
    if any(each.against for each in report.averages):
        header += ["difference", "95% interval", "p (Holm)", "verdict"]
    return Table(header, [row[: len(header)] for row in rows])


def _interval(average: Average) -> str:
    return " to ".join(f"{end:+.2f}" for end in average.interval or ())


def _backbone(report: Report, average: Average) -> str:
    return f" with {average.model}" * (len({each.model for each in report.averages}) > 1)
