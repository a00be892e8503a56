"""What each command does with its flags."""

import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import fields

from infotune.cli.selection import chosen_tasks
from infotune.config import Value
from infotune.errors import StudyFailedError, UsageError
from infotune.search.request import Request
from infotune.study.folder import check_unused


def _study(options: Namespace, command: str) -> None:
    request = request_from(options, command)
    from infotune.cli.outputs import show_report
    from infotune.search.driver import run_study

    if (outcome := run_study(request)) is None:
        return
    study, report = outcome
    if report.results:
        print(file=sys.stderr)
        show_report(report, [study], study.report_folder)
        served = study.manifest.tracking.models if study.manifest.tracking else {}
        for arm in study.plan.arms:
            if study.model_folder(arm).is_dir():
                logged = f" (in MLflow: {served[arm.key]})" if arm.key in served else ""
                print(f"Model:  {study.model_folder(arm)}{logged}")
    if report.failures:
        raise StudyFailedError("\n".join([*report.failures, f"See {study.log_file}"]))


def request_from(options: Namespace, command: str) -> Request:
    if options.out:
        check_unused(options.out)
    overrides: dict[str, list[Value]] = {}
    for name, values in options.set:
        if name in overrides:
            raise UsageError(f"--set names {name} twice. Give its values once, as in {name}=1,2.")
        overrides[name] = values
    same_name = vars(options).keys() & {field.name for field in fields(Request)}
    return Request(
        **{name: getattr(options, name) for name in same_name},
        command=command,
        tasks=chosen_tasks(options),
        objectives=options.objective,
        search=options.subcommand == "search",
        overrides=overrides,
    )


def _report(options: Namespace, command: str) -> None:
    from infotune.cli.outputs import report

    report(options)


def _predict(options: Namespace, command: str) -> None:
    from infotune.cli.outputs import predict

    predict(options)


def _ui(options: Namespace, command: str) -> None:
    from infotune.search.ui import serve_ui

    serve_ui(options.study, options.tracking_uri, options.port)


def _data(options: Namespace, command: str) -> None:
    from infotune.cli.data import show_data

    show_data(options)


def _score(options: Namespace, command: str) -> None:
    from infotune.cli.data import score

    score(options)


COMMANDS: dict[str, Callable[[Namespace, str], None]] = {
    "search": _study,
    "train": _study,
    "report": _report,
    "predict": _predict,
    "data": _data,
    "score": _score,
    "ui": _ui,
}
