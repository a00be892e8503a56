"""The plots of a study's trials and seeds."""

from itertools import accumulate, cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter

from infotune.config import Range, show
from infotune.data.stored_predictions import stored_predictions
from infotune.reports.data.groups import ComparisonGroup, ObjectiveResult
from infotune.reports.data.mistakes import TestedRows
from infotune.reports.plots.canvas import GREY, WIDTH, as_svg, colour_of, panels_for
from infotune.scoring.calibration import BINS, reliability
from infotune.study.runs import Run, Stage, best_on_validation, ranked_on_validation

_MARKERS = {"pruned": "x", "failed": "v", "interrupted": "s", "running": ">"}
_BASELINE_LINES: list[Any] = ["--", ":", "-.", (0, (8, 2)), (0, (1, 3))]
MOST_DOTS = 600
MOST_TARGETS = 6


def with_curves(group: ComparisonGroup, stage: Stage) -> list[ObjectiveResult]:
    """List the objectives that have more to draw than a dot for each run."""
    return [e for e in group.entries if any(len(run.epochs) > 1 for run in _runs(e, stage))]


def with_trials(group: ComparisonGroup) -> list[ObjectiveResult]:
    scored = ((entry, ranked_on_validation(entry.trials)) for entry in group.entries)
    return [entry for entry, trials in scored if entry.result.search and len(trials) > 1]


def fills_several_bins(tested: TestedRows) -> bool:
    assert tested.confidence is not None
    return len(reliability(tested.confidence, tested.labels == tested.guesses).rows) > 1


@as_svg
def seeds_plot(group: ComparisonGroup) -> Figure:
    entries = group.entries
    figure, [axes] = panels_for(1, height=0.9 + 0.45 * len(entries))
    for row, entry in enumerate(entries):
        test, colour = entry.result.test, colour_of(group, entry.name)
        # Each seed at its own height, so that equal scores do not hide each other.
        heights = row + np.linspace(-0.16, 0.16, len(test.values) + 2)[1:-1]
        axes.scatter(test.values, heights, s=42, color=colour, alpha=0.75, linewidths=0)
        axes.plot([test.mean] * 2, [row - 0.33, row + 0.33], color=colour, linewidth=2)
    for baseline, style in zip(group.baselines.values(), cycle(_BASELINE_LINES)):
        axes.axvline(
            baseline.test_score, color=GREY, linestyle=style, label=f"{baseline.method} baseline"
        )
    if group.baselines:
        figure.legend(loc="outside upper right", ncols=3)
    axes.set_yticks(range(len(entries)), [entry.name for entry in entries])
    axes.set(ylim=(len(entries) - 0.5, -0.5), xlabel=f"{group.record.scored_as} score")
    axes.grid(axis="y", visible=False)
    return figure


@as_svg
def curves_plot(group: ComparisonGroup, stage: Stage) -> Figure:
    entries = with_curves(group, stage)
    figure, panels = panels_for(len(entries), height=2.9, most_columns=3)
    for axes, entry in zip(panels, entries, strict=True):
        runs = [run for run in _runs(entry, stage) if run.epochs]
        winner, colour = best_on_validation(runs), colour_of(group, entry.name)
        for run in sorted(runs, key=lambda run: run is winner):
            scores = [epoch.score for epoch in run.epochs]
            style: Any = {"color": colour, "linewidth": 1, "alpha": 0.45}
            if run is winner:
                style = {"color": colour, "linewidth": 2.6}
            elif run.status != "completed":
                style["color"] = GREY
                axes.scatter(len(scores), scores[-1], **_mark(run, colour), zorder=3)
            axes.plot(range(1, len(scores) + 1), scores, marker=".", markersize=3, **style)
        axes.set(title=entry.name, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panels[0].set_ylabel("validation score")
    statuses = {run.status for entry in entries for run in _runs(entry, stage)}
    handles = [
        Line2D([], [], color="black", linewidth=2.6, label="best"),
        Line2D([], [], color="black", linewidth=1, alpha=0.45, label="others"),
        *(
            Line2D([], [], color="black", linestyle="", marker=marker, label=status)
            for status, marker in _MARKERS.items()
            if status in statuses
        ),
    ]
    figure.legend(handles=handles, loc="outside upper right", ncols=len(handles))
    return figure


@as_svg
def compute_plot(group: ComparisonGroup) -> Figure:
    figure, panels = panels_for(2, height=2.9)
    searched = with_trials(group)
    longest = max(sum(run.seconds for run in entry.trials) for entry in searched)
    unit, seconds = "seconds", 1
    if longest > 120:
        unit, seconds = ("hours", 3600) if longest > 7200 else ("minutes", 60)
    for entry in searched:
        scores = [
            run.validation_score if run.status in ("completed", "pruned") else None
            for run in entry.trials
        ]
        better = np.fmin if group.record.target.lower_is_better else np.fmax
        best = better.accumulate(np.array(scores, float))
        costs: tuple[list[float], ...] = (
            [len(run.epochs) for run in entry.trials],
            [r.seconds / seconds for r in entry.trials],
        )
        for axes, cost in zip(panels, costs, strict=True):
            style: Any = {"color": colour_of(group, entry.name), "marker": "o", "markersize": 3}
            axes.step(list(accumulate(cost)), best, where="post", label=entry.name, **style)
    panels[0].set(xlabel="epochs", ylabel="best validation score", xlim=(0, None))
    panels[1].set(xlabel=f"device time in {unit}", xlim=(0, None))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=6)
    return figure


