"""`report.html`: one file, with no script and nothing to fetch."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from infotune.config import describe
from infotune.reports import answers, classes, plots, tables
from infotune.reports.analysis_plots import plots_of
from infotune.reports.contests import Contest
from infotune.reports.exhibits import exhibits_of
from infotune.reports.summary import Report


def render_page(report: Report, contests: Sequence[Contest]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    parts = {"answers": answers, "classes": classes, "plots": plots, "tables": tables}
    environment.globals.update(describe=describe, exhibits_of=exhibits_of, plots_of=plots_of)
    template = environment.get_template("report.html")
    return template.render(report=report, contests=contests, **parts)
