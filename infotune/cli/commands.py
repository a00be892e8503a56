"""What each command does with its flags."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import fields
from importlib import import_module
from typing import Any

from infotune.cli.selection import chosen_targets, chosen_tasks
from infotune.search.options import by_name
from infotune.search.request import AnalysisRequest, Request, ResumeRequest, RunOptions, seeds_for
from infotune.study.folder import check_unused


def _study(options: Namespace, command: str) -> None:
    request = request_from(options, command)
    from infotune.cli.outputs import show_outcome
    from infotune.search.driver.start import run_study

    if outcome := run_study(request):
        show_outcome(*outcome)


def _resume(options: Namespace, command: str) -> None:
    request = ResumeRequest(**_fields_in(options, ResumeRequest), command=command)
    from infotune.cli.outputs import show_outcome
    from infotune.search.driver.resume import resume_study

    show_outcome(*resume_study(request))


def _analyze(options: Namespace, command: str) -> None:
    given = _fields_in(options, AnalysisRequest)
    given["vary"] = by_name("--vary", options.vary)
    request = AnalysisRequest(**given, targets=chosen_targets(options), command=command)
    from infotune.cli.outputs import show_analysis
    from infotune.search.driver.analyze import analyze_study

    if outcome := analyze_study(request):
        show_analysis(request.analysis, *outcome)


def _fields_in(options: Namespace, request: type[RunOptions]) -> dict[str, Any]:
    same_name = vars(options).keys() & {field.name for field in fields(request)}
    return {name: getattr(options, name) for name in same_name}


def request_from(options: Namespace, command: str) -> Request:
    if options.out:
        check_unused(options.out)
    given = _fields_in(options, Request)
    given["seeds"] = seeds_for(given.get("searches", 1), options.seeds)
    return Request(
        **given,
        command=command,
        tasks=chosen_tasks(options),
        objectives=options.objective,
        search=options.subcommand == "search",
        overrides=by_name("--set", options.set),
    )


def _in(module: str, name: str) -> Callable[[Namespace, str], None]:
    """Refer to a command that needs only its flags, and import it when it runs."""
    return lambda options, _: getattr(import_module(f"infotune.cli.{module}"), name)(options)


def _ui(options: Namespace, command: str) -> None:
    from infotune.tracking.ui import serve_ui

    serve_ui(options.study, options.tracking_uri, options.experiment, options.port)


COMMANDS: dict[str, Callable[[Namespace, str], None]] = {
    "search": _study,
    "train": _study,
    "resume": _resume,
    "analyze": _analyze,
    "report": _in("outputs", "report"),
    "predict": _in("models", "predict"),
    "evaluate": _in("models", "evaluate"),
    "export": _in("models", "export"),
    "list": _in("studies", "list_studies"),
    "status": _in("studies", "show_status"),
    "data": _in("data", "show_data"),
    "score": _in("data", "score"),
    "ui": _ui,
}
