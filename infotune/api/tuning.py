"""`infotune search`, as a function."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from infotune.api.results import StudyResults
from infotune.cli.commands import request_from
from infotune.cli.parser import build_parser
from infotune.config import Value, show
from infotune.errors import StudyFailedError, UsageError
from infotune.messages import messages_on_stderr
from infotune.search.driver.start import run_study


def tune(
    *,
    objective: str | Sequence[str],
    settings: Mapping[str, Value | Sequence[Value]] | None = None,
    search: bool = True,
    **flags: Any,
) -> StudyResults:
    """Run `infotune search`, or with `search=False` `infotune train`, and return the study.

    `settings` is `--set`. Any other keyword is the flag of that name: `task="meld"`,
    `data="reviews.csv"`, `text_pair="reply"`, `trials=20`, `skip_unlabelled=True`.
    """
    if flags.get("dry_run") or flags.get("help"):
        raise UsageError("tune() always trains. Use the command line for --dry-run and --help.")
    arguments = ["search" if search else "train", *_flags({"objective": objective, **flags})]
    for name, values in (settings or {}).items():
        arguments += ["--set", f"{name}={_text(name, values)}"]
    # Through the parser, so that the checks are the same, and the command repeats the study.
    options = build_parser().parse_args(arguments)
    with messages_on_stderr():
        outcome = run_study(request_from(options, shlex.join(["infotune", *arguments])))
    assert outcome is not None, "only a dry run has none"
    study, report = outcome
    if report.failures:
        raise StudyFailedError("\n".join([*report.failures, f"The rest is in {study.path}"]))
    return StudyResults(study.path)


def _flags(flags: Mapping[str, Any]) -> Iterator[str]:
    for name, value in flags.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            yield flag
        elif value is not None and value is not False:
            yield f"{flag}={_text(name, value)}"


def _text(name: str, value: Any) -> str:
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if getattr(value, "ndim", 2) < 2:  # NumPy's numbers and vectors
        value = value.tolist()
    if isinstance(value, Value):
        return show(value)
    if isinstance(value, Sequence):
        return ",".join(_text(name, item) for item in value)
    raise UsageError(
        f"{name} is a {type(value).__name__}. Give a number, a name, a file's path or a list."
    )
