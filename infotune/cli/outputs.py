"""The `report` command, and the summary that ends a study or an analysis."""

import sys
from collections.abc import Sequence
from pathlib import Path

from infotune.errors import StudyFailedError, UsageError
from infotune.messages import user_log
from infotune.reports.content.sections import analysis_text
from infotune.reports.data.groups import comparison_groups
from infotune.reports.data.results import reasons_of
from infotune.reports.data.summary import Report
from infotune.reports.formats.terminal import terminal_text
from infotune.reports.writing import write_report
from infotune.request.results import ReportRequest
from infotune.study.analysis_runs import AnalysisRun
from infotune.study.completeness import check_records, unscored_finalists
from infotune.study.folder import Study


def show_report(
    report: Report, studies: Sequence[Study], folder: Path, against: str | None = None
) -> None:
    groups = comparison_groups(studies, against)
    for gap in (gap for findings in report.analyses for gap in findings.missing):
        user_log.warning(gap.text)
    print(terminal_text(report, groups), end="\n\n")
    for study in studies:
        if study.manifest.storage not in (None, str(study.path)):
            print(f"Copy:   {study.manifest.storage}")
    for shipped in filter(None, (group.shipped for group in groups)):
        tracking, model = shipped.study.manifest.tracking, shipped.model
        uri = tracking.models.get(f"{model.task}/{model.objective}") if tracking else None
        if (place := shipped.study.path / model.folder).is_dir():
            print(f"Model:  {place}" + f" (in MLflow: {uri})" * bool(uri))
    print(f"Report: {folder / 'report.html'}")


def show_outcome(study: Study, report: Report) -> None:
    if report.results or report.models_to_use:
        print(file=sys.stderr)
        show_report(report, [study], study.report_folder)
    if report.failures:
        raise StudyFailedError("\n".join([*report.failures, f"See {study.log_file}"]))


def show_analysis(
    name: str, study: Study, report: Report, analysis_runs: Sequence[AnalysisRun]
) -> None:
    print(file=sys.stderr)
    print(analysis_text(report, comparison_groups([study]), name))
    print(f"Figures: {study.analyses_folder / name}.json")
    print(f"Report:  {study.report_folder / 'report.html'}")
    if failed := [run for run in analysis_runs if run.status == "failed"]:
        raise StudyFailedError(
            f"{len(failed)} of {len(analysis_runs)} runs failed, and count in no figure. "
            f"{reasons_of(failed)}\nSee {study.log_file}"
        )


def report(request: ReportRequest) -> None:
    studies = [Study.open(path) for path in dict.fromkeys(p.resolve() for p in request.studies)]
    for study in studies:
        check_records(study)
        for file in unscored_finalists(study):
            user_log.warning(f"{file} is missing. `{study.resume_command}` scores that finalist.")
    if len(studies) > 1 and not request.out:
        raise UsageError("a joined report belongs to none of its studies. Give it --out DIR.")
    folder = request.out or studies[0].report_folder
    try:
        written = write_report(studies, folder, request.against)
    except OSError as error:
        raise UsageError(
            f"cannot write {folder} ({error.strerror}). Give --out another."
        ) from error
    show_report(written, studies, folder, request.against)
    for failure in written.failures:
        user_log.warning(failure)
