"""`infotune search` and `infotune train`, as a function."""

import inspect
import textwrap
from collections.abc import Mapping
from typing import Any

import torch

from infotune.api.class_source import code_of
from infotune.api.results import StudyResults
from infotune.errors import StudyFailedError, unknown
from infotune.messages import messages_on_stderr
from infotune.request.training import StudyRequest
from infotune.search.driver.start import run_study
from infotune.search.schedule.budget import TimeBudget


def tune(**keywords: Any) -> StudyResults | Any:
    """Search for the best settings, train them on several seeds, and write the report.

    Each keyword is the flag of that name in `infotune search`, and None gives the flag's default.
    A flag that takes several values also takes a list. `data` may be a pandas DataFrame, a
    `datasets.Dataset`, or a dict of either by split. `objective` may be your subclass of
    `Objective`, and `settings` is a dict. While the study runs, the process's output goes to the
    study's log.

    Args:
        search: False trains the given settings with no search, as `infotune train` does.
    FLAGS

    Returns:
        The finished study, as `load_study` gives it. A dry run gives None.

    Raises:
        UsageError: A keyword or the data is wrong. Nothing has been trained.
        StudyFailedError: Training began, but a result is missing.

    Example:
        >>> study = infotune.tune(task="meld", objective=["ce", "spc"], settings={"epochs": 4})
        >>> study.results[["objective", "test_mean", "verdict"]]
    """
    request = request_from(keywords)
    with messages_on_stderr(), torch.random.fork_rng(devices=[]):
        outcome = run_study(request, TimeBudget.of(request.time_limit))
    if outcome is None:
        return None
    study, report = outcome
    if report.failures:
        raise StudyFailedError("\n".join([*report.failures, f"The rest is in {study.path}"]))
    return StudyResults(study.path)


def request_from(keywords: Mapping[str, Any]) -> StudyRequest:
    for name in keywords:
        if name not in StudyRequest.model_fields:
            raise unknown("keyword", name, StudyRequest.model_fields, owner="tune()")
    values = dict(keywords)
    if (given := values.get("objective")) is not None:
        several = given if isinstance(given, list | tuple) else [given]
        values["objective"] = [code_of(e) if isinstance(e, type) else e for e in several]
    return StudyRequest.checked(values, spell=str)


def _document_keywords() -> None:
    """Let `help` and a notebook's completion show the request's fields as keywords."""
    fields, style = StudyRequest.model_fields, inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(n, style, default=field.default) for n, field in fields.items()]
    tune.__dict__["__signature__"] = inspect.Signature(parameters)
    lines = [f"{name}: {field.description}" for name, field in fields.items() if field.description]
    listed = textwrap.indent("\n".join(lines), 4 * " ")
    tune.__doc__ = (inspect.getdoc(tune) or "").replace("FLAGS", listed)


_document_keywords()
