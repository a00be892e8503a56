"""Show the runs: a live table on a terminal, plain lines when piped."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Self, TextIO

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from infotune.config import describe, show_score
from infotune.messages import as_line, now_doing, user_log
from infotune.search.schedule.eta import seconds_left, seconds_left_of
from infotune.study.analysis_runs import AnalysisRun
from infotune.study.folder import Study
from infotune.study.runs import Run

_STYLES = {"running": "cyan", "pruned": "dim", "failed": "red", "interrupted": "yellow"}
_LINES_AROUND_TABLE = 6
_SECONDS_BETWEEN_FORECASTS = 2  # one reads every run


def _clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def _epochs(run: Run) -> str:
    if run.stopped_at:
        return f"{run.stopped_at.rung:g}/{run.settings['epochs']}"
    inspects = isinstance(run, AnalysisRun) and not run.trains
    return "" if inspects else f"{len(run.epochs)}/{run.settings['epochs']}"


class Progress:
    def __init__(self, study: Study, stream: TextIO) -> None:
        self._study = study
        self._arms = {(arm.task, arm.objective): arm for arm in study.plan.arms}
        self._started = time.monotonic()
        self._ends_at: float | None = None
        self._runs: list[Run] = []  # a copy, since the table is drawn from another thread
        self._stream = stream
        self._doing = ""
        self._next_forecast = 0.0
        self._console = Console(file=stream, markup=False, highlight=False, emoji=False)
        self._live = None
        if stream.isatty() and not self._console.is_dumb_terminal:
            self._live = Live(
                console=self._console,
                get_renderable=self._render,
                refresh_per_second=1,
                redirect_stdout=False,
                redirect_stderr=False,
            )

    def __enter__(self) -> Self:
        if self._live:
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._ends_at = None
        if self._live:
            self._live.stop()

    def show(self, message: logging.LogRecord) -> None:
        """Print a note or a warning above the table."""
        self._console.print(as_line(message), soft_wrap=True)

    def doing(self, activity: str) -> None:
        """Show what the driver is doing while no run trains."""
        now_doing(activity)
        is_new, self._doing = activity != self._doing, activity
        if is_new and not self._live:
            self._console.print(f"[{self._times()}] {activity}", soft_wrap=True)

    def update(self, run: Run) -> None:
        now_doing("training")
        self._doing = ""
        self._runs = self._begun()
        if self._ends_at is None or time.monotonic() >= self._next_forecast:
            self._next_forecast = time.monotonic() + _SECONDS_BETWEEN_FORECASTS
            left = self._seconds_left()
            self._ends_at = None if left is None else time.monotonic() + left
        if run.status == "failed":
            user_log.warning(f"{run.key} failed: {run.reason}")
        elif not self._live:
            self._console.print(self._line(run), soft_wrap=True)

    def _line(self, run: Run) -> str:
        line = f"[{self._times()}] {run.key} "
        if run.status == "running" and not run.epochs:
            if run.early_scores:
                return f"{line}running, step {run.early_scores[-1].steps:,}"
            return f"{line}started {self._searched(run)}".rstrip()
        line += run.status + (f", epoch {epochs}" if (epochs := _epochs(run)) else "")
        if run.validation_score is not None:
            line += f", best validation {show_score(run.validation_score)}"
        kind = self._study.plan.tasks[run.task].scored_as
        return line if run.test_score is None else f"{line}, {kind} {show_score(run.test_score)}"

    def _begun(self) -> list[Run]:
        return list(self._study.runs.values())

    def _planned(self) -> int:
        plan = self._study.plan
        return sum(arm.all_trials + len(plan.seeds_of(arm)) for arm in plan.arms)

    def _seconds_left(self) -> float | None:
        return seconds_left(self._study)

    def _name(self, run: Run) -> str:
        return run.key if len(self._arms) > 1 else run.name

    def _searched(self, run: Run) -> str:
        return describe(self._arms[run.task, run.objective].searched(run.settings))

    def _times(self) -> str:
        now = time.monotonic()
        if self._ends_at is None or self._ends_at <= now:
            return _clock(now - self._started)
        return f"{_clock(now - self._started)}, about {_clock(self._ends_at - now)} left"

    def _render(self) -> RenderableType:
        # rich measures the standard streams, which now lead to the log file.
        with suppress(OSError):  # the terminal has been closed
            columns, lines = os.get_terminal_size(self._stream.fileno())
            self._console.size = (columns or 80, lines or 24)
        runs = self._runs
        room = max(1, self._console.height - _LINES_AROUND_TABLE)
        # When not all fit, show the running ones and then the latest.
        shown = sorted(range(len(runs)), key=lambda i: (runs[i].status == "running", i))[-room:]

        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for heading in ("run", "status", "epoch", "validation", "test"):
            table.add_column(heading, no_wrap=True)
        table.add_column("settings", overflow="fold")
        for run in (runs[index] for index in sorted(shown)):
            table.add_row(
                self._name(run),
                run.status,
                _epochs(run),
                show_score(run.validation_score),
                show_score(run.test_score),
                Text(self._searched(run), no_wrap=True, overflow="ellipsis"),
                style=_STYLES.get(run.status),
            )
        state = self._doing or f"{sum(run.ended for run in runs)} of {self._planned()} runs ended"
        return Group(Text(), table, Text(), Text(f"{state}; {self._times()}"))


class AnalysisProgress(Progress):
    def __init__(
        self, study: Study, analysis_runs: Sequence[AnalysisRun], slots: int, stream: TextIO
    ) -> None:
        self._analysis_runs, self._slots = analysis_runs, slots
        super().__init__(study, stream)

    def _begun(self) -> list[Run]:
        return [run for run in self._analysis_runs if run.status != "waiting"]

    def _planned(self) -> int:
        return len(self._analysis_runs)

    def _seconds_left(self) -> float | None:
        return seconds_left_of(self._study, self._analysis_runs) / self._slots

    def _name(self, run: Run) -> str:
        return run.key.split("/", 2)[2]  # all have the same analysis

    def _searched(self, run: Run) -> str:
        return ""
