"""Going on with a study: after a kill, a full disk or an outage of MLflow, and to extend it."""

import csv
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import huggingface_hub
import pytest
from support import (
    FIXTURES,
    LAPTOP,
    ROOT,
    WITHOUT_RAY,
    FastClock,
    ManualClock,
    finish,
    history_of,
    manifest_of,
    mlflow_runs,
    prepared_for,
    read_json,
    run,
    save_tiny_model,
    signal_after_epochs,
    start,
    wait_until,
)

import infotune
from infotune.data.builtin import load_task
from infotune.request.training import Placement
from infotune.request.values import seconds_in
from infotune.search.plan.reload import prepare_again
from infotune.study.folder import Study
from infotune.study.lease import Lease, locked
from infotune.study.storage import Storage, StorageError
from infotune.tracking.client import open_experiment
from infotune.tracking.store import choose_store
from infotune.trainables.backbone import load_backbone
from infotune.trainables.training.checkpoint import Checkpoint
from infotune.trainables.training.trainer import Trainer

pytestmark = pytest.mark.slow


@pytest.fixture
def search(one_layer, store):
    arguments = ["search", "--objective=ce", "--preset=smoke", "--out=study", "--seeds=1"]
    return [*arguments, "--model", one_layer.name, "--gpus-per-trial=0", "--concurrency=1"]


def records(folder):
    return {file.stem: read_json(file) for file in folder.glob("records/*/*/*.json")}


@pytest.mark.longest
@pytest.mark.exhaustive
def test_kills_at_random_moments_lose_nothing(one_layer, tmp_path):
    soak = [sys.executable, ROOT / "tests/soak.py"]
    done = finish(
        start(["--moments=2", "--model", one_layer.name], tmp_path, command=soak),
        900,
    )
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (
        0,
        ["All 2 studies were resumed whole."],
    ), done.stderr


@pytest.mark.usefixtures("no_page")
def test_an_extension_that_finds_better_settings_runs_the_seeds_again(search, cli, tmp_path):
    rows = tmp_path / "rows.csv"
    with rows.open("w", newline="") as file:
        lines = [(row["text"], row["label"]) for row in load_task("demo").records()]
        csv.writer(file).writerows([("text", "label"), *lines])
    # The preset's rate goes first, and is too low for a random model.
    settings = ["--set", "weight_decay=0", "learning_rate=0.001,0.01", "epochs=5"]
    cli(*search, "--data=rows.csv", "--trials=1", "--storage=shared", *settings)
    study, original = tmp_path / "study", rows.read_text()
    before = records(study)

    rows.write_text(original.replace("billing", "product", 1))
    copy = (study / "data/rows.jsonl").replace(tmp_path / "copy.jsonl")
    _, err = cli("resume", "study", "--trials=2", "--storage=none", status=2)
    assert "rows.csv has changed" in err
    assert records(study) == before
    copy.replace(study / "data/rows.jsonl")
    cli("resume", "study", "--trials=2", "--seeds=2")

    after = records(study)
    assert after["trial-1"] == before["trial-1"]
    assert [after[f"seed-{n}"]["settings"]["learning_rate"] for n in (0, 1)] == [0.01, 0.01]
    assert [read_json(file) for file in study.glob("superseded/*/*/*.json")] == [before["seed-0"]]
    report = read_json(study / "report/report.json")
    assert "--seeds 2 --trials 2" in report["studies"][0]["command"]
    seed, test = report["results"][0]["exported_seed"], (study / "data/rows.jsonl")
    texts = [row["text"] for row in map(json.loads, test.open()) if row["split"] == "test"]
    stored = infotune.load_study(study).predictions("rows", "ce", seed)
    assert infotune.load_model(study).predict(texts) == list(stored.prediction)

    _, parent, children = mlflow_runs(tmp_path)
    assert sorted(child.data.tags["status"] for child in children.values()) == [
        *["completed"] * 4,
        "superseded",
    ]
    assert children["rows/ce/seed-0"].data.metrics["test/score"] == after["seed-0"]["test_score"]
    assert parent.data.metrics["rows/ce/test_mean"] == report["results"][0]["test"]["mean"]

    def contents(folder):
        files = (f for f in folder.rglob("[!.]*") if f.is_file() and f.suffix != ".log")
        return {file.relative_to(folder): file.read_bytes() for file in files}

    assert contents(tmp_path / "shared/study") == contents(study)

    # The storage's copy is then driven by itself, which leaves this folder behind.
    cli("resume", "shared/study")
    assert "fetching the study" in cli("resume", "study")[1]
    assert len(read_json(study / "study.json")["resumes"]) == 3


