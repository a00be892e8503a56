"""Trials that diverge, die or run out of memory, and Ctrl-C."""

import json
import os
import re
import signal

import psutil
import pytest
from support import (
    finish,
    mlflow_runs,
    read_csv,
    read_json,
    start,
    survivors,
    trainer_for,
    wait_until,
)

from infotune.study.folder import Study, checkpoint_name
from infotune.trainables.training.checkpoint import Checkpoint

pytestmark = pytest.mark.slow


@pytest.fixture
def search(one_layer, store):
    arguments = ["search", "--task=demo", "--objective=ce", "--preset=smoke", "--out=study"]
    return [
        *arguments,
        "--model",
        one_layer.name,
        "--seeds=1",
        "--concurrency=1",
        "--set",
        "weight_decay=0",
    ]


def trials_in(folder):
    file = folder / "study/trials.csv"
    return read_csv(file) if file.exists() else []


def wait_for_an_epoch(folder):
    wait_until(lambda: any(int(trial["epochs"]) for trial in trials_in(folder)))


def test_a_diverged_trial_is_recorded_and_cannot_win(search, cli, tmp_path):
    _, err = cli(*search, "learning_rate=0.01,1e30")

    [failed] = [trial for trial in trials_in(tmp_path) if trial["status"] == "failed"]
    assert json.loads(failed["settings"])["learning_rate"] == 1e30
    assert (failed["reason"][:9], failed["validation_score"]) == ("diverged:", "")
    assert failed["reason"] in err
    [result] = read_json(tmp_path / "study/report/report.json")["results"]
    assert (result["settings"]["learning_rate"], result["test"]["std"]) == (0.01, None)
    child = mlflow_runs(tmp_path)[2][f"demo/ce/trial-{failed['trial']}"]
    assert (child.info.status, child.data.tags["reason"]) == ("FAILED", failed["reason"])


def test_when_all_trials_fail_the_run_fails_and_says_why(search, cli, tmp_path):
    # The larger rate overflows inside the optimiser, which raises.
    out, err = cli(*search, "learning_rate=1e30,1e300", status=1)

    error = err[err.index("error: demo/ce: every trial failed") :]
    assert "diverged" in error
    assert "RuntimeError" in error
    assert out == ""
    assert not list(tmp_path.glob("study/records/*/*/seed-*"))
    assert mlflow_runs(tmp_path)[1].info.status == "FAILED"


def test_a_killed_worker_costs_an_epoch_and_changes_no_score(search, one_layer, tmp_path):
    settings = ["epochs=20", "patience=20", "warmup=1"]
    driver = start([*search, *settings, "--checkpoint-every=0s"], tmp_path)
    record = tmp_path / "study/records/demo/ce/seed-0.json"
    wait_until(lambda: record.exists() and len(read_json(record)["epochs"]) > 3)
    started = psutil.Process(driver.pid).children(recursive=True)
    [worker] = [p for p in started if re.match(r"ray::\w*Trainable", "".join(p.cmdline()))]
    worker.kill()

    done = finish(driver)
    assert done.returncode == 0
    assert "demo/ce/seed-0 lost its worker, and goes on after epoch" in done.stderr
    # It tells where it stands, and the kill may have cut off the checkpoint of the last epoch.
    assert done.stderr.count("seed-0 running, epoch ") in (19 + 1, 19 + 2)
    trainer = trainer_for(one_layer, "ce", **read_json(record)["settings"])
    expected = [trainer.run_epoch().losses for _ in range(20)]
    assert [epoch["losses"] for epoch in read_json(record)["epochs"]] == expected


HUNGRY = """
import os, torch, infotune

class Needs(infotune.Settings):
    memory: str = "less"

class Hungry(infotune.Objective):
    settings_type = Needs
    grid = {"memory": ["less", "more", "kills", "raises"]}

    def terms(self, encoder, batch):
        if len(batch.tokens) > 8 and self.settings.memory == "kills":
            os._exit(1)
        if len(batch.tokens) > 8 and self.settings.memory == "raises":
            raise KeyError("no such row")
        if len(batch.tokens) > 8 and (self.settings.memory == "more" or not encoder.recomputes):
            torch.empty(2**60, dtype=torch.uint8)
        return super().terms(encoder, batch) | {"rows": torch.tensor(len(batch.tokens) * 1.0)}
"""


@pytest.mark.exhaustive
def test_lack_of_memory_brings_activation_checkpointing_and_then_advice(search, cli, tmp_path):
    (tmp_path / "hungry.py").write_text(HUNGRY)
    _, err = cli(*search, "batch_size=52", "--objective=hungry.py:Hungry", "--trials=4", ray=True)

    trials = {json.loads(trial["settings"])["memory"]: trial for trial in trials_in(tmp_path)}
    assert "trial-1 ran out of memory, and goes on with activation checkpointing" in err
    assert trials["less"]["status"] == "completed"
    epochs = read_json(tmp_path / "study/records/demo/hungry/trial-1.json")["epochs"]
    assert [epoch["losses"]["rows"] for epoch in epochs] == [52, 52]
    assert "Use a GPU with more memory" in trials["more"]["reason"]
    assert "died 3 times in a row" in trials["kills"]["reason"]
    assert trials["raises"]["reason"] == "KeyError: 'no such row'"


def test_an_interruption_exits_130_and_starts_no_reruns(search, tmp_path):
    driver = start([*search, "dropout=0,0.1", "epochs=9999", "patience=9999"], tmp_path)
    wait_for_an_epoch(tmp_path)
    os.killpg(driver.pid, signal.SIGINT)  # as a terminal does

    done = finish(driver)
    assert (done.returncode, done.stdout) == (130, "")
    assert "Traceback" not in done.stderr
    assert done.stderr.endswith(f"To resume: infotune resume {tmp_path}/study\n")
    assert survivors(tmp_path) == []
    [record] = Study.open(tmp_path / "study").runs.values()
    saved = Checkpoint.from_bytes((tmp_path / "study" / checkpoint_name(record)).read_bytes())
    assert [epoch.losses for epoch in saved.epochs] == [epoch.losses for epoch in record.epochs]
    assert {trial["status"] for trial in trials_in(tmp_path)} == {"interrupted"}
    assert read_json(tmp_path / "study/study.json")["status"] == "interrupted"
    _, parent, children = mlflow_runs(tmp_path)
    assert {run.info.status for run in [parent, *children.values()]} == {"KILLED"}
    assert not [key for key in children if "seed" in key]


@pytest.mark.usefixtures("no_page")
def test_resume_retries_an_error_whatever_its_words_and_not_a_divergence(search, cli, tmp_path):
    cli(*search, "learning_rate=1e30,0.01", "--seeds=2")
    study = Study.open(tmp_path / "study")
    [diverged] = [run for run in study.runs.values() if run.failure == "diverged"]
    seed = study.runs["demo/ce/seed-1"]
    score = seed.test_score
    seed.fail("diverged_from_main.py was not found")
    study.save(seed)
    study.update(status="failed")

    _, err = cli("resume", "study")
    assert diverged.key not in err
    again = Study.open(tmp_path / "study").runs[seed.key]
    assert (again.status, again.failure, again.test_score) == ("completed", None, score)
