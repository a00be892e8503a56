"""`report.md`."""

from collections.abc import Sequence

from infotune.config import describe, show_score
from infotune.reports.content import answers, tables
from infotune.reports.content.averages import averages_table, over_tasks
from infotune.reports.content.sections import sections_of
from infotune.reports.content.shipping import must_know, next_steps
from infotune.reports.data.groups import ComparisonGroup
from infotune.reports.data.results import metric_in_words
from infotune.reports.data.summary import Report
from infotune.reports.formats.escaping import markdown, markdown_code, markdown_table


def render_markdown(report: Report, groups: Sequence[ComparisonGroup]) -> str:
    parts = ["# infotune report", *map(markdown, over_tasks(report, groups))]
    for group in groups:
        parts += _answer(report, group)
    parts += [f"**Missing:** {markdown(failure)}" for failure in report.failures]
    parts.append(markdown(" ".join(answers.provenance(report))))
    if report.averages:
        parts.append(markdown_table(*averages_table(report)))
    for group in groups:
        parts += _group_section(report, group)
    parts += ["## Method", markdown(answers.method(report)), "## Record"]
    for source in report.studies:
        parts += [
            _list(tables.record_lines(source)),
            "To repeat it:",
            markdown_code(source.command),
        ]
    return "\n\n".join(filter(None, parts)) + "\n"


def render_answer(report: Report, groups: Sequence[ComparisonGroup]) -> str:
    """Write the answer on each task for MLflow, which pads no table and wraps no command."""
    parts = [*map(markdown, over_tasks(report, groups))]
    for group in groups:
        first, *others = map(markdown, answers.opening(report, group))
        where = "on test" if group.record.has_test else "out of fold"
        scores = [f"{entry.name}: {entry.result.test} {where}" for entry in group.entries]
        parts += [f"**{first}**", *others, _list(scores)]
        if warnings := must_know(report, group):
            parts += ["Before you ship:", _list(warnings)]
    return "\n\n".join(parts)


def _answer(report: Report, group: ComparisonGroup) -> list[str]:
    first, *others = map(markdown, answers.opening(report, group))
    parts = [" ".join([f"**{first}**", *others])]
    parts += [markdown_table(*tables.results_table(report, group)), _list(must_know(report, group))]
    for text, commands in next_steps(report, group):
        parts += [markdown(text), *map(markdown_code, commands)]
    return parts


def _group_section(report: Report, group: ComparisonGroup) -> list[str]:
    parts = [
        f"## {markdown(group.title)}, by {markdown(metric_in_words(group.metrics))}",
        _list(answers.findings(report, group)),
        markdown(answers.model_to_use(group)),
        *_members(group),
        *(["### The data", _list(group.record.notes)] if group.record.notes else []),
        *(["### The backbone", _list(lines)] if (lines := answers.training_lines(group)) else []),
        markdown_table(*tried) if (tried := tables.candidates_table(group)).rows else "",
    ]
    if group.entries:
        parts += ["### Other metrics", markdown_table(*tables.metrics_table(group))]
        parts += ["### Budget", markdown_table(*tables.budget_table(group))]
    parts.append(_list(answers.caveats(report, group)))
    for section in sections_of(report, group):
        parts += [f"### {section.title}", markdown(section.caption)]
        parts += [markdown_table(*section.table)] if section.table.rows else []
        parts.append(_list([*section.missing, *section.notes]))
    if (published := tables.published_table(report, group)).rows:
        parts += ["### Published scores", markdown_table(*published)]
    for entry in group.entries:
        won = "Settings:"
        if search := entry.result.search:
            score = show_score(search.validation_score)
            won = f"Trial {search.best_trial} won, with {score} on validation:"
        parts += [
            f"### {markdown(entry.name)}",
            won,
            markdown_code(describe(entry.result.settings)),
        ]
        parts.append(markdown_table(*tables.seeds_table(entry)))
    return parts


def _members(group: ComparisonGroup) -> list[str]:
    if not (group.shipped and group.shipped.model.contributions):
        return []
    table = markdown_table(*tables.members_table(group.shipped.model))
    return ["### The ensemble", answers.members_caption(group.shipped.model), table]


def _list(items: Sequence[str]) -> str:
    return "\n".join(f"- {markdown(item)}" for item in items)