@pytest.mark.parametrize(("sampler", "pruner"), [("gp", "asha"), ("grid", "none")])
@pytest.mark.usefixtures("no_page")
def test_each_sampler_and_pruner_resumes_to_the_undisturbed_search(
    search, cli, tmp_path, sampler, pruner
):
    search += ["--task=demo", f"--sampler={sampler}", f"--pruner={pruner}", "--set", "epochs=4"]
    search += ["learning_rate=1e-9,0.003,0.01", "weight_decay=0,0.001", "dropout=0,0.2"]
    search += ["batch_size=104", *([] if sampler == "grid" else ["--trials=8"])]
    cli(*search, "--out=whole")
    with signal_after_epochs(18, signal.SIGINT):
        cli(*search, status=130)
    cli("resume", "study")

    whole, resumed = (Study.open(tmp_path / name) for name in ("whole", "study"))
    assert history_of(resumed) == history_of(whole)
    assert resumed.plan.arms[0].sampler == sampler
    statuses = [run.status for run in resumed.runs.values() if run.stage == "trial"]
    assert len(statuses) == (12 if sampler == "grid" else 8)
    assert ("pruned" in statuses) == (pruner == "asha")


def test_a_study_of_the_first_format_can_be_extended(cli, store, tmp_path):
    study = shutil.copytree(FIXTURES / "study-format-1", tmp_path / "study")
    # Its backbone was not kept, so one of its own models stands in.
    manifest = Study.open(study).manifest
    backbone = load_backbone(str(study / "models/demo/spc"))
    shutil.copytree(backbone.name, tmp_path / "backbone")
    changes = {"model": str(tmp_path / "backbone"), "model_fingerprint": backbone.fingerprint()}
    Study.open(study).update(plan=manifest.plan.model_copy(update=changes))
    before = read_json(study / "report/report.json")["results"]

    cli("resume", "study", "--seeds=3", "--concurrency=1", "--tracking-uri=runs/mlflow.db")

    after = read_json(study / "report/report.json")["results"]
    assert [r["test"]["values"][:2] for r in after] == [r["test"]["values"] for r in before]
    assert [result["seeds"] for result in after] == [[0, 1, 2]] * 2
    assert len(mlflow_runs(tmp_path)[2]) == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "has no study.json"),
        (".", "Name one of its studies: study"),
        ("study --seeds=1", "has 2 seeds"),
        ("study --trials=1", "has begun 2 trials"),
        ("study --time-limit=90", "not a time such as 45m"),
        ("study --seeds=3 --address=ray://127.0.0.1:10001", "use `ray job submit`"),
        ("study --seeds=3 --address=127.0.0.1:{closed}", "no cluster answers"),
        ("ftp://127.0.0.1/study", "must be a path, s3://"),
        ("s3://key:secret@bucket/study", "holds a key"),
    ],
)
def test_mistakes_leave_the_study_as_it_was(cli, tmp_path, arguments, message):
    study = shutil.copytree(FIXTURES / "study-format-1", tmp_path / "study")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        arguments = arguments.format(closed=closed.getsockname()[1]).split()
        assert message in cli("resume", *arguments, status=2)[1]
    assert read_json(study / "study.json") == read_json(FIXTURES / "study-format-1/study.json")


def test_a_changed_backbone_is_refused(cli, one_layer, tmp_path):
    study = Study.open(shutil.copytree(FIXTURES / "study-format-1", tmp_path / "study"))
    study.update_plan(model=one_layer.name)
    assert "have changed since the study began" in cli("resume", "study", "--seeds=3", status=2)[1]


