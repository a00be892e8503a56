"""Trials that diverge or die, Ctrl-C, and an MLflow server that is down."""

import json
import os
import re
import signal
import socket

import psutil
import pytest
from support import finish, mlflow_runs, read_csv, read_json, run, start, survivors, wait_until


@pytest.fixture
def search(tiny):
    arguments = ["search", "--task=demo", "--objective=ce", "--preset=smoke", "--out=study"]
    return [*arguments, "--model", tiny().name, "--seeds=1", "--set", "weight_decay=0"]


def trials_in(folder):
    file = folder / "study/trials.csv"
    return read_csv(file) if file.exists() else []


def wait_for_an_epoch(folder):
    wait_until(lambda: any(int(trial["epochs"]) for trial in trials_in(folder)))


def test_a_diverged_trial_is_recorded_and_cannot_win(search, tmp_path):
    done = run([*search, "learning_rate=0.01,1e30"], tmp_path)

    [failed] = [trial for trial in trials_in(tmp_path) if trial["status"] == "failed"]
    assert json.loads(failed["settings"])["learning_rate"] == 1e30
    assert (failed["reason"][:9], failed["validation_score"]) == ("diverged:", "")
    assert failed["reason"] in done.stderr
    [result] = read_json(tmp_path / "study/report/report.json")["results"]
    assert (result["settings"]["learning_rate"], result["test"]["std"]) == (0.01, None)
    child = mlflow_runs(tmp_path)[2][f"demo/ce/trial-{failed['trial']}"]
    assert (child.info.status, child.data.tags["reason"]) == ("FAILED", failed["reason"])


def test_when_all_trials_fail_the_run_fails_and_says_why(search, tmp_path):
    # The larger rate overflows inside the optimiser, which raises.
    done = run([*search, "learning_rate=1e30,1e300"], tmp_path, status=1)

    error = done.stderr[done.stderr.index("error: demo/ce: every trial failed") :]
    assert "diverged" in error
    assert "RuntimeError" in error
    assert done.stdout == ""
    assert not list(tmp_path.glob("study/records/*/*/seed-*"))
    assert mlflow_runs(tmp_path)[1].info.status == "FAILED"


def test_a_killed_worker_fails_its_trial_and_the_search_goes_on(search, tmp_path):
    settings = ["dropout=0,0.1", "epochs=40", "patience=40", "--concurrency=1"]
    driver = start([*search, *settings], tmp_path)
    wait_for_an_epoch(tmp_path)
    started = psutil.Process(driver.pid).children(recursive=True)
    [worker] = [p for p in started if re.match(r"ray::\w*Trainable", "".join(p.cmdline()))]
    worker.kill()

    assert finish(driver).returncode == 0
    killed, other = trials_in(tmp_path)
    assert (killed["status"], other["status"]) == ("failed", "completed")
    assert "worker process died" in killed["reason"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_exits_130_and_starts_no_reruns(search, tmp_path, number):
    driver = start([*search, "dropout=0,0.1", "epochs=9999", "patience=9999"], tmp_path)
    wait_for_an_epoch(tmp_path)
    os.killpg(driver.pid, number)  # as a terminal or a job scheduler does

    done = finish(driver)
    assert (done.returncode, done.stdout) == (130, "")
    assert "Traceback" not in done.stderr
    assert survivors(tmp_path) == []
    assert {trial["status"] for trial in trials_in(tmp_path)} == {"interrupted"}
    assert read_json(tmp_path / "study/study.json")["status"] == "interrupted"
    _, parent, children = mlflow_runs(tmp_path)
    assert {run.info.status for run in [parent, *children.values()]} == {"KILLED"}
    assert not [key for key in children if "seed" in key]


def test_an_mlflow_server_that_is_down_is_a_warning_without_its_password(search, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        done = run([*search, "--tracking-uri", uri], tmp_path)

    assert "warning: cannot log to MLflow" in done.stderr
    written = [tmp_path / "study" / n for n in ("study.json", "report/report.md", "infotune.log")]
    assert "hunter2" not in done.stderr + "".join(file.read_text("utf-8") for file in written)
