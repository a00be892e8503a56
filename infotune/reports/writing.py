"""Write a report in all of its forms."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from infotune.reports.data.groups import ComparisonGroup, comparison_groups
from infotune.reports.data.summary import Report, summarise
from infotune.reports.data.suspects import SUSPECTS, suspects_table
from infotune.reports.formats.csv import COLUMNS, flat_rows
from infotune.reports.formats.html import render_page, without_rows
from infotune.reports.formats.latex import render_latex
from infotune.reports.formats.markdown import render_answer, render_markdown
from infotune.study.files import as_json, csv_lines
from infotune.study.folder import Study
from infotune.study.own_files import write_own


class SharedReport(NamedTuple):
    """A report, and its files as others may see them: with no row's text."""

    report: Report
    files: dict[str, str]  # by their place in the study
    answer: str  # in Markdown


def write_report(studies: Sequence[Study], folder: Path, against: str | None = None) -> Report:
    return _write(studies, folder, against)[0]


def write_study_report(study: Study) -> SharedReport:
    """Write the report and a file for each analysis into the study's folder."""
    report, groups, texts = _write([study], study.report_folder)
    analyses = {f"{f.analysis}.json": as_json(f.model_dump(mode="json")) for f in report.analyses}
    write_own(study.analyses_folder, {n: text.encode() for n, text in analyses.items()}, study.path)
    texts["report.html"] = without_rows(texts["report.html"])
    shared = {f"report/{name}": text for name, text in texts.items()}
    shared |= {f"analyses/{name}": text for name, text in analyses.items()}
    return SharedReport(
        report, shared | {"trials.csv": study.trials_csv()}, render_answer(report, groups)
    )


def _write(
    studies: Sequence[Study], folder: Path, against: str | None = None
) -> tuple[Report, list[ComparisonGroup], dict[str, str]]:
    groups = comparison_groups(studies, against)
    report = summarise(studies, groups)
    texts = {
        "report.json": as_json(report.model_dump(mode="json")),
        "report.csv": csv_lines([COLUMNS, *flat_rows(report)]),
        "report.md": render_markdown(report, groups),
        "report.tex": render_latex(report, groups),
        "report.html": render_page(report, groups),
    }
    is_own = folder.resolve() == studies[0].report_folder
    place, study = (folder.resolve(), studies[0].path) if is_own else (folder, None)
    files = dict(texts)  # and the suspects, whose texts are never shared
    if is_own and (suspects := suspects_table(groups)):
        files[SUSPECTS] = csv_lines([[*suspects], *zip(*suspects.values(), strict=True)])
    write_own(place, {name: text.encode() for name, text in files.items()}, study)
    return report, groups, texts