def test_a_backbone_that_changed_on_the_hub_is_loaded_at_its_recorded_revision(
    one_layer, monkeypatch, tmp_path
):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    cached, first, second = tmp_path / "hub/models--team--encoder", "a" * 40, "b" * 40
    shutil.copytree(one_layer.name, cached / "snapshots" / first)
    save_tiny_model(cached / "snapshots" / second, "bert", layers=2)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(first)
    plan = prepared_for(preset="smoke", model="team/encoder").plan
    study = Study.create(tmp_path / "study", manifest_of(plan))

    (cached / "refs/main").write_text(second)
    assert load_backbone("team/encoder").fingerprint() != plan.model_fingerprint
    again = prepare_again(study, plan, Placement(), LAPTOP)
    assert again.backbone.fingerprint() == one_layer.fingerprint()


def test_a_second_driver_is_refused_here_and_on_another_head(cli, tmp_path):
    study = shutil.copytree(FIXTURES / "study-format-1", tmp_path / "shared/study")
    with locked(study):
        assert "still running on this machine" in cli("resume", study, status=2)[1]
    with Lease(Storage(str(study)), tmp_path, FastClock()):
        error = cli("resume", "study", "--storage=shared", status=2, clock=FastClock())[1]
    assert f"still running on {socket.gethostname()}" in error


def test_a_driver_that_was_taken_for_dead_gives_way(tmp_path):
    storage = Storage(str(tmp_path / "shared"))
    with (
        Lease(storage, tmp_path, FastClock()) as first,
        Lease(storage, tmp_path) as second,
    ):
        wait_until(lambda: first.lost, seconds=20)
        second.check()
        with pytest.raises(infotune.StudyFailedError, match="another driver has taken over"):
            first.check()


@pytest.fixture
def clock(monkeypatch):
    """A clock on which each training step takes a minute, and nothing else takes any."""
    clock, step = ManualClock(), Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *both: clock.sleep(60) or step(*both))
    return clock


def test_a_limit_that_cannot_be_met_is_refused_before_a_folder_exists(search, cli, tmp_path):
    _, err = cli(*search, "--task=demo", "--time-limit=5s", status=2, clock=ManualClock())
    assert "Give --time-limit at least" in err
    assert not (tmp_path / "study").exists()


@pytest.mark.usefixtures("no_page")
def test_a_worker_waits_for_a_storage_that_is_away(search, cli, monkeypatch, tmp_path):
    clock, write = ManualClock(), Storage.write

    def write_when_back(storage, name, content):
        if clock.now() < 100:
            raise StorageError("the bucket is away")
        write(storage, name, content)

    monkeypatch.setattr(Storage, "write", write_when_back)
    _, err = cli(*search, "--task=demo", "--checkpoint-every=0s", status=1, clock=clock)
    assert (clock.now(), "the bucket is away" in err) == (60, True)
    cli("resume", "study", clock=clock)
    assert [run["status"] for run in records(tmp_path / "study").values()] == ["completed"] * 4


def test_a_full_disk_stops_the_study_clearly_and_it_resumes(search, tmp_path):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("may not make a mount namespace")
    (tmp_path / "small").mkdir()
    # Room for the first records, and for no checkpoint.
    script = """
        mount -t tmpfs -o size=100k none small && { "$@" 2>first; echo $? >status; } &&
        mount -o remount,size=50m small && "$1" "$2" "$3" resume small/study && cp -r small/study .
    """
    command = ["unshare", "--mount", "sh", "-c", script, "sh", *WITHOUT_RAY]
    run(
        [*search, "--task=demo", "--out=small/study"],
        tmp_path,
        command=command,
    )

    first = (tmp_path / "first").read_text()
    assert (tmp_path / "status").read_text() == "1\n"
    assert "error: the disk is full" in first
    assert "To resume: infotune resume" in first
    assert "Traceback" not in first
    assert [run["status"] for run in records(tmp_path / "study").values()] == ["completed"] * 4


