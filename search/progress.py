"""Show the plan, then the runs: a live table on a terminal, plain lines when piped."""

import os
import statistics
import time
from pathlib import Path
from typing import Self, TextIO

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from infotune.config import describe, show
from infotune.study.folder import Study
from infotune.study.plan import Arm, Plan
from infotune.study.runs import Run, best_on_validation

_STYLES = {"running": "cyan", "pruned": "dim", "failed": "red", "interrupted": "yellow"}
_LINES_AROUND_TABLE = 6


def plan_text(plan: Plan, folder: Path, tracking_uri: str) -> str:
    resources = plan.resources
    share = f"{resources.cpus_per_trial:g} CPU"
    if resources.gpus_per_trial:
        share += f" and {resources.gpus_per_trial:g} GPU"
    rows = [("Preset", f"{plan.preset}, with {plan.model}")]
    for name, task in plan.tasks.items():
        counts = " / ".join(f"{count:,} {split}" for split, count in task.rows.items())
        rows += [("Task", f"{name}: {counts}; ranked by {', '.join(task.target.metrics)}")]
        rows += [("", task.credit)] if task.credit else []
        for arm in plan.arms:
            if arm.task == name:
                rows += _arm_rows(arm)
    most = sum((arm.trials + len(plan.seeds)) * _most_epochs(arm) for arm in plan.arms)
    rows += [
        ("Test", f"on seeds {', '.join(map(str, plan.seeds))}"),
        ("Compute", f"at most {most:,} epochs; {resources.concurrency} at once, each with {share}"),
        ("Study", str(folder)),
        ("MLflow", tracking_uri),
    ]
    return "\n".join(f"{label:<9}{text}" for label, text in rows)


def _arm_rows(arm: Arm) -> list[tuple[str, str]]:
    if not arm.trials:
        return [("Train", f"{arm.objective}: {describe(arm.fixed)}")]
    budget = f"{arm.objective}: {arm.trials} of {arm.points} points"
    if arm.first:
        budget += ", the published one first"
    if arm.rungs:
        budget += f"; pruned after epoch {', '.join(map(str, arm.rungs))}"
    grid = " ".join(f"{name}={','.join(map(show, values))}" for name, values in arm.grid.items())
    return [("Search", budget), *([("", grid)] if grid else []), ("", describe(arm.fixed))]


def _most_epochs(arm: Arm) -> int:
    return max(map(int, arm.values("epochs")))


def seconds_left(study: Study) -> float | None:
    """From the epochs so far; None before the first."""
    plan = study.plan
    if not (overall := _pace(list(study.runs.values()))):
        return None
    total = 0.0
    for arm in plan.arms:
        trials, reruns = study.runs_of(arm, "trial"), study.runs_of(arm, "seed")
        most, pace = _most_epochs(arm), _pace(trials) or overall
        winner = best_on_validation(trials)
        if trials and not winner and len(trials) == arm.trials and not _running(trials):
            continue
        ended = [len(run.epochs) for run in trials if run.status in ("completed", "pruned")]
        epochs = (arm.trials - len(trials)) * statistics.fmean(ended or [most])
        epochs += sum(most - len(run.epochs) for run in _running(trials))
        total += epochs * pace / plan.resources.concurrency

        rerun_pace = _pace(reruns) or _pace([winner] if winner else []) or pace
        completed = [len(run.epochs) for run in reruns + trials if run.status == "completed"]
        length = statistics.fmean(completed or [most])
        queue = [max(1, length - len(run.epochs)) for run in _running(reruns)]
        queue += [length] * (len(plan.seeds) - len(reruns))
        # Seeds are few and long, so the last ones leave workers idle, unless other arms fill them.
        workers = [0.0] * plan.resources.concurrency
        for run_epochs in queue:
            workers[workers.index(min(workers))] += run_epochs
        total += rerun_pace * (max(workers) if arm is plan.arms[-1] else statistics.fmean(workers))
    return total


def _running(runs: list[Run]) -> list[Run]:
    return [run for run in runs if run.status == "running"]


def _pace(runs: list[Run]) -> float | None:
    seconds = [epoch.seconds for run in runs for epoch in run.epochs]
    return statistics.fmean(seconds) if seconds else None


def _clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def _score(score: float | None) -> str:
    return "" if score is None else f"{score:.2f}"


class Progress:
    def __init__(self, study: Study, stream: TextIO) -> None:
        self._study = study
        self._arms = {(arm.task, arm.objective): arm for arm in study.plan.arms}
        self._planned = sum(arm.trials + len(study.plan.seeds) for arm in study.plan.arms)
        self._started = time.monotonic()
        self._ends_at: float | None = None
        self._runs: list[Run] = []  # a copy, since the table is drawn from another thread
        self._stream = stream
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

    def warn(self, message: str) -> None:
        self._console.print(f"warning: {message}", soft_wrap=True)

    def update(self, run: Run) -> None:
        self._runs = list(self._study.runs.values())
        left = seconds_left(self._study)
        self._ends_at = None if left is None else time.monotonic() + left
        if run.status == "failed":
            self.warn(f"{run.key} failed: {run.reason}")
        elif not self._live:
            self._console.print(self._line(run), soft_wrap=True)

    def _line(self, run: Run) -> str:
        line = f"[{self._times()}] {run.key} "
        if run.status == "running" and not run.epochs:
            return f"{line}started {self._searched(run)}".rstrip()
        line += f"{run.status}, epoch {len(run.epochs)}/{run.settings['epochs']}"
        if run.validation_score is not None:
            line += f", best validation {run.validation_score:.2f}"
        return line if run.test_score is None else f"{line}, test {run.test_score:.2f}"

    def _searched(self, run: Run) -> str:
        return describe(self._arms[run.task, run.objective].searched(run.settings))

    def _times(self) -> str:
        now = time.monotonic()
        if self._ends_at is None or self._ends_at <= now:
            return _clock(now - self._started)
        return f"{_clock(now - self._started)}, about {_clock(self._ends_at - now)} left"

    def _render(self) -> RenderableType:
        # rich measures the standard streams, which now lead to the log file.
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
                run.key if len(self._arms) > 1 else run.name,
                run.status,
                f"{len(run.epochs)}/{run.settings['epochs']}",
                _score(run.validation_score),
                _score(run.test_score),
                Text(self._searched(run), no_wrap=True, overflow="ellipsis"),
                style=_STYLES.get(run.status),
            )
        ended = len(runs) - len(_running(runs))
        state = f"{ended} of {self._planned} runs ended" if runs else "starting Ray"
        return Group(Text(), table, Text(), Text(f"{state}; {self._times()}"))
