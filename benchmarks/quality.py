"""Run the default command on several tasks, and print one line of JSON for each.

    python benchmarks/quality.py --task emotion,banking77.yaml --objective ce --autogluon PYTHON

Flags that are not listed here go to `infotune search`. With `--autogluon`, that environment's
AutoGluon then gets the same rows, the same backbone and the time that the study took.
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

from infotune.data.dataset import Dataset
from infotune.data.selection import load_tasks
from infotune.reports.content.answers import headline
from infotune.reports.data.groups import comparison_groups
from infotune.reports.data.summary import summarise
from infotune.request.values import split
from infotune.scoring.metrics import measure, overall
from infotune.study.folder import Study
from infotune.trainables.encoders.base import cpu_has_bfloat16

PEER = Path(__file__).with_name("autogluon_run.py")
_PEERS_METRICS = {"macro_f1": "f1_macro", "accuracy": "accuracy", "pearson": "pearsonr"}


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


def autogluon_on(dataset: Dataset, model: str, seconds: float, python: str) -> dict[str, Any]:
    """Let AutoGluon predict the test rows, and score them as infotune's own are scored."""
    target, test = dataset.target, dataset.splits["test"]
    if target.metrics[0] not in _PEERS_METRICS or test.labels.size != len(test):
        sys.exit(f"AutoGluon cannot be given the metric or the targets of {dataset.name}")
    splits = {}
    for name, rows in dataset.splits.items():
        splits[name] = {"text": rows.texts} | ({"text_pair": rows.pairs} if rows.pairs else {})
        if name != "test":
            splits[name]["label"] = rows.labels.ravel().tolist()
    job = {"splits": splits, "kind": target.kind, "metric": _PEERS_METRICS[target.metrics[0]]}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.json").write_text(json.dumps(job | {"model": model, "seconds": seconds}))
        taken = timed([python, PEER, folder])
        predictions = np.array(json.loads(Path(folder, "predictions.json").read_text()))
    score = overall(measure(target, test.labels, predictions.reshape(test.labels.shape)))
    return {"test": round(score, 2), "minutes": round(taken / 60, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--task", type=split, required=True, help="benchmarks or task files")
    parser.add_argument("--autogluon", metavar="PYTHON")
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
        if options.autogluon:
            line["autogluon"] = autogluon_on(dataset, study.plan.model, seconds, options.autogluon)
        print(json.dumps(line, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    main()
