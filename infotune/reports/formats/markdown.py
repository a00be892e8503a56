"""`report.md`."""

from collections.abc import Sequence

from infotune.config import describe
from infotune.reports.content import answers, tables
from infotune.reports.content.sections import exhibits_of
from infotune.reports.data.groups import Contest
from infotune.reports.data.summary import Report
from infotune.reports.formats.escaping import markdown, markdown_code, markdown_table


def render_markdown(report: Report, contests: Sequence[Contest]) -> str:
    parts = ["# infotune report"]
    parts += [f"**{markdown(answers.headline(report, contest))}**" for contest in contests]
    parts += [f"**Missing:** {markdown(failure)}" for failure in report.failures]
    parts.append(markdown(" ".join(answers.provenance(report))))
    if report.averages:
        parts.append(markdown_table(*tables.averages_table(report)))
    for contest in contests:
        parts += _contest(report, contest)
    parts += ["## Method", markdown(answers.METHOD), "## Record"]
    for source in report.studies:
        parts += [
            _list(tables.record_lines(source)),
            "To repeat it:",
            markdown_code(source.command),
        ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _contest(report: Report, contest: Contest) -> list[str]:
    parts = [
        f"## {markdown(contest.title)}, by {markdown(contest.entries[0].result.metric)}",
        markdown_table(*tables.results_table(report, contest)),
        _list(answers.findings(report, contest)),
        "### Budget",
        markdown_table(*tables.budget_table(contest)),
        _list(answers.caveats(report, contest)),
    ]
    for shown in exhibits_of(report, contest):
        parts += [f"### {shown.title}", markdown(shown.caption)]
        parts += [markdown_table(*shown.table)] if shown.table.rows else []
        parts.append(_list([*shown.missing, *shown.notes]))
    if (published := tables.published_table(report, contest)).rows:
        parts += ["### Published scores", markdown_table(*published)]
    for entry in contest.entries:
        won = "Settings:"
        if search := entry.result.search:
            won = (
                f"Trial {search.best_trial} won, with {search.validation_score:.2f} on validation:"
            )
        parts += [
            f"### {markdown(entry.name)}",
            won,
            markdown_code(describe(entry.result.settings)),
        ]
        parts.append(markdown_table(*tables.seeds_table(entry)))
    return parts


def _list(items: Sequence[str]) -> str:
    return "\n".join(f"- {markdown(item)}" for item in items)
