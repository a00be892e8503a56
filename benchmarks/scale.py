"""How busy one driver keeps many slots, with runs that sleep in place of training.

python benchmarks/scale.py [--slots 64] [--trials 1000] [--epoch-seconds 7]

Ray Tune, the sampler, the scheduler, the study's record and MLflow are the real ones.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from ray import tune

from infotune.cluster.local import ThisMachine
from infotune.cluster.resources import Machine
from infotune.data.builtin import catalog
from infotune.data.dataset import SPLITS
from infotune.request.training import StudyRequest
from infotune.search.console.progress import Progress
from infotune.search.console.redirect import output_to
from infotune.search.driver.artifacts import ArtifactStore, StudyLock
from infotune.search.driver.lifecycle import Callbacks
from infotune.search.engine.monitor import Monitor
from infotune.search.engine.ray_tune import RayTuneExecutor
from infotune.search.engine.study_dispatcher import StudyDispatcher
from infotune.search.plan.search_space import plan_arms
from infotune.search.schedule.budget import TimeBudget
from infotune.spaces.presets import load_preset
from infotune.study.folder import Study
from infotune.study.plan import Arm, Manifest, Plan, Resources, TaskRecord, now
from infotune.study.runs import Epoch, Run
from infotune.tracking.logger import MlflowLogger
from infotune.tracking.store import choose_store
from infotune.trainables.worker.job import EpochResult


class Sleeper(tune.Trainable):
    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def pause(self, best_epoch: int | None) -> None:
        """A stand-in has nothing to save, and trains on."""

    def step(self) -> dict[str, Any]:
        if "torch" in sys.modules:
            raise RuntimeError("a stand-in has imported torch")
        quality, seconds, epochs = self.config["job"]
        number, started = self.iteration + 1, time.time()
        time.sleep(seconds)
        score = quality * number / (number + 0.3)
        epoch = Epoch(
            number=number,
            losses={"task": 1 / number, "total": 2 / number, "started": started},
            validation_loss=1 / number,
            metrics={"macro_f1": score},
            score=score,
            best_epoch=number,
            seconds=time.time() - started,
        )
        return {"steps": [EpochResult(epoch, finished=number == epochs)]}


@dataclass
class Naps:
    seconds: float

    def job(self, arm: Arm, run: Run, save_memory: bool) -> tuple[float, float, int]:
        rng = random.Random(run.fingerprint)
        return rng.gauss(30, 3), self.seconds * rng.uniform(0.7, 1.3), arm.most_epochs

    def score_test(self, run: Run, outputs: Any, rule: Any) -> None:
        raise AssertionError("a stand-in has no outputs")


def new_study(folder: Path, slots: int, trials: int) -> Study:
    request = StudyRequest(task=["demo"], objective=["cifm"], space="wide", trials=trials)
    preset, target = load_preset("cpu", has_gpu=False), catalog()["demo"].target
    [arm] = plan_arms(request, preset, {"demo": target.kind})
    plan = Plan(
        preset=preset.name,
        model="none",
        model_fingerprint="",
        tasks={
            "demo": TaskRecord(
                target=target, rows=dict.fromkeys(SPLITS, 1), fingerprint="", credit=""
            )
        },
        arms=[arm.model_copy(update={"finalists": 0})],  # a stand-in has no weights
        search_seed=0,
        seeds=list(range(5)),
        keep="all",
        resources=Resources(concurrency=slots, cpus_per_trial=1, gpus_per_trial=0, device="CPU"),
    )
    manifest = Manifest(id="scale", created=now(), request={}, command="", versions={}, plan=plan)
    return Study.create(folder / "study", manifest)


def search(study: Study, seconds: float) -> list[tuple[float, int, float, float]]:
    """Each second: the time, the runs begun, and the driver's CPU seconds and megabytes."""
    machine, driver = Machine(study.plan.resources.concurrency, 0), psutil.Process()
    samples: list[tuple[float, int, float, float]] = []
    with output_to(study.log_file), Path(os.devnull).open("w") as nowhere:
        progress = Progress(study, nowhere)
        mlflow_logger = MlflowLogger(choose_store(f"{study.path}/mlflow.db"), study)
        callbacks = Callbacks(progress, mlflow_logger, ArtifactStore(study, StudyLock(None, None)))
        cluster, budget = ThisMachine(machine), TimeBudget.of(None)
        with closing(RayTuneExecutor(Sleeper, cluster)) as executor:
            dispatcher = StudyDispatcher(study, Naps(seconds), callbacks, budget)
            monitor = Monitor(study, dispatcher, cluster, 0, budget)

            def tick(on_workers: int) -> None:
                monitor.tick(on_workers)
                if not samples or time.time() > samples[-1][0] + 1:
                    used = (time.process_time(), driver.memory_info().rss / 1e6)
                    samples.append((time.time(), len(study.runs), *used))

            executor.run(dispatcher, tick)
        study.update(status="completed")
        mlflow_logger.finish(None)
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=64)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--epoch-seconds", type=float, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        study = new_study(Path(folder), options.slots, options.trials)
        times, begun, cpu, memory = np.array(search(study, options.epoch_seconds)).T
    trials = study.runs_of(study.plan.arms[0], "trial")
    if failed := [run for run in study.runs.values() if run.status == "failed"]:
        sys.exit(f"{failed[0].key} failed: {failed[0].reason}")
    spans = np.array(
        [(e.losses["started"], e.seconds) for r in study.runs.values() for e in r.epochs]
    )
    starts, ends = spans[:, 0], spans.sum(axis=1)

    def busy(first: float, last: float) -> str:
        worked = (np.clip(ends, first, last) - np.clip(starts, first, last)).sum()
        return f"{worked / options.slots / (last - first):.1%} of {last - first:.0f} s"

    all_up = max(trial.epochs[0].losses["started"] for trial in trials[: options.slots])
    last_begun = max(trial.epochs[0].losses["started"] for trial in trials)
    print(f"{len(trials)} trials, {sum(t.status == 'pruned' for t in trials)} pruned")
    print(f"busy from the last worker's start to the last trial's: {busy(all_up, last_begun)}")
    print(
        f"busy overall, with start-up, the last trials and the seeds: {busy(times[0], ends.max())}"
    )
    print("trials     busy            driver CPU a trial  driver memory")
    edges = np.linspace(2 * options.slots, len(trials), 5).round()
    marks = np.searchsorted(begun, edges)
    for first, last in pairwise(marks):
        cost = 1000 * (cpu[last] - cpu[first]) / (begun[last] - begun[first])
        part = f"{begun[first]:.0f}-{begun[last]:.0f}"
        share = busy(times[first], times[last])
        print(f"{part:<10} {share:<15} {cost:15.0f} ms {memory[last]:11.0f} MB")


if __name__ == "__main__":
    main()
