"""Kill a search's driver at seeded random moments, resume it, and check that nothing was lost.

python tests/soak.py [--moments 20] [--parallel 1] [--seed 0] [--model NAME]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from bisect import bisect
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from infotune.tracking.client import open_experiment
from infotune.tracking.store import choose_store

TRIALS, SEEDS, EPOCHS = 4, 2, 24
# Steps and writes are slowed down, so that checkpoints are up to ten epochs apart on any machine.
STEPS_PER_EPOCH, STEP_SECONDS, WRITE_SECONDS, CHECKPOINT_SECONDS = 2, 0.05, 0.3, 1
# The interval, a write that is slower than the one before, and the epochs at both ends.
MOST_REPEATED = (CHECKPOINT_SECONDS + WRITE_SECONDS) / (STEPS_PER_EPOCH * STEP_SECONDS) + 2
# Leaves evidence of its own of what was trained. PyTorch's seed tells runs and epochs apart.
OBJECTIVE = f"""
import os, threading, time, torch, infotune

def slow_fsync(file, fsync=os.fsync):
    if threading.current_thread().name.startswith("infotune-writer"):
        time.sleep({WRITE_SECONDS})
    fsync(file)

os.fsync = slow_fsync

class Witness(infotune.Objective):
    grid = {{"dropout": [0, 0.1, 0.2, 0.3]}}

    def terms(self, encoder, batch):
        with open(os.environ["SOAK_STEPS"], "a") as file:
            print(*self.settings.model_dump().values(), torch.initial_seed(), file=file)
        time.sleep({STEP_SECONDS})
        return super().terms(encoder, batch)
