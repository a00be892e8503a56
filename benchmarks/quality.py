"""Run the default command on several tasks, and print one line of JSON for each.

    python benchmarks/quality.py --task emotion,banking77.yaml --objective ce

Flags that are not listed here go to `infotune search`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from infotune.data.selection import load_tasks
from infotune.reports.content.answers import headline
from infotune.reports.data.groups import comparison_groups
from infotune.reports.data.summary import summarise
from infotune.request.values import split
from infotune.study.folder import Study
from infotune.trainables.encoders.base import cpu_has_bfloat16


def timed(command: list[Any]) -> float:
    started = time.monotonic()
    subprocess.run(command, check=True, stdout=sys.stderr)
    return time.monotonic() - started


def figures_of(study: Study) -> dict[str, Any]:
    [group] = groups = comparison_groups([study])
    report = summarise([study], groups)
    trials = [run for run in study.runs.values() if run.stage == "trial"]
    planned = sum(int(run.settings["epochs"]) for run in trials)
    return {
        "backbone": study.plan.model,
        "layers": study.plan.arms[0].values("layers"),
        "trained_layers": study.plan.arms[0].values("trained_layers"),
        "steps": study.plan.steps,
        "trials": {arm.objective: len(study.runs_of(arm, "trial")) for arm in study.plan.arms},
        "trials_epochs": f"{sum(len(run.epochs) for run in trials)} of {planned}",
        "validation": {result.objective: str(result.validation) for result in report.results},
        "test": {result.objective: str(result.test) for result in report.results},
        "baselines": {baseline.name: round(baseline.test_score, 2) for baseline in report.floors},
        "model_to_use": round(report.models_to_use[0].test_score, 2),
        "headline": headline(report, group),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--task", type=split, required=True, help="benchmarks or task files")
    parser.add_argument("--out", type=Path, help="the folder for the studies")
    options, flags = parser.parse_known_args()
    out = (options.out or Path(tempfile.mkdtemp(prefix="quality-"))).resolve()
    out.mkdir(parents=True, exist_ok=True)
    for task in options.task:
        [dataset] = load_tasks([task], []).values()
        command = [sys.executable, "-m", "infotune", "search", f"--task={task}", *flags]
        places = [f"--out={out / dataset.name}", f"--tracking-uri=sqlite:///{out}/mlflow.db"]
        seconds = timed([*command, *places])
        study = Study.open(out / dataset.name)
        line = {"task": dataset.name, "flags": flags, "cpu_has_bfloat16": cpu_has_bfloat16()}
        line |= {"minutes": round(seconds / 60, 1), **figures_of(study)}
        print(json.dumps(line, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    main()
