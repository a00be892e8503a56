"""Run the default on the papers' tasks, and draw the table and the plot of docs/results.md.

python benchmarks/table.py             # only draws
python benchmarks/table.py emotion hate  # first runs these tasks, one after the other
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from infotune.data.names import papers_tasks
from infotune.reports.data.groups import comparison_groups
from infotune.reports.data.results import spread
from infotune.reports.data.summary import summarise
from infotune.reports.plots.canvas import COLOURS, GREY, as_svg, panels_for
from infotune.scoring.significance import differences_over_tasks
from infotune.study.folder import Study

FOLDER = Path(__file__).with_name("table")
PAGE = Path(__file__).parents[1] / "docs" / "results.md"
OBJECTIVES = ("ce", "cifm", "spc")

Summary = dict[str, Any]


def run(task: str) -> None:
    out = Path(tempfile.mkdtemp(prefix=f"table-{task}-"))
    flags = [f"--task={task}", "--preset=practical"]
    places = [f"--out={out / task}", f"--tracking-uri=sqlite:///{out}/mlflow.db"]
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "infotune", "search", *flags, *places], check=True)
    summary = {
        "flags": flags,
        "cores": os.cpu_count(),
        "minutes": (time.monotonic() - started) / 60,
    }
    FOLDER.mkdir(exist_ok=True)
    text = json.dumps(summary | summary_of(Study.open(out / task)), indent=1)
    (FOLDER / f"{task}.json").write_text(text + "\n")


def summary_of(study: Study) -> Summary:
    report = summarise([study], comparison_groups([study]))
    kept = {"settings", "test", "validation", "budget"}
    shipped = {"members", "validation_score", "test_score", "interval"}
    return {
        "backbone": study.plan.model,
        "results": {each.objective: each.model_dump(include=kept) for each in report.results},
        "comparisons": {each.objective: each.model_dump() for each in report.comparisons},
        "model_to_use": report.models_to_use[0].model_dump(include=shipped),
        "baselines": {each.name: each.test_score for each in report.floors},
        "published": {p.method: p.mean for p in report.published if p.backbone == "roberta-base"},
        "notes": [*study.plan.reasons, *(note.text for note in report.notes)],
    }


def summaries() -> dict[str, Summary]:
    files = {task: FOLDER / f"{task}.json" for task in papers_tasks()}
    return {task: json.loads(file.read_text()) for task, file in files.items() if file.exists()}


def average(found: dict[str, Summary], objective: str) -> tuple[float, float, float]:
    """The mean difference from `ce`, and its 95% interval with the tasks as the sample."""
    gaps = [summary["comparisons"][objective]["difference"] for summary in found.values()]
    [tested] = differences_over_tasks([gaps])
    assert tested.interval, "the tasks' differences vary"
    return tested.difference, *tested.interval


def markdown(found: dict[str, Summary]) -> str:
    header = "Task | Backbone, layers | Trials | Minutes | Model to use | `ce` | `cifm` | `spc`"
    lines = [f"{header} | TF-IDF | Frozen | Published", " | ".join(["---"] * 11)]
    for task, summary in found.items():
        results, settings = summary["results"], summary["results"]["ce"]["settings"]
        backbone = f"{summary['backbone'].rpartition('/')[2]}, {settings['layers']}"
        if settings["trained_layers"] != 1:
            backbone += f" ({settings['trained_layers']})"
        cells = [task, backbone, str(results["cifm"]["budget"]["trials"])]
        cells += [f"{summary['minutes']:.0f}", f"**{summary['model_to_use']['test_score']:.1f}**"]
        for name in OBJECTIVES:
            test, verdict = (
                results[name]["test"],
                summary["comparisons"].get(name, {}).get("verdict"),
            )
            mark = {"better": " ↑", "worse": " ↓"}.get(verdict, "")
            cells.append(spread(test["mean"], test["std"], 1) + mark)
        cells += [_score(summary["baselines"].get(name)) for name in ("tfidf", "frozen")]
        cells.append(" / ".join(_score(summary["published"].get(name)) for name in OBJECTIVES))
        lines.append(" | ".join(cells))
    gaps = (
        "{} minus cross-entropy is **{:+.2f} points** (95% interval: {:+.2f} to {:+.2f})".format(
            name.upper(), *average(found, name)
        )
        for name in OBJECTIVES[1:]
    )
    text = f"On average over {len(found)} tasks, {', and '.join(gaps)}."
    if missing := [task for task in papers_tasks() if task not in found]:
        text += f" The table lacks {', '.join(missing)}."
    return text + "\n\n" + "\n".join(f"| {line} |" for line in lines)


def _score(score: float | None) -> str:
    return "none" if score is None else f"{score:.1f}"


@as_svg
def draw(found: dict[str, Summary]) -> Figure:
    figure, panels = panels_for(2, height=1.2 + 0.3 * len(found))
    for axes, name, colour in zip(panels, OBJECTIVES[1:], COLOURS[1:], strict=False):
        compared = [summary["comparisons"][name] for summary in found.values()]
        rows = [
            *((each["difference"], *each["interval"]) for each in compared),
            average(found, name),
        ]
        for place, (gap, low, high) in enumerate(rows):
            own = colour if place < len(found) else "black"
            axes.plot([low, high], [place, place], color=own)
            axes.scatter(gap, place, color=own, zorder=3)
        axes.axvline(0, color=GREY)
        axes.set_yticks(range(len(rows)), [*found, "average"])
        axes.set(
            xlabel=f"{name.upper()} minus cross-entropy, in points", ylim=(len(rows) - 0.5, -0.5)
        )
    panels[1].sharex(panels[0])
    panels[1].autoscale(axis="x")
    return figure


def main() -> None:
    for task in sys.argv[1:]:
        run(task)
    if len(found := summaries()) > 1:
        table = f"<!-- table -->\n{markdown(found)}\n<!-- end of table -->"
        page = re.sub(
            "<!-- table -->.*<!-- end of table -->", table, PAGE.read_text("utf-8"), flags=re.S
        )
        PAGE.write_text(page, "utf-8")
        PAGE.with_suffix(".svg").write_text(draw(found), "utf-8")


if __name__ == "__main__":
    main()
