"""Keep the runs behind docs/reproduction.md, and draw their validation curves.

python benchmarks/published.py [study folders of `infotune train --published`]
"""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from infotune.reports.plots.canvas import GREY, as_svg, panels_for
from infotune.study.folder import Study

RUNS = Path(__file__).with_name("curves") / "published.jsonl"
PLOT = Path(__file__).parents[1] / "docs" / "curves.svg"

Row = dict[str, Any]


def rows_of(study: Study) -> list[Row]:
    if study.manifest.status != "completed":
        sys.exit(f"the study in {study.path} is {study.manifest.status}")
    return [
        {
            "study": study.manifest.id,
            "model": study.plan.model,
            "task": run.task,
            "objective": run.objective,
            "seed": run.seed,
            "settings": run.settings,
            "validation": [round(epoch.score, 4) for epoch in run.epochs],
            "validation_loss": [round(epoch.validation_loss, 4) for epoch in run.epochs],
            "best_epoch": run.best_epoch,
            "test": run.test_score,
            "seconds": [round(epoch.seconds) for epoch in run.epochs],
        }
        for run in study.runs.values()
        if run.stage == "seed"
    ]


@as_svg
def draw(rows: list[Row]) -> Figure:
    figure, (whole, top) = panels_for(2, height=3.4, share=False)
    for axes in (whole, top):
        for row in rows:
            scores, kept = row["validation"], row["best_epoch"]
            recipe = row["settings"]["recipe"]
            name = row["objective"] + ("" if recipe == "paper" else f", {recipe}")
            (line,) = axes.plot(range(1, len(scores) + 1), scores, marker=".", label=name)
            axes.scatter(kept, scores[kept - 1], s=70, color=line.get_color())
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    whole.scatter([], [], s=70, color=GREY, label="the epoch kept")
    whole.set(title="whole curves", ylabel="validation macro F1")
    whole.legend(loc="lower right")
    best = max(max(row["validation"]) for row in rows)
    top.set(title="their top ten points", ylim=(best - 9.5, best + 0.5))
    return figure


def main() -> None:
    rows = list(map(json.loads, RUNS.read_text("utf-8").splitlines())) if RUNS.exists() else []
    for folder in sys.argv[1:]:
        rows += [row for row in rows_of(Study.open(Path(folder))) if row not in rows]
    RUNS.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    PLOT.write_text(draw(rows), "utf-8")


if __name__ == "__main__":
    main()
