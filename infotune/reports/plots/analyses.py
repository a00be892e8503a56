"""The plot of each analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from infotune.config import show
from infotune.reports.content.sections import WORDINGS, Section
from infotune.reports.data.analyses import Cell, order_of
from infotune.reports.data.groups import ComparisonGroup
from infotune.reports.plots.canvas import GREY, as_svg, colour_of, panels_for

_DODGE = 0.07  # of a step between levels, so that objectives do not hide each other
_SIGNS_THAT_FIT = 90  # along the whole width


def plots_of(group: ComparisonGroup, section: Section) -> list[str]:
    if not section.cells:
        return []
    if section.analysis == "sensitivity":
        names = dict.fromkeys(cell.objective for cell in section.cells)
        return [_settings_plot(group, section.cells, name) for name in names]
    if section.analysis == "representation" and len({cell.series for cell in section.cells}) > 1:
        return [_quality_plot(group, section.cells)]
    return [_levels_plot(group, section)]


@as_svg
def _levels_plot(group: ComparisonGroup, section: Section) -> Figure:
    wording, series = WORDINGS[section.analysis], _series(section.cells)
    figure, panels = panels_for(len(series), height=3.2)
    for axes, name in zip(panels, series, strict=True):
        cells = [cell for cell in section.cells if cell.series == name]
        _draw(axes, group, cells, wording.unit, _SIGNS_THAT_FIT // len(series))
        axes.set(xlabel=wording.level, title=name if wording.series else "")
    panels[0].set_ylabel(series[0] if section.analysis == "representation" else "test score")
    _legend(figure, group, section.cells)
    return figure


@as_svg
def _settings_plot(group: ComparisonGroup, cells: Sequence[Cell], objective: str) -> Figure:
    [entry] = [entry for entry in group.entries if entry.name == objective]
    own = [cell for cell in cells if cell.objective == objective]
    series = _series(own)
    columns = min(max(len(series), 3), 5)
    figure, panels = panels_for(len(series), 2.6, most_columns=columns, fewest_columns=columns)
    more = [Line2D([], [], color="black", linestyle="", marker="o", mfc="none", label="chosen")]
    reference = group.reference if group.reference is not entry else None
    for axes, name in zip(panels, series, strict=True):
        line = [cell for cell in own if cell.series == name]
        _draw(axes, group, line, "", _SIGNS_THAT_FIT // columns)
        at = [cell.level for cell in line].index(entry.result.settings[name])
        axes.scatter(at, line[at].mean, s=130, facecolors="none", edgecolors="black", clip_on=False)
        axes.set_xlabel(name)
        if reference:
            axes.axhline(reference.result.validation.mean, color=GREY, linestyle="--")
    if reference:
        more.append(Line2D([], [], color=GREY, linestyle="--", label=reference.name))
    panels[0].set_ylabel("validation score")
    _legend(figure, group, own, more, "left")
    return figure


@as_svg
def _quality_plot(group: ComparisonGroup, cells: Sequence[Cell]) -> Figure:
    """As in the papers: how well the outputs match the classes, against each other measure."""
    figure, panels = panels_for(2, height=3.4)
    values = {(cell.objective, cell.series): cell.values for cell in cells}
    for axes, name in zip(panels, ("uniformity", "silhouette"), strict=True):
        for objective in dict.fromkeys(cell.objective for cell in cells):
            dots = values[objective, name], values[objective, "adjusted-rand"]
            axes.scatter(*dots, s=42, color=colour_of(group, objective), alpha=0.75, linewidths=0)
        axes.set_xlabel(f"{name} ({'lower' if name == 'uniformity' else 'higher'} is better)")
    panels[0].set_ylabel("adjusted Rand index")
    _legend(figure, group, cells)
    return figure


def _draw(axes: Axes, group: ComparisonGroup, cells: Sequence[Cell], unit: str, room: int) -> None:
    """Each seed as a dot, and the means: joined where the levels are numbers."""
    places = sorted({(cell.series, cell.level) for cell in cells}, key=order_of)
    levels = [level for _, level in places]
    names = list(dict.fromkeys(cell.objective for cell in cells))
    ordered = all(isinstance(level, int | float) for level in levels)
    dodge = min(_DODGE * (1 if ordered else 2), 0.7 / len(names))
    for rank, name in enumerate(names):
        own, colour = [c for c in cells if c.objective == name], colour_of(group, name)
        at = np.array([levels.index(c.level) for c in own]) + dodge * (rank - (len(names) - 1) / 2)
        style: Any = {"marker": "o", "markersize": 4}
        if not ordered:
            style = {"marker": "_", "markersize": 14, "markeredgewidth": 2, "linestyle": ""}
        axes.plot(at, [cell.mean for cell in own], color=colour, **style)
        for x, cell in zip(at, own, strict=True):
            dots = [x] * len(cell.values), cell.values
            axes.scatter(*dots, s=14, color=colour, alpha=0.4, linewidths=0)
    labels = ["" if level is None else show(level) + unit for level in levels]
    slanted: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    crowded = len(labels) * max(map(len, labels)) > room
    axes.set_xticks(range(len(levels)), labels, **(slanted if crowded else {}))
    axes.set_xlim(-0.5, len(levels) - 0.5)
    axes.set_ymargin(0.1)


def _series(cells: Sequence[Cell]) -> list[str]:
    return list(dict.fromkeys(cell.series for cell in cells))


def _legend(
    figure: Figure,
    group: ComparisonGroup,
    cells: Sequence[Cell],
    more: Sequence[Line2D] = (),
    side: str = "right",
) -> None:
    handles = [
        Line2D([], [], color=colour_of(group, name), marker="o", linestyle="", label=name)
        for name in dict.fromkeys(cell.objective for cell in cells)
    ]
    where: Any = f"outside upper {side}"
    figure.legend(handles=[*handles, *more], loc=where, ncols=6, handletextpad=0.3)
