"""Run a request. Each command's code is imported only when it is needed."""

from importlib import import_module

from infotune.clock import Clock
from infotune.data.names import resolve_tasks
from infotune.request.base import Request
from infotune.request.data import TaskFlags
from infotune.request.results import UiRequest
from infotune.request.training import AnalysisRequest, ResumeRequest, StudyRequest
from infotune.search.schedule.budget import TimeBudget

# The module and the function of each command that trains nothing.
_HANDLERS = {
    "report": ("outputs", "report"),
    "predict": ("models", "predict"),
    "evaluate": ("models", "evaluate"),
    "export": ("models", "export"),
    "list": ("studies", "list_studies"),
    "status": ("studies", "show_status"),
    "data": ("data", "show_data"),
    "score": ("data", "score"),
}


def execute(request: Request, clock: Clock, in_process: bool) -> None:
    if isinstance(request, TaskFlags):
        resolve_tasks(request.task)  # a misspelt name must not wait for the imports
    if request.name in _HANDLERS:
        module, function = _HANDLERS[request.name]
        getattr(import_module(f"infotune.cli.{module}"), function)(request)
    elif isinstance(request, UiRequest):
        from infotune.tracking.ui import serve_ui

        serve_ui(request.study, request.tracking_uri, request.experiment, request.port)
    else:
        _train(request, TimeBudget.of(getattr(request, "time_limit", None), clock), in_process)


def _train(request: Request, budget: TimeBudget, in_process: bool) -> None:
    from infotune.cli.outputs import show_analysis, show_outcome
    from infotune.search.driver.analyze import analyze_study
    from infotune.search.driver.resume import resume_study
    from infotune.search.driver.start import run_study

    match request:
        case StudyRequest():
            if outcome := run_study(request, budget, in_process):
                show_outcome(*outcome)
        case ResumeRequest():
            show_outcome(*resume_study(request, budget, in_process))
        case AnalysisRequest():
            if analysed := analyze_study(request, budget, in_process):
                show_analysis(request.analysis, *analysed)
