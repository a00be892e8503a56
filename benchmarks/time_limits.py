"""Measure the test score that a time limit buys, from infotune or from AutoGluon, and plot it.

    python benchmarks/time_limits.py --task emotion,banking77.yaml --minutes 1,2,5,15
    python benchmarks/time_limits.py --task emotion --minutes 2,20 --autogluon PYTHON

PYTHON is that of an environment with `autogluon.multimodal`. Each result replaces its row in
time_limits.csv. Without `--task`, it only draws docs/time_limits.svg again.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from infotune.data.dataset import Dataset
from infotune.data.selection import load_tasks
from infotune.reports.plots.canvas import COLOURS, as_svg, panels_for
from infotune.request.values import split
from infotune.scoring.metrics import measure, overall

HERE = Path(__file__).parent
RESULTS, PLOT = HERE / "time_limits.csv", HERE.parent / "docs" / "time_limits.svg"
_KEY = ["task", "tool", "minutes"]


def timed(command: list[Any]) -> int:
    started = time.monotonic()
    subprocess.run(command, check=True, stdout=sys.stderr)
    return round(time.monotonic() - started)


def with_infotune(task: str, minutes: int, folder: Path) -> tuple[int, float]:
    flags = [f"--task={task}", "--objective=ce", f"--time-limit={minutes}m"]
    places = [f"--out={folder / 'study'}", f"--tracking-uri=sqlite:///{folder}/mlflow.db"]
    seconds = timed([sys.executable, "-m", "infotune", "search", *flags, *places])
    report = json.loads((folder / "study" / "report" / "report.json").read_bytes())
    return seconds, report["models_to_use"][0]["test_score"]


def with_autogluon(dataset: Dataset, minutes: int, folder: Path, python: str) -> tuple[int, float]:
    """Let AutoGluon predict the test rows, and score them as infotune's own are scored."""
    target, test = dataset.target, dataset.splits["test"]
    if target.metrics != ("macro_f1",) or test.pairs:
        sys.exit(f"{dataset.name} must have single texts, and be scored by macro F1")
    for name, rows in dataset.splits.items():
        labels = {} if name == "test" else {"label": rows.labels}
        pd.DataFrame({"text": rows.texts} | labels).to_json(folder / f"{name}.json")
    seconds = timed([python, HERE / "autogluon_run.py", folder, str(60 * minutes)])
    predictions = np.array(json.loads((folder / "predictions.json").read_bytes()))
    return seconds, overall(measure(target, test.labels, predictions))


@as_svg
def draw(results: pd.DataFrame) -> Figure:
    figure, panels = panels_for(results["task"].nunique(), 3.2, share=False)
    for axes, (task, own) in zip(panels, results.groupby("task"), strict=True):
        for tool, colour in zip(("infotune", "AutoGluon"), COLOURS, strict=False):
            rows = own[own["tool"] == tool]
            axes.plot(rows["minutes"], rows["score"], "o-", color=colour, label=tool)
        ticks = sorted(set(results["minutes"]))
        axes.set(title=task, xlabel="Time limit, in minutes", ylabel="Test macro F1", xscale="log")
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
    panels[0].legend(loc="lower right")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--task", type=split, default=[], help="benchmarks or task files")
    parser.add_argument("--minutes", type=split, default="1,2,5,15")
    parser.add_argument("--autogluon", metavar="PYTHON")
    options = parser.parse_args()
    for task in options.task:
        [dataset] = load_tasks([task], []).values()
        for minutes in map(int, options.minutes):
            with tempfile.TemporaryDirectory() as folder:
                if python := options.autogluon:
                    seconds, score = with_autogluon(dataset, minutes, Path(folder), python)
                else:
                    seconds, score = with_infotune(task, minutes, Path(folder))
            row = [dataset.name, "AutoGluon" if python else "infotune", minutes, seconds, score]
            results = pd.read_csv(RESULTS)
            results.loc[len(results)] = row
            results = results.drop_duplicates(_KEY, keep="last").sort_values(_KEY)
            results.to_csv(RESULTS, index=False, float_format="%.2f")
    PLOT.write_text(draw(pd.read_csv(RESULTS)), "utf-8")


if __name__ == "__main__":
    main()
