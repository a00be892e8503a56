"""The report's tables as rows of text, for the terminal, Markdown and the page alike."""

from typing import NamedTuple

from infotune.config import decimals_for, describe, show_score
from infotune.reports.content.answers import member_title, p_text
from infotune.reports.content.verdicts import comparisons_in
from infotune.reports.data.fairness import duration, folds_in_words
from infotune.reports.data.groups import ComparisonGroup, ObjectiveResult
from infotune.reports.data.results import spread
from infotune.reports.data.summary import Report, Source
from infotune.study.model_to_use import ModelToUse
from infotune.study.versions import differing


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def results_table(report: Report, group: ComparisonGroup) -> Table:
    comparisons, rows = comparisons_in(report, group), []
    for entry in group.entries:
        result, compared = entry.result, ["", "", "", "reference"]
        seeds = str(len(result.seeds))
        if len(result.seeds) < len(entry.study.plan.seeds):
            seeds += f" of {len(entry.study.plan.seeds)}"
        if found := comparisons.get(entry.name):
            interval = group.signed(*found.interval or ())
            compared = [
                group.signed(found.difference),
                interval,
                p_text(found.p_adjusted),
                found.verdict,
            ]
        rows.append([entry.name, str(result.test), str(result.validation), seeds, *compared])
    for baseline in group.baselines.values():
        both = (baseline.test_score, baseline.validation_score)
        scores = map(show_score, both)
        rows.append([baseline.method, *scores, "", "", "", "", "baseline"])
    if group.shipped:
        constant = show_score(group.shipped.constant_score)
        rows.append(["constant", constant, "", "", "", "", "", "baseline"])
    header = ["objective", group.record.scored_as, "validation", "seeds"]
    header += ["difference", "95% interval", "p (Holm)", "verdict"] if comparisons else []
    return Table(header, [row[: len(header)] for row in rows])


def members_table(model: ModelToUse) -> Table:
    """Tabulate what could join the ensemble. The test score grows row by row, as members join."""
    rows, before = [], None
    for each in model.contributions:
        alone = map(show_score, (each.validation_score, each.test_score))
        joined, added = each.joined_score, ""
        if joined is not None and before is not None:
            added = f"{joined - before:+.{decimals_for(joined)}f}"
        weight = f"{each.weight:.0%}" if each.weight else "left out"
        rows.append([member_title(model, each.name), weight, *alone, show_score(joined), added])
        before = joined
    kind = "out-of-fold" if model.scored_rows else "test"
    header = ["member", "weight", "validation, alone", f"{kind}, alone", f"{kind}, so far", "added"]
    return Table(header, rows)


def metrics_table(group: ComparisonGroup) -> Table:
    found = {e.name: e.result.test_metrics | e.result.other_metrics for e in group.entries}
    names = dict.fromkeys(name for metrics in found.values() for name in metrics)
    rows = [[name, *(str(each.get(name, "")) for each in found.values())] for name in names]
    return Table([f"{group.record.scored_as} metric", *found], rows)


def budget_table(group: ComparisonGroup) -> Table:
    rows = []
    for entry in group.entries:
        budget, search = entry.result.budget, entry.result.search
        endings = (
            ", ".join(f"{n} {status}" for status, n in search.trials.items()) if search else ""
        )
        points = "" if not search else "ranges" if search.points is None else f"{search.points:,}"
        time = f"{duration(budget.seconds)} of {budget.device}"
        rows.append([entry.name, str(budget.trials), endings, points, f"{budget.epochs:,}", time])
    return Table(
        ["objective", "trials", "outcomes", "possible settings", "epochs", "device time"], rows
    )


def candidates_table(group: ComparisonGroup) -> Table:
    rows = [
        [
            each.model + " (chosen)" * each.chosen,
            str(each.layers),
            str(each.trained_layers),
            show_score(each.validation_score),
        ]
        for each in group.study.plan.candidates
    ]
    return Table(["candidate", "layers", "trained", "validation, from a sample"], rows)


def seeds_table(entry: ObjectiveResult) -> Table:
    result, model, rows = entry.result, entry.study.model_to_use(entry.arm.task), []
    exported = model.exported.get(entry.name) if model else None
    for run in entry.seeds:
        name = str(run.seed) + " (exported)" * (run.seed == exported)
        scores = [run.validation_score, *run.test_metrics.values()]
        epoch = f"{run.best_epoch} of {len(run.epochs)}"
        rows.append([name, epoch, *map(show_score, scores)])
    kind = entry.study.plan.tasks[entry.arm.task].scored_as
    header = ["seed", "best epoch", "validation", *(f"{kind} {m}" for m in result.metrics)]
    if entry.arm.searches > 1:
        header.append("its search's choice")
        for row, run in zip(rows, entry.seeds, strict=True):
            row.append(describe(entry.arm.searched(run.settings)))
    return Table(header, rows)


def published_table(report: Report, group: ComparisonGroup) -> Table:
    ours = {entry.name: str(entry.result.test) for entry in group.entries}
    for name, baseline in group.baselines.items():
        ours["svm" if name == "tfidf" else name] = show_score(baseline.test_score)
    rows = [
        [
            score.method,
            score.backbone or "",
            spread(score.mean, score.std),
            ours.get(score.method, ""),
            "yes" if score.comparable else f"no, different {', '.join(score.differences)}",
            score.source,
        ]
        for score in report.published
        if (score.task, score.model) == (group.task, group.model)
    ]
    return Table(["method", "backbone", "published", "ours", "comparable", "from"], rows)


def record_lines(source: Source) -> list[str]:
    lines = [f"Study {source.name} ({source.id[:8]}), begun {source.created}."]
    for name, task in source.tasks.items():
        rows = ", ".join(f"{count:,} {split}" for split, count in task.rows.items() if count)
        more = " ".join(filter(None, [folds_in_words(task.folds, task.has_test), task.credit]))
        lines.append(f"{name}: {rows} rows, fingerprint {task.fingerprint[:12]}. {more}")
    lines.append(f"{source.model}, fingerprint {source.model_fingerprint[:12]}.")
    lines.append(", ".join(f"{name} {number}" for name, number in source.versions.items()))
    commands = dict.fromkeys(resume.command for resume in source.resumes)
    lines += [f"Analysed by: {c}" for c in commands if c.startswith("infotune analyze ")]
    for resume in source.resumes:
        if difference := differing(source.versions, resume.versions):
            lines.append(f"Resumed {resume.created} with {difference}.")
    return [line.strip() for line in lines]


def aligned(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
