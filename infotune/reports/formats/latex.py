"""`report.tex`: booktabs tables that compile by themselves, and under `\\input`."""

from collections.abc import Sequence

from infotune.config import show_score
from infotune.reports.content import answers, tables, verdicts
from infotune.reports.content.averages import over_tasks
from infotune.reports.content.sections import Section, sections_of
from infotune.reports.content.shipping import limits_of_the_verdict
from infotune.reports.data.fairness import layers_in_words
from infotune.reports.data.groups import ComparisonGroup
from infotune.reports.data.results import spread
from infotune.reports.data.summary import Report
from infotune.reports.formats.escaping import latex

_OPENING = r"""% Compile this file by itself, or \input it in a document that loads booktabs.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \let\infotuneend\relax
\else
  \documentclass{article}\usepackage{booktabs}\begin{document}
  \def\infotuneend{\end{document}}
\fi"""
_IN_A_ROW = 4  # columns of figures
_BETWEEN_BLOCKS = "\n\\par\\medskip\n"
_MARKS = {"better": r"$^{\uparrow}$", "worse": r"$^{\downarrow}$", "inconclusive": ""}


def render_latex(report: Report, groups: Sequence[ComparisonGroup]) -> str:
    parts, groups = [_OPENING], [group for group in groups if group.entries]
    for model in dict.fromkeys(group.model for group in groups):
        own = [group for group in groups if group.model == model]
        body = _one_task(report, own[0]) if len(own) == 1 else _several_tasks(report, own)
        notes = "".join(rf"\par {latex(note)}" + "\n" for note in _notes(report, own))
        below = rf"\par\medskip\begin{{minipage}}{{\linewidth}}\footnotesize{notes}\end{{minipage}}"
        parts.append(_float(_caption(report, own), "\n".join([body, *[below] * bool(notes)])))
    for group in groups:
        parts += [_section_table(group, e) for e in sections_of(report, group) if e.table.rows]
    return "\n".join([*parts, "" if groups else "No results.", r"\infotuneend"]) + "\n"


def _caption(report: Report, groups: Sequence[ComparisonGroup]) -> str:
    model = groups[0].model
    results = [entry.result for group in groups for entry in group.entries]
    counts = sorted({len(result.seeds) for result in results})
    seeds = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
    over = "one seed" if counts == [1] else f"mean ± sample standard deviation over {seeds} seeds"
    tasks_of: dict[str, list[str]] = {}
    for result in {result.task: result for result in results}.values():
        tasks_of.setdefault(result.metric, []).append(result.task)
    scores = "Test " + "; ".join(f"{name} on {', '.join(own)}" for name, own in tasks_of.items())
    if no_test := [group.task for group in groups if not group.record.has_test]:
        scores += f" (out of fold on {', '.join(no_test)})"
    presets = ", ".join(dict.fromkeys(result.preset for result in results))
    errors = [group.task for group in groups if group.record.target.lower_is_better]
    unit = f"lower is better on {', '.join(errors)}" if errors else "%"
    caption = latex(f"{scores} ({unit}) with {model} under the {presets} preset: {over}.")
    tested = [c for c in report.comparisons if c.model == model and c.p_value is not None]
    if against := sorted({c.against for c in tested}):
        test = f"against {latex(', '.join(against))}, with Holm's correction"
        marks = r"$\uparrow$ and $\downarrow$: $p < 0.05$" if groups[1:] else "Each $p$ is"
        caption += f" {marks} {test}. {latex(verdicts.allowance(tested))}"
    return caption


def _notes(report: Report, groups: Sequence[ComparisonGroup]) -> list[str]:
    """Say what the figures alone would hide: the average's test, and how the runs were limited."""
    tasks_of: dict[str, list[str]] = {}
    for group in groups:
        layers = layers_in_words(group.entries[0].arm)
        own = [layers, *limits_of_the_verdict(report, group), *answers.caveats(report, group)]
        for note in filter(None, own):
            tasks_of.setdefault(note, []).append(group.task)
    return over_tasks(report, groups) + [
        f"On {', '.join(tasks)}: " * (len(tasks) < len(groups)) + note
        for note, tasks in tasks_of.items()
    ]


def _float(caption: str, body: str) -> str:
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\small\setlength{\tabcolsep}{3.5pt}\setlength{\belowcaptionskip}{5pt}",
        rf"\caption{{{caption}}}",
    ]
    return "\n".join([*lines, body, r"\end{table}"])


def _section_table(group: ComparisonGroup, section: Section) -> str:
    words, lines = section.words, [section.table.header, *section.table.rows]
    caption = f"{section.title} on {group.task} with {group.model}. {section.caption}"
    blocks = [
        _tabular([list(map(_cell, line[:words] + line[at : at + _IN_A_ROW])) for line in lines])
        for at in range(words, len(lines[0]), _IN_A_ROW)
    ]
    return _float(latex(" ".join([caption, *section.missing])), _BETWEEN_BLOCKS.join(blocks))


def _one_task(report: Report, group: ComparisonGroup) -> str:
    header, rows = tables.results_table(report, group)
    kept = [place for place, name in enumerate(header) if name not in ("validation", "seeds")]
    return _tabular([[_cell(line[place]) for place in kept] for line in [header, *rows]])


def _several_tasks(report: Report, groups: Sequence[ComparisonGroup]) -> str:
    """As in the papers: a row for each method and a column for each task."""
    columns: list[tuple[str, dict[str, str]]] = []
    for group in groups:
        found = verdicts.comparisons_in(report, group)
        cells = {
            entry.name: _cell(str(entry.result.test))
            + (_MARKS[found[entry.name].verdict] if entry.name in found else "")
            for entry in group.entries
        }
        baselines = {name: _cell(show_score(b.test_score)) for name, b in group.baselines.items()}
        columns.append((group.task, baselines | cells))
    averages = [average for average in report.averages if average.model == groups[0].model]
    for over in dict.fromkeys(average.over for average in averages):
        cells = {
            a.objective: _cell(spread(a.mean, a.std)) + _MARKS[a.verdict or "inconclusive"]
            for a in averages
            if a.over == over
        }
        columns.append(("average" if over == "all" else over, cells))
    methods = dict.fromkeys(name for _, cells in columns for name in cells)
    blocks = []
    for start in range(0, len(columns), _IN_A_ROW):
        block = columns[start : start + _IN_A_ROW]
        rows = [[latex(name), *(cells.get(name, "--") for _, cells in block)] for name in methods]
        blocks.append(_tabular([["objective", *(latex(title) for title, _ in block)], *rows]))
    return _BETWEEN_BLOCKS.join(blocks)


def _cell(text: str) -> str:
    words = [
        f"$-${latex(w[1:])}" if w[0] == "-" and w[1:2].isdigit() else latex(w) for w in text.split()
    ]
    return " ".join(words)


def _tabular(lines: list[list[str]]) -> str:
    header, *rows = (" & ".join(line) + r" \\" for line in lines)
    opening = rf"\begin{{tabular}}{{l{'c' * (len(lines[0]) - 1)}}}"
    return "\n".join(
        [opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    )