def test_mlflow_catches_up_when_it_is_back_and_on_resume(search, cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    store = f"sqlite:///{tmp_path}/runs/mlflow.db"

    def serve():
        arguments = ["server", "--port", port, "--workers=1", "--backend-store-uri", store]
        quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
        logged = ["sh", "-c", 'exec "$@" >>server.log 2>&1', "sh", sys.executable, "-m", "mlflow"]
        return start(arguments, tmp_path, command=logged, MLFLOW_MODEL_CATALOG_URI="", **quiet)

    def end(server):
        os.killpg(server.pid, signal.SIGKILL)
        finish(server)

    # It trains until the file `go` exists.
    (tmp_path / "held.py").write_text(
        "import os, time, infotune\nclass Held(infotune.Objective):\n"
        "    def terms(self, encoder, batch):\n"
        f"        while self.settings.weight_decay and not os.path.exists('{tmp_path}/go'):\n"
        "            time.sleep(0.1)\n"
        "        return super().terms(encoder, batch)\n"
    )
    uri = f"http://me:hunter2@127.0.0.1:{port}"
    driver = start(
        [*search, "--task=demo", "--objective=held.py:Held", "--tracking-uri", uri],
        tmp_path,
        command=WITHOUT_RAY,
    )
    wait_until(lambda: records(tmp_path / "study").get("trial-1", {}).get("status") == "completed")
    server = serve()
    try:
        wait_until(lambda: read_json(tmp_path / "study/study.json")["tracking"])
        wait_until(lambda: len(mlflow_runs(tmp_path)[2]) >= 2)
    finally:
        end(server)
        (tmp_path / "go").touch()
    done = finish(driver)
    assert done.returncode == 0
    assert done.stderr.count("warning: cannot log to MLflow") in (1, 2)
    assert "sends the rest" in done.stderr
    written = [tmp_path / "study" / n for n in ("study.json", "report/report.md", "infotune.log")]
    assert "hunter2" not in done.stderr + "".join(file.read_text("utf-8") for file in written)
    assert mlflow_runs(tmp_path)[1].info.status == "RUNNING"

    server = serve()
    try:
        wait_until(lambda: (tmp_path / "server.log").read_text().count("startup complete") == 2)
        assert "warning" not in cli("resume", "study")[1]
    finally:
        end(server)
    client, parent, children = mlflow_runs(tmp_path)
    assert [run.info.status for run in (parent, *children.values())] == ["FINISHED"] * 5
    for child in children.values():
        history = client.get_metric_history(child.info.run_id, "validation/score")
        assert sorted(point.step for point in history) == [1, 2]


def test_several_studies_can_open_an_empty_store_at_once(tmp_path):
    uri = f"sqlite:///{tmp_path}/new/mlflow.db"
    code = (
        "import time; from infotune.tracking.client import *; import_mlflow(); "
        "from infotune.tracking.store import choose_store; "
        f"time.sleep(max(0, {time.time() + 8} - time.time())); "
        f"client, experiment = open_experiment(choose_store('{uri}')); "
        "client.create_run(experiment)"
    )
    openers = [start(["-c", code], tmp_path, command=[sys.executable]) for _ in range(3)]
    assert [finish(opener).returncode for opener in openers] == [0] * 3
    client, experiment = open_experiment(choose_store(uri))
    assert len(client.search_runs([experiment])) == 3


@pytest.mark.parametrize(("every", "saves"), [("1h", [3]), ("2m", [2, 3]), ("0s", [1, 2, 3])])
@pytest.mark.usefixtures("no_page")
def test_a_clean_stop_saves_each_run_and_resume_keeps_the_interval(
    search, cli, clock, monkeypatch, tmp_path, every, saves
):
    saved, parts = [], Checkpoint.parts
    monkeypatch.setattr(
        Checkpoint, "parts", lambda each: saved.append(len(each.epochs)) or parts(each)
    )
    search += ["--task=demo", "--trials=1", "--set", "batch_size=208", "epochs=5"]
    with signal_after_epochs(3, signal.SIGTERM):
        cli(*search, f"--checkpoint-every={every}", status=130, clock=clock)
    assert saved == saves
    assert "repeats" not in cli("resume", "study", clock=clock)[1]
    assert clock.now() == 60 * (5 + 5)
    assert Study.open(tmp_path / "study").plan.resources.checkpoint_seconds == seconds_in(every)


def test_search_with_resume_goes_on_with_the_same_flags_and_refuses_others(
    cli, one_layer, store, no_page
):
    flags = ["train", "--task=demo", "--objective=ce", "--preset=smoke", "--seeds=1", "--out=study"]
    flags += [f"--model={one_layer.name}", "--resume"]
    cli(*flags)
    assert "the study is complete" in cli(*flags, "--concurrency=1")[1]
    assert "began with another --seeds" in cli(*flags, "--seeds=2", status=2)[1]
