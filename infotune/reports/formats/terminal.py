"""The report as the terminal shows it."""

import textwrap
from collections.abc import Sequence

from infotune.reports.content import answers, tables
from infotune.reports.content.averages import averages_table, over_tasks
from infotune.reports.content.shipping import must_know, next_steps
from infotune.reports.data.groups import ComparisonGroup
from infotune.reports.data.summary import Report

_WIDTH = 100


def terminal_text(report: Report, groups: Sequence[ComparisonGroup]) -> str:
    parts = []
    for group in groups:
        parts.append("\n".join(answers.opening(report, group)))
        parts.append(tables.aligned(*tables.results_table(report, group)))
        if group.shipped and group.shipped.model.contributions:
            parts.append(tables.aligned(*tables.members_table(group.shipped.model)))
        steps = next_steps(report, group, full_paths=True)
        sections = {
            "Before you ship": must_know(report, group),
            "What to try next": ["\n    ".join([text, *commands]) for text, commands in steps],
            "Details": [
                answers.model_to_use(group),
                *answers.findings(report, group),
                *answers.caveats(report, group),
            ],
        }
        parts += ["\n- ".join([title, *lines]) for title, lines in sections.items() if lines]
    if report.averages:
        parts.append(tables.aligned(*averages_table(report)))
        parts += filter(None, ["\n".join(over_tasks(report, groups))])
    preset, *departures = answers.provenance(report)
    brief = [textwrap.shorten(line, _WIDTH, placeholder=" and more.") for line in departures]
    return "\n\n".join([*parts, "\n".join([preset, *brief])])
