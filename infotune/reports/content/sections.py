"""The ablation and analysis tables with their captions, for every form of the report."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from infotune.config import show
from infotune.messages import counted
from infotune.reports.content.tables import Table, aligned
from infotune.reports.content.verdicts import allowance
from infotune.reports.data.analyses import Cell, Findings, Place, order_of
from infotune.reports.data.groups import ComparisonGroup
from infotune.reports.data.results import spread
from infotune.reports.data.summary import Report
from infotune.scoring.significance import differences


class Wording(NamedTuple):
    title: str
    caption: str
    series: str  # the heading of its column, if it has one
    level: str
    unit: str = ""


WORDINGS = {
    "ood": Wording(
        "Out of distribution",
        "The score on the test rows of other data, with no training on it.",
        "",
        "target",
    ),
    "low-data": Wording(
        "Little data",
        "The test score after training on a share of the rows, drawn anew for each seed.",
        "",
        "training rows",
        "%",
    ),
    "label-noise": Wording(
        "Label noise",
        "The test score after training with a share of the labels redrawn at random.",
        "",
        "labels redrawn",
        "%",
    ),
    "robustness": Wording(
        "Robustness",
        "The test score with noise added to each row's word embeddings.",
        "noise",
        "L2 norm",
    ),
    "transfer": Wording(
        "Transfer", "The test score of a new head on the frozen encoder.", "head", "target"
    ),
    "representation": Wording(
        "Representations",
        "Uniformity measures how evenly the encoder spreads the test rows, and lower is better. "
        "The other two rate a k-means clustering of the model's outputs, and higher is better.",
        "measure",
        "",
    ),
    "sensitivity": Wording(
        "Sensitivity",
        "The validation score with one setting changed. * marks the value that the study chose.",
        "setting",
        "value",
    ),
}
# Each objective, and what it lacks of the one before.
_ABLATIONS = (
    {"cifm": "", "ifm": "the perturbation", "ce": "InfoNCE too"},
    {"spc": "", "pc": "the batch entropy", "ce": "the Gaussian code too"},
)
# Numbers have no batch entropy, so there SPC is PC.
_REGRESSION_ABLATIONS = _ABLATIONS[:1]


class Section(NamedTuple):
    title: str
    caption: str
    table: Table
    words: int  # the columns before the figures
    notes: Sequence[str] = ()
    missing: Sequence[str] = ()
    analysis: str = ""
    cells: Sequence[Cell] = ()


def sections_of(report: Report, group: ComparisonGroup) -> list[Section]:
    analysed = (_analysis(findings, group) for findings in report.analyses)
    return [
        *_ablations(group),
        *(section for section in analysed if section.cells or section.missing),
    ]


def analysis_text(report: Report, groups: Sequence[ComparisonGroup], analysis: str) -> str:
    """Format an analysis's tables for the terminal."""
    parts = [
        f"{section.title} on {group.title}\n{aligned(*section.table)}\n\n"
        + "\n".join([section.caption, *section.notes, *section.missing])
        for group in groups
        for section in sections_of(report, group)
        if section.analysis == analysis
    ]
    return "\n\n".join(parts)


def _ablations(group: ComparisonGroup) -> Iterator[Section]:
    entries = {entry.name: entry for entry in group.entries}
    scores = {name: entry.result.test for name, entry in entries.items()}
    is_regression = group.record.target.kind == "regression"
    for steps in _REGRESSION_ABLATIONS if is_regression else _ABLATIONS:
        if not steps.keys() <= scores.keys():
            continue
        names = list(steps)
        rows = [[names[0], "", str(scores[names[0]]), "", ""]]
        for above, name in pairwise(names):
            [found] = differences([(entries[name].sample, entries[above].sample)])
            change, interval = group.signed(found.difference), group.signed(*found.interval or ())
            rows.append([name, steps[name], str(scores[name]), change, interval])
        yield Section(
            f"Ablation of {names[0]}",
            "Each change is from the row above. Each objective has its own chosen settings.",
            Table(["objective", "without", "test", "change", "95% interval"], rows),
            words=2,
        )


def _analysis(findings: Findings, group: ComparisonGroup) -> Section:
    here, wording = (group.task, group.model), WORDINGS[findings.analysis]
    cells = [cell for cell in findings.results if (cell.task, cell.model) == here]
    compared = [c for c in findings.comparisons if (c.task, c.model) == here]
    seeds = max((len(cell.seeds) for cell in cells), default=0)
    marks = {
        (c.objective, c.series, c.level): "↑" if c.difference > 0 else "↓"
        for c in compared
        if c.verdict != "inconclusive"
    }
    if findings.analysis == "sensitivity":
        for entry in group.entries:
            marks |= {(entry.name, *chosen): "*" for chosen in entry.result.settings.items()}
    texts: dict[Place, dict[str, str]] = {}
    for cell in cells:
        text = spread(
            cell.mean, cell.std, digits=3 if findings.analysis == "representation" else None
        )
        text += marks.get((cell.objective, cell.series, cell.level), "")
        text += f" ({len(cell.seeds)} of {seeds} seeds)" * (len(cell.seeds) < seeds)
        texts.setdefault((cell.series, cell.level), {})[cell.objective] = text
    names = list(dict.fromkeys(cell.objective for cell in cells))
    words = [heading for heading in (wording.series, wording.level) if heading]
    rows = [
        [
            *([series] if wording.series else []),
            *([] if level is None else [show(level) + wording.unit]),
            *(texts[series, level].get(name, "") for name in names),
        ]
        for series, level in sorted(texts, key=order_of)
    ]
    caption = wording.caption
    if cells:
        planned = max(len(entry.seeds) for entry in group.entries)
        caption += f" Over {f'{seeds} of ' * (seeds < planned)}{counted(planned, 'seed')}."
    if tested := [c for c in compared if c.p_value is not None]:
        caption += (
            f" ↑ and ↓: above or below {compared[0].against} at p < 0.05, with Holm's correction "
            f"over this analysis. {allowance(tested)}"
        )
    notes, missing = (
        [note.text for note in some if (note.task, note.model) == here]
        for some in (findings.notes, findings.missing)
    )
    table = Table([*words, *names], rows)
    return Section(
        wording.title, caption, table, len(words), notes, missing, findings.analysis, cells
    )
