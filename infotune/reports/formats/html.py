"""`report.html`, one file with no script and nothing to fetch, and its summary for a notebook."""

import re
from collections.abc import Sequence
from pathlib import Path

import jinja2

from infotune.config import describe
from infotune.messages import counted
from infotune.reports.content import answers, averages, classes, tables
from infotune.reports.content.sections import sections_of
from infotune.reports.content.shipping import must_know, next_steps
from infotune.reports.data.groups import ComparisonGroup
from infotune.reports.data.summary import Report
from infotune.reports.plots import study as plots
from infotune.reports.plots.analyses import plots_of


def render_page(report: Report, groups: Sequence[ComparisonGroup]) -> str:
    return _render("report.html", report=report, groups=groups)


def without_rows(page: str) -> str:
    """Take out the parts that quote the data. A user's text is escaped, and cannot end one."""
    return re.sub("<!-- rows -->.*?<!-- end of rows -->", "", page, flags=re.DOTALL)


def render_summary(report: Report, groups: Sequence[ComparisonGroup], about: str) -> str:
    return _render("summary.html", report=report, groups=groups, about=about)


def _render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    parts = {"answers": answers, "classes": classes, "plots": plots, "tables": tables}
    environment.globals.update(
        averages=averages,
        must_know=must_know,
        next_steps=next_steps,
        counted=counted,
        describe=describe,
        sections_of=sections_of,
        plots_of=plots_of,
    )
    return environment.get_template(template).render(**values, **parts)