@as_svg
def effects_plot(group: ComparisonGroup, entry: ObjectiveResult) -> Figure:
    grid, colour = entry.arm.grid, colour_of(group, entry.name)
    figure, panels = panels_for(len(grid), height=2.2, most_columns=4, fewest_columns=4)
    trials = [run for run in entry.trials if run.status in ("completed", "pruned")]
    winner = best_on_validation(trials)
    for axes, (name, values) in zip(panels, grid.items(), strict=True):
        for status in ("completed", "pruned"):
            if runs := [run for run in trials if run.status == status]:
                places = [_place(values, run.settings[name]) for run in runs]
                scores = [run.validation_score or 0.0 for run in runs]
                axes.scatter(places, scores, **_mark(runs[0], colour))
        if winner:
            at = (_place(values, winner.settings[name]), winner.validation_score or 0.0)
            axes.scatter(*at, s=110, facecolors="none", edgecolors="black", clip_on=False)
        if not isinstance(values, Range):
            labels = [show(value) for value in values]
            crowded = len(values) * max(map(len, labels)) > 22
            axes.set_xticks(range(len(values)), labels, rotation=45 * crowded)
            axes.set_xlim(-0.5, len(values) - 0.5)
        elif values.log:
            axes.set_xscale("log")
            axes.set_xticks(np.geomspace(values.low, values.high, 3))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:.3g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_xlabel(name)
        axes.set_ymargin(0.12)  # room for the ring
    panels[0].set_ylabel("validation score")
    return figure


@as_svg
def scatter_plot(group: ComparisonGroup, entry: ObjectiveResult) -> Figure:
    names = group.record.target.names[:MOST_TARGETS]
    _, labels, guesses = stored_predictions(entry.study, entry.exported)
    rows = np.random.default_rng(0).permutation(len(labels))[:MOST_DOTS]
    figure, panels = panels_for(len(names), height=3.2, most_columns=3, share=False)
    figure.set_figwidth(WIDTH / 3 * min(3, len(names)))
    for column, (axes, name) in enumerate(zip(panels, names, strict=True)):
        dots = (labels[rows, column], guesses[rows, column])
        axes.scatter(*dots, s=9, color=colour_of(group, entry.name), alpha=0.45, linewidths=0)
        ends = [min(map(np.min, dots)), max(map(np.max, dots))]
        axes.plot(ends, ends, color=GREY, linewidth=1)
        shown = "".join(sign if sign.isprintable() else " " for sign in name[:30])
        axes.set(title=f"{entry.name}: {shown}", xlabel="label", ylabel="prediction")
    return figure


@as_svg
def reliability_plot(group: ComparisonGroup, tested: TestedRows) -> Figure:
    assert tested.confidence is not None
    bins = reliability(tested.confidence, tested.labels == tested.guesses)
    figure, [curve, counts] = panels_for(2, height=3.0, share=False)
    confidence, colour = 100 * bins.confidence, colour_of(group, tested.run.objective)
    curve.plot([0, 100], [0, 100], color=GREY, linewidth=1)
    sizes = 15 + 130 * bins.rows / bins.rows.max()  # a bin of few rows says little
    curve.scatter(confidence, 100 * bins.accuracy, s=sizes, color=colour, clip_on=False, zorder=3)
    curve.set(ylabel="accuracy in percent", ylim=(0, 100))
    width = 100 / BINS
    starts = np.minimum(confidence // width, BINS - 1) * width
    counts.bar(starts + width / 2, bins.rows, 0.9 * width, color=colour)
    counts.set(ylabel=f"{tested.kind} rows")
    for axes in (curve, counts):
        axes.set(xlabel="confidence in percent", xlim=(0, 100))
    return figure


@as_svg
def coverage_plot(group: ComparisonGroup, tested: TestedRows) -> Figure:
    _, accuracy = tested.coverage()
    figure, [axes] = panels_for(1, height=3.0)
    figure.set_figwidth(WIDTH / 2)
    # A few rows' accuracy says little, so the line starts at a tenth.
    counts = np.unique(np.ceil(np.linspace(0.1, 1, 91) * len(accuracy)).astype(int))
    colour = colour_of(group, tested.run.objective)
    axes.plot(100 * counts / len(accuracy), 100 * accuracy[counts - 1], color=colour)
    axes.set(xlabel="rows handled in percent", ylabel="accuracy in percent", xlim=(0, 100))
    return figure


def _runs(entry: ObjectiveResult, stage: Stage) -> list[Run]:
    return entry.trials if stage == "trial" else entry.seeds


def _mark(run: Run, colour: str) -> dict[str, Any]:
    if run.status == "completed":
        return {"color": colour, "s": 26, "alpha": 0.7, "linewidths": 0}
    return {"color": "black", "s": 26, "linewidths": 1, "marker": _MARKERS[run.status]}


def _place(values: list[Any] | Range, value: Any) -> float:
    return float(value) if isinstance(values, Range) else values.index(value)
