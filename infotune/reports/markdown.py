"""Write `report.json` and `report.md`."""

import re
from collections.abc import Sequence

from infotune.config import describe
from infotune.reports.summary import Report, Result, summarise
from infotune.reports.tables import HEADER, provenance, result_rows
from infotune.study.files import write_json, write_text
from infotune.study.folder import Study


def write_report(study: Study) -> Report:
    report = summarise(study)
    write_json(study.report_folder / "report.json", report.model_dump(mode="json"))
    write_text(study.report_folder / "report.md", render(study, report))
    return report


def render(study: Study, report: Report) -> str:
    parts = ["# infotune report", _escape(" ".join(provenance(report)))]
    parts += [f"**Failed:** {_escape(failure)}" for failure in report.failures]
    if report.results:
        parts += [
            _table(HEADER, result_rows(report)),
            "Scores are in percent: the mean ± sample standard deviation over seeds. "
            "Validation chose the settings, each seed's epoch and the exported seed.",
        ]
    for result in report.results:
        parts += _details(study, result)
    parts += ["## Record", *_record(study)]
    return "\n\n".join(parts) + "\n"


def _details(study: Study, result: Result) -> list[str]:
    parts = [_escape(f"## {result.task}, {result.objective}")]
    if search := result.search:
        endings = ", ".join(f"{count} {status}" for status, count in search.trials.items())
        parts.append(
            f"The search tried {sum(search.trials.values())} of {search.points} points "
            f"({endings}) in {search.epochs} epochs. Trial {search.best_trial} won, "
            f"with {search.validation_score:.2f} on validation."
        )
    parts.append(f"Settings: `{describe(result.settings)}`")
    rows = []
    for seed in result.seeds:
        run = study.runs[f"{result.task}/{result.objective}/seed-{seed}"]
        name = f"{seed} (exported)" if seed == result.exported_seed else str(seed)
        scores = [run.validation_score, *run.test_metrics.values()]
        epoch = f"{run.best_epoch} of {len(run.epochs)}"
        rows.append([name, epoch, *(f"{score:.2f}" for score in scores)])
    header = ["seed", "best epoch", "validation", *(f"test {name}" for name in result.metrics)]
    return [*parts, _table(header, rows)]


def _record(study: Study) -> list[str]:
    manifest, plan = study.manifest, study.plan
    items = []
    for name, task in plan.tasks.items():
        rows = ", ".join(f"{count:,} {split}" for split, count in task.rows.items())
        items.append(f"{name}: {rows} rows, fingerprint {task.fingerprint[:12]}. {task.credit}")
    items += [
        f"Backbone fingerprint {plan.model_fingerprint[:12]}; trained on {plan.resources.device}.",
        ", ".join(f"{name} {number}" for name, number in manifest.versions.items()),
    ]
    command = "\n".join(f"    {line}" for line in manifest.command.splitlines())
    return ["\n".join(f"- {_escape(item.strip())}" for item in items), "Command:", command]


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_escape, line))} |" for line in lines)


def _escape(text: str) -> str:
    # An underscore inside a word starts no emphasis.
    marks = r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(marks, r"\\\g<0>", " ".join(text.split()))
