"""What a study adds to an epoch of about a second, as a GPU's is, with roberta-base on a CPU.

    python benchmarks/pace.py [--epochs 140] [--rows 8] [--storages folder s3]

One seed trains through real Ray and MLflow. A plain loop takes the same steps and scores the same
rows, before it and after it. `s3` needs MinIO.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from minio_server import CREDENTIALS, serving

from infotune.cluster.resources import Machine
from infotune.data.builtin import load_task
from infotune.request.training import StudyRequest
from infotune.search.plan.planner import plan_without_time
from infotune.study.folder import Study
from infotune.trainables.objectives import Objective
from infotune.trainables.training.trainer import Trainer
from infotune.trainables.worker.memory import keep_freed_memory

_S3_BYTES_PER_SECOND = 200e6
_PLAIN_EPOCHS = 20
# Times the steps without relying on the product's own clock. An epoch is one step.
OBJECTIVE = """
import os, time, infotune

class Timed(infotune.Objective):
    def terms(self, encoder, batch):
        with open(os.environ["PACE_STEPS"], "a") as file:
            print(time.time(), file=file)
        return super().terms(encoder, batch)
"""


def write_rows(file: Path, count: int) -> None:
    """Validate on the training texts, so that most epochs have new best weights to keep."""
    train = [row for row in load_task("demo").records() if row["split"] == "train"]
    labels = sorted({row["label"] for row in train})[:2]
    rows = [r for label in labels for r in [x for x in train if x["label"] == label][: count // 2]]
    with file.open("w") as lines:
        for split in ("train", "validation", "test"):
            for row in rows:
                print(
                    json.dumps({"text": row["text"], "label": row["label"], "split": split}),
                    file=lines,
                )


def plain_epoch(trainer: Trainer) -> float:
    moments = []
    for epoch in range(_PLAIN_EPOCHS + 1):
        for batch in trainer.batches(epoch):
            trainer.step(batch)
        trainer.outputs(trainer.data.validation.tokens)
        moments.append(time.perf_counter())
    return float(np.diff(moments).mean())


def run_study(folder: Path, name: str, options: argparse.Namespace) -> tuple[float, float, str]:
    """Return the seconds of a mean epoch and of the whole run, and a remark."""
    steps, epochs = folder / f"{name}.steps", options.epochs
    command = [sys.executable, "-m", "infotune", "train", "--data=rows.jsonl", f"--out={name}"]
    command += ["--split-column=split", "--objective=timed.py:Timed", "--preset=paper", "--seeds=1"]
    command += [f"--model={options.model}", "--gpus-per-trial=0", "--baselines=none"]
    command += ["--tracking-uri=mlflow.db", "--address=local", "--set", f"epochs={epochs}"]
    command += [f"patience={epochs}", "recipe=released", "learning_rate=1e-5"]
    with ExitStack() as stack:
        s3 = None
        if name == "s3":
            s3 = stack.enter_context(serving(folder / "minio", _S3_BYTES_PER_SECOND))
        command.append(f"--storage={s3.uri if s3 else 'none'}")
        variables = os.environ | CREDENTIALS | {"PACE_STEPS": str(steps)}
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    [run] = Study.open(folder / name).runs.values()
    # The first step also creates the optimiser's state, as in the plain loop.
    moments = np.loadtxt(steps)[-epochs + 1 :]
    best = sum(epoch.best_epoch == epoch.number for epoch in run.epochs)
    median, longest = np.quantile(np.diff(moments), [0.5, 1])
    remark = f"{best} new bests; median epoch {median:.3f} s, longest {longest:.1f} s"
    remark += f"; {s3.bytes_received / 1e9:.1f} GB sent" if s3 else ""
    return float(np.diff(moments).mean()), run.seconds, remark


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="FacebookAI/roberta-base")
    parser.add_argument("--epochs", type=int, default=140)
    parser.add_argument("--rows", type=int, default=8)
    parser.add_argument("--storages", nargs="+", choices=["folder", "s3"], default=["folder", "s3"])
    options = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "timed.py").write_text(OBJECTIVE)
        write_rows(folder / "rows.jsonl", options.rows)
        asked = {"data": folder / "rows.jsonl", "split_column": "split", "objective": "ce"}
        asked |= {"search": False, "preset": "paper", "model": options.model}
        prepared = plan_without_time(StudyRequest.checked(asked), [Machine(cpus=1, gpus=0)])
        settings = Objective.settings_type(learning_rate=1e-5)
        data = prepared.training_data(prepared.longest_view("rows"))
        trainer = Trainer(
            prepared.backbone.model, data, Objective, settings, 0, torch.device("cpu")
        )
        plain = [plain_epoch(trainer)]
        print("storage  plain epoch  our epoch   share  share of the whole run")
        for name in options.storages:
            ours, whole, remark = run_study(folder, name, options)
            plain.append(plain_epoch(trainer))
            mean = statistics.fmean(plain[-2:])
            print(
                f"{name:<8}{mean:10.3f} s{ours:9.3f} s{mean / ours:8.1%}"
                f"{mean * options.epochs / whole:8.1%}"
                f"  ({remark}; plain {plain[-2]:.3f} s before and {plain[-1]:.3f} s after)",
                flush=True,
            )


if __name__ == "__main__":
    main()