"""


class Soak:
    def __init__(self, folder: Path, options: argparse.Namespace, concurrency: int) -> None:
        folder.mkdir()
        (folder / "witness.py").write_text(OBJECTIVE)
        self.folder, self.study, self.steps = folder, folder / "study", folder / "steps"
        self.steps.touch()
        self.concurrency = concurrency
        self.search = ["search", "--task=demo", "--objective=witness.py:Witness", "--out=study"]
        self.search += [
            "--preset=cpu",
            f"--model={options.model}",
            f"--trials={TRIALS}",
            f"--seeds={SEEDS}",
        ]
        self.search += [
            f"--concurrency={concurrency}",
            "--gpus-per-trial=0",
            f"--checkpoint-every={CHECKPOINT_SECONDS}s",
            *("--set", "batch_size=104", f"epochs={EPOCHS}", f"patience={EPOCHS}"),
        ]

    def start(self, arguments: list[str]) -> subprocess.Popen[bytes]:
        variables = {
            k: v for k, v in os.environ.items() if k not in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS")
        }
        with (self.folder / "output").open("a") as output:
            return subprocess.Popen(
                [sys.executable, "-m", "infotune", *arguments],
                cwd=self.folder,
                env=variables | {"SOAK_STEPS": str(self.steps)},
                stdout=output,
                stderr=output,
            )

    def begin(self) -> subprocess.Popen[bytes]:
        """Returns once there is a study to lose."""
        driver = self.start(self.search)
        while not (self.study / "study.json").exists():
            self.require(driver.poll() is None, "the search began")
            time.sleep(0.01)
        return driver

    def records(self) -> dict[str, Any]:
        files = sorted(self.study.glob("records/*/*/*.json"))
        return {file.stem: json.loads(file.read_text()) for file in files}

    def all_ended(self) -> bool:
        return len(list(self.study.glob("predictions/*/*/*.csv"))) == SEEDS

    def scores(self) -> dict[str, Any]:
        finalists = self.study.glob("finalists/*/*/*.json")
        return {
            name: (run["settings"], [e["losses"] for e in run["epochs"]], run["test_score"])
            for name, run in self.records().items()
        } | {file.name: json.loads(file.read_text())["test_score"] for file in finalists}

    def require(self, holds: object, what: str) -> None:
        if not holds:
            sys.exit(f"NOT TRUE: {what}\n{(self.folder / 'output').read_text()[-4000:]}")

    def steps_done(self) -> int:
        return self.steps.read_bytes().count(b"\n")

    def kill_and_resume(self, steps: int, seconds: float, in_a_write: bool) -> str:
        """Kill `seconds` after that many steps, or in the next write of a checkpoint after that.

        Returns the stage that it met, and the cost.
        """
        driver = self.begin()
        # With other trials pruned, a search may have fewer steps.
        while self.steps_done() < steps and not self.all_ended() and driver.poll() is None:
            time.sleep(0.02)
        time.sleep(seconds)
        while in_a_write and not self.drafts() and driver.poll() is None:
            time.sleep(0.01)
        too_late = driver.poll() is not None
        driver.kill()
        # Or else they would outlive the driver for long enough to finish the write.
        for process in self.processes() if in_a_write else []:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        driver.wait()
        # An agent of Ray's that was still starting waits over a minute for the others.
        _, alive = psutil.wait_procs(self.processes(), timeout=180)
        self.require(not alive, f"Ray ended with its driver: {alive}")
        cut_write = bool(self.drafts())
        before, trained = self.records(), self.steps.read_text().splitlines()
        ended = {name: run for name, run in before.items() if run["status"] != "running"}

        self.require(self.start(["resume", "study"]).wait() == 0, "the resume succeeded")

        after = self.records()
        trials = [run for run in after.values() if run["stage"] == "trial"]
        points = {json.dumps(run["settings"]) for run in trials}
        self.require(len(trials) == len(points) == TRIALS, f"there are {TRIALS} distinct trials")
        self.require(len(after) == TRIALS + SEEDS, f"there are {SEEDS} seeds")
        self.require(
            all(r["status"] in ("completed", "pruned") for r in after.values()), "all ended"
        )
        self.require(ended.items() <= after.items(), "ended runs kept their records")
        again = set(trained) & set(self.steps.read_text().splitlines()[len(trained) :])
        most = MOST_REPEATED * (len(before) - len(ended))
        # A trial that was killed while it saved its best weights is trained again as a finalist.
        retrained = (self.folder / "output").read_text().count("is trained again")
        self.require(retrained <= self.concurrency, "only weights that were being saved were lost")
        most += retrained * EPOCHS
        self.require(len(again) <= most, f"at most the interval was repeated, not {len(again)}")
        self.require(not list(self.study.rglob("*.partial")), "no draft is left")
        self.require(not list(self.study.glob("checkpoints/*/*/*")), "no checkpoint is left")
        scored = list(self.study.glob("finalists/*/*/*.json"))
        self.require(len(scored) == TRIALS, "every trial was scored as a finalist")
        self.check_mlflow(after)
        stage = "start" if not before else "trials" if len(before) <= TRIALS else "seeds"
        if len(ended) == len(after):
            stage = "missed" if too_late else "end"
        return (
            f"{stage:<7} repeated epochs: {len(again)}"
            + ", in a write" * cut_write
            + ", a finalist's among them" * bool(retrained)
        )

    def drafts(self) -> list[Path]:
        return list(self.study.glob("checkpoints/*/*/.*.partial"))

    def processes(self) -> list[psutil.Process]:
        found = psutil.process_iter(["environ"])
        return [p for p in found if (p.info["environ"] or {}).get("SOAK_STEPS") == str(self.steps)]

    def check_mlflow(self, records: dict[str, Any]) -> None:
        client, experiment = open_experiment(choose_store(f"{self.folder}/runs/mlflow.db"))
        runs = client.search_runs([experiment])
        names = Counter(run.data.tags.get("run", "").rpartition("/")[2] for run in runs)
        self.require(names == dict.fromkeys(["", *records], 1), "MLflow has one run for each")
        for run in runs:
            self.require(run.info.status != "RUNNING", "MLflow has no open run")
            if record := records.get(run.data.tags.get("run", "").rpartition("/")[2]):
                history = client.get_metric_history(run.info.run_id, "validation/score")
                logged = sorted((point.step, point.value) for point in history)
                curve = [(epoch["number"], epoch["score"]) for epoch in record["epochs"]]
                self.require(logged == curve, "MLflow has each epoch once")
        self.require(len(client.search_logged_models([experiment])) == 1, "MLflow has one model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--moments", type=int, default=20)
    parser.add_argument("--parallel", type=int, default=1, help="studies at once")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        undisturbed = Soak(Path(scratch, "undisturbed"), options, concurrency=1)
        driver = undisturbed.begin()
        # A moment is placed by the steps before it, so that a busier machine does not shift it.
        started, times, steps = time.monotonic(), [0.0], [0]
        while driver.poll() is None:
            if (done := undisturbed.steps_done()) > steps[-1]:
                times.append(time.monotonic() - started)
                steps.append(done)
            time.sleep(0.02)
        undisturbed.require(driver.returncode == 0, "the undisturbed search succeeded")
        length = time.monotonic() - started

        def try_moment(number: int, seconds: float) -> str:
            soak = Soak(Path(scratch, str(number)), options, concurrency=1 + number % 2)
            before = bisect(times, seconds) - 1
            outcome = soak.kill_and_resume(steps[before], seconds - times[before], number % 3 == 1)
            if soak.concurrency == 1:  # with more, the order of trials is open
                soak.require(soak.scores() == undisturbed.scores(), "the scores are the same")
            return f"{seconds:5.1f} of {length:.0f} s, {soak.concurrency} at once: {outcome}"

        # One from each equal part of the study's life, so that a few cover every stage.
        numbers = range(options.moments)
        moments = [length * (number + rng.random()) / options.moments for number in numbers]
        with ThreadPoolExecutor(options.parallel) as pool:
            lines = []
            for line in pool.map(try_moment, numbers, moments):
                print(line, flush=True)
                lines.append(line)
    if options.moments >= 3 and not any("in a write" in line for line in lines):
        sys.exit("NOT TRUE: a kill met a write")
    print(f"All {options.moments} studies were resumed whole.")


if __name__ == "__main__":
    main()
