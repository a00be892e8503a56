"""Write a report in all of its forms."""

from collections.abc import Sequence
from pathlib import Path

from infotune.reports.data.groups import comparison_groups
from infotune.reports.data.summary import Report, summarise
from infotune.reports.formats.csv import COLUMNS, flat_rows
from infotune.reports.formats.html import render_page
from infotune.reports.formats.latex import render_latex
from infotune.reports.formats.markdown import render_markdown
from infotune.study.files import write_csv, write_json, write_text
from infotune.study.folder import Study


def write_report(studies: Sequence[Study], folder: Path) -> Report:
    groups = comparison_groups(studies)
    report = summarise(studies, groups)
    # All are made before any is written, so that a fault leaves the earlier report whole.
    forms = {"md": render_markdown, "tex": render_latex, "html": render_page}
    texts = {suffix: render(report, groups) for suffix, render in forms.items()}
    write_json(folder / "report.json", report.model_dump(mode="json"))
    write_csv(folder / "report.csv", COLUMNS, flat_rows(report))
    for suffix, text in texts.items():
        write_text(folder / f"report.{suffix}", text)
    return report


def write_study_report(study: Study) -> Report:
    """Write the report into the study's folder, with a file for each analysis."""
    report = write_report([study], study.report_folder)
    for findings in report.analyses:
        file = study.analyses_folder / f"{findings.analysis}.json"
        write_json(file, findings.model_dump(mode="json"))
    return report
