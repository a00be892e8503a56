"""What all plots share: their style, their panels, and SVG whose words are text."""

import io
import math
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from infotune.reports.data.groups import ComparisonGroup

WIDTH = 10.0
GREY = "#8a8f98"
# Okabe and Ito's colours, which the colour-blind can tell apart, and then Tol's.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255")
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "infotune",
    "text.parse_math": False,  # a label may hold dollar signs
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "legend.frameon": False,
}

Arguments = ParamSpec("Arguments")


def as_svg(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    @wraps(draw)
    def drawn(*arguments: Arguments.args, **options: Arguments.kwargs) -> str:
        text = io.StringIO()
        with matplotlib.rc_context(), warnings.catch_warnings():
            matplotlib.rcdefaults()  # the user's own settings must not change a report
            matplotlib.rcParams.update(_STYLE)
            warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
            nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            draw(*arguments, **options).savefig(text, format="svg", metadata=nothing)
        return text.getvalue()[text.getvalue().index("<svg") :]

    return drawn


def panels_for(
    count: int, height: float, most_columns: int = 2, fewest_columns: int = 1, share: bool = True
) -> tuple[Figure, list[Axes]]:
    columns = max(fewest_columns, min(count, most_columns))
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(WIDTH, height * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, sharey=share, squeeze=False).flat)
    for axes in panels:
        # Left to the panel's height, the ticks may change after the layout, and push a label out.
        axes.locator_params(axis="y", nbins=6)
    for unused in panels[count:]:
        unused.set_axis_off()
    return figure, panels[:count]


def colour_of(group: ComparisonGroup, objective: str) -> str:
    names = [*(entry.name for entry in group.entries), objective]  # an ensemble gets the next
    return COLOURS[names.index(objective) % len(COLOURS)]
