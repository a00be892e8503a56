"""MLflow as teams use it: a named experiment, a moved project, logins and PostgreSQL."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

import pandas as pd
import pytest
import requests
from support import FIXTURES, finish, mlflow_runs, run, start, study_with, wait_until

from infotune.study.folder import Study
from infotune.tracking import ui
from infotune.tracking.client import TIMEOUT_VARIABLE, import_mlflow, open_experiment
from infotune.tracking.model import ModelPage, log_model
from infotune.tracking.runs import MlflowWriter
from infotune.tracking.store import choose_store
from infotune.tracking.view import study_views

pytestmark = pytest.mark.slow

PASSWORD, DATABASE_PASSWORD = "hunter2/p@ss-word", "swordfish:@/db"


@pytest.fixture
def smoke(one_layer):
    arguments = ["search", "--task=demo", "--objective=ce", "--preset=smoke", "--seeds=1"]
    return [*arguments, "--trials=1", "--model", one_layer.name, "--gpus-per-trial=0"]


@pytest.mark.usefixtures("no_page")
def test_a_named_experiment_moves_with_its_project_and_a_failed_upload_is_tried_again(
    smoke, one_layer, cli, empty_store, monkeypatch, tmp_path
):
    import_mlflow()
    from mlflow import MlflowClient
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    upload, timeouts = MlflowClient.log_model_artifacts, []

    def fail_once(*arguments):
        timeouts.append(int(os.environ[TIMEOUT_VARIABLE]))
        if len(timeouts) == 1:
            raise TimeoutError
        upload(*arguments)

    monkeypatch.setattr(MlflowClient, "log_model_artifacts", fail_once)
    before, after = tmp_path / "before", tmp_path / "after%20the move"
    (before / "runs").mkdir(parents=True)
    shutil.copy(empty_store, before / "runs")
    monkeypatch.chdir(before)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "tickets")
        assert "warning" not in cli(*smoke, "--out=runs/study")[1]
    assert timeouts == [1800, 1800]
    client, _ = open_experiment(choose_store(None, "tickets"))
    client.create_registered_model("router")
    [logged] = Study.open(before / "runs/study").manifest.tracking.models.values()
    with monkeypatch.context() as patch:  # the registry looks the model up in the usual store
        patch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
        client.create_model_version("router", logged)

    monkeypatch.chdir(before.rename(after))
    _artifact_repos_cache.clear()  # as in a new process
    assert "warning" not in cli("resume", "runs/study", "--seeds=2")[1]
    assert not before.exists()
    client, experiment = open_experiment(choose_store(None, "tickets"))
    runs = client.search_runs([experiment])
    assert len(runs) == 4
    assert all(each.info.artifact_uri.startswith(after.as_uri()) for each in runs)
    assert "Did you mean 'tickets'?" in cli("ui", "--experiment=ticket", status=2)[1]
    assert {each.name for each in client.search_experiments()} == {"Default", "tickets"}
    registered = client.get_model_version_download_uri("router", "1")
    assert Path(url2pathname(urlsplit(registered).path), "MLmodel").is_file()

    model = next(after.glob("runs/mlartifacts/models/*/artifacts"))
    code = {file.relative_to(model / "code/infotune") for file in model.glob("code/*/**/*.*")}
    assert Path("predictor/serving.py") in code
    assert {file.suffix for file in code} == {".py"}
    assert not {"cluster", "search", "tracking", "cli"} & {file.parts[0] for file in code}
    for file in (file for file in model.rglob("*") if file.is_file()):
        assert str(tmp_path.parent).encode() not in file.read_bytes(), file


def test_a_server_of_mlflow_2_gets_the_model_among_its_runs_artifacts(store, monkeypatch, tmp_path):
    client, experiment = open_experiment(choose_store(f"{tmp_path}/runs/mlflow.db"))
    from mlflow import pyfunc
    from mlflow.exceptions import RestException

    def as_mlflow_2_answers(*arguments):
        raise RestException({"error_code": "ENDPOINT_NOT_FOUND"})

    monkeypatch.setattr(client, "search_logged_models", as_mlflow_2_answers)
    seed = client.create_run(experiment).info.run_id
    uri = log_model(client, experiment, FIXTURES / "model-format-4", ModelPage(seed, {}, {}, {}))
    assert uri == f"runs:/{seed}/model"
    monkeypatch.setattr(sys, "path", [*sys.path])  # MLflow adds the model's code to it
    served = pyfunc.load_model(client.download_artifacts(seed, "model", str(tmp_path)))
    expected = pd.read_csv(FIXTURES / "model-format-4.csv")
    assert list(served.predict(expected[["text"]]).prediction) == list(expected.prediction)


def test_a_retried_run_has_its_own_reason_epochs_and_times(store, tmp_path):
    study = study_with(tmp_path / "study", {"demo": {"ce": [50]}})
    [seed] = study.runs.values()
    writer = MlflowWriter(choose_store(f"{tmp_path}/runs/mlflow.db"), study)
    first = seed.epochs[0]
    seed.fail("out of memory")
    writer.sync(seed)
    seed.interrupt()
    for number, moment in enumerate([1_800_000_000, 1_800_000_090], 1):
        seed.take_epoch(first.model_copy(update={"number": number, "score": 7, "ended_at": moment}))
    seed.complete()
    writer.sync(seed)

    client, _, children = mlflow_runs(tmp_path)
    retried = children.pop(seed.key)
    assert "reason" not in retried.data.tags
    history = client.get_metric_history(retried.info.run_id, "validation/score")
    points = sorted((point.step, point.value, point.timestamp) for point in history)
    assert points == [(1, 7, 1_800_000_000_000), (2, 7, 1_800_000_090_000)]
    assert (retried.info.start_time, retried.info.end_time) == (1_799_999_999_000, points[1][2])
    assert [each.data.tags["reason"] for each in children.values()] == ["out of memory"]


def test_a_pruned_trial_says_so_and_the_views_are_whole_before_any_run(store, tmp_path):
    study = study_with(tmp_path / "study", {"demo": {"ce": [50]}})
    arm = study.plan.arms[0].model_copy(update={"trials": 2, "grid": {"dropout": [0, 0.1]}})
    study.update(plan=study.plan.model_copy(update={"arms": [arm]}))
    writer = MlflowWriter(choose_store(f"{tmp_path}/runs/mlflow.db"), study)
    views = study_views(mlflow_runs(tmp_path)[1].data.tags)
    assert [*views] == ["trial", "seed"]
    assert "params.`dropout`" in views["trial"]["selectedColumns"]

    [seed] = study.runs.values()
    trial = seed.model_copy(
        update={"stage": "trial", "status": "running", "settings": {"dropout": 0}}
    )
    writer.sync(trial)
    writer.sync(trial.model_copy(update={"status": "pruned"}))
    [logged] = mlflow_runs(tmp_path)[2].values()
    assert logged.info.run_name == "pruned: ce trial 0 on demo: dropout=0"


def test_a_stored_study_without_the_views_tags_still_has_its_least_error_first(store):
    client, experiment = open_experiment(chosen := choose_store(None))
    parent = client.create_run(experiment, tags={"stage": "study", "study": "old"}).info.run_id
    for beta in (1, 2):
        child = client.create_run(experiment, tags={"mlflow.parentRunId": parent}).info.run_id
        client.log_param(child, "objective", "spc")
        client.log_param(child, "beta", beta)
        client.log_metric(child, "validation/rmse", beta)
    ui._pages(chosen, None)
    tags = client.get_experiment(experiment).tags
    view = json.loads(tags[f"mlflow.sharedViewState.{parent}-trial"])
    assert (view["orderByAsc"], "params.`beta`" in view["selectedColumns"]) == (True, True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def postgresql():
    """The URI of a new server's database, with its password."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    if not found:
        pytest.skip("needs PostgreSQL's initdb")
    port, user = free_port(), "nobody" if os.getuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:

        def call(program, *arguments):
            command = [Path(found).resolve().with_name(program), "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(DATABASE_PASSWORD)
        if user:
            shutil.chown(folder, user)
        call(
            "initdb", "--username=team", "--pwfile=password", "--auth=scram-sha-256", "-N", "-EUTF8"
        )
        call("pg_ctl", "start", "--log=log", "-o", f"-F -h 127.0.0.1 -p {port} -k ''")
        try:
            yield f"postgresql://team:{quote(DATABASE_PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "stop", "--mode=immediate")


@contextmanager
def server_with_logins(database, folder):
    folder.mkdir()
    (folder / "auth.ini").write_text(
        "[mlflow]\ndefault_permission = NO_PERMISSIONS\ndatabase_uri = sqlite:///auth.db\n"
        f"admin_username = admin\nadmin_password = {PASSWORD}\n"
        "authorization_function = mlflow.server.auth:authenticate_request_basic_auth\n"
    )
    port = free_port()
    server = start(
        ["--app-name=basic-auth", "--port", port, "--workers=1", "--backend-store-uri", database],
        folder,
        command=["sh", "-c", 'exec "$@" >log 2>&1', "sh", sys.executable, "-m", "mlflow", "server"],
        MLFLOW_AUTH_CONFIG_PATH="auth.ini",
        MLFLOW_FLASK_SERVER_SECRET_KEY="for this test",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_MODEL_CATALOG_URI="",
    )

    def is_up():
        log = (folder / "log").read_text() if (folder / "log").exists() else ""
        assert server.poll() is None, log
        return "startup complete" in log

    try:
        wait_until(is_up)
        yield f"127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        finish(server)


@pytest.mark.longest
def test_a_study_logs_to_a_server_with_logins_on_postgresql_and_keeps_no_password(
    smoke, postgresql, cli, tmp_path
):
    work, said = tmp_path / "work", []
    work.mkdir()
    with server_with_logins(postgresql, tmp_path / "server") as host:
        api = f"http://{host}/api/2.0/mlflow"
        assert requests.get(f"{api}/experiments/get?experiment_id=0").status_code == 401
        flags = [
            "--out=study",
            "--experiment=tickets",
            f"--tracking-uri=http://admin:{PASSWORD}@{host}",
        ]
        done = run([*smoke, *flags], work)
        assert "warning" not in done.stderr
        said += [done.stdout, done.stderr, *cli("resume", work / "study")]
        assert "Check the login in MLFLOW_TRACKING_USERNAME" in said[-1]
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
            patch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
            said += cli("resume", work / "study", "--seeds=2")
        assert "warning" not in said[-1]

    client, experiment = open_experiment(choose_store(postgresql, "tickets"))
    runs = client.search_runs([experiment])
    assert [each.info.status for each in runs] == ["FINISHED"] * 4
    assert {model.status for model in client.search_logged_models([experiment])} == {"READY"}
    assert list((tmp_path / "server").rglob("head.safetensors"))

    said += cli("resume", work / "study", "--tracking-uri", postgresql.replace("sword", "wrong"))
    assert "Check the login in MLFLOW_TRACKING_URI" in said[-1]
    said += cli("resume", work / "study", "--tracking-uri", postgresql, "--experiment=direct")
    assert "warning" not in said[-1]
    runs += client.search_runs([client.get_experiment_by_name("direct").experiment_id])
    assert len(runs) == 8

    files = [file for file in tmp_path.rglob("*") if file.is_file() and file.name != "auth.ini"]
    assert work / "study/infotune.log" in files
    written = {file: file.read_bytes() for file in files}
    written |= {"the terminal": "".join(said).encode(), "MLflow": repr(runs).encode()}
    for secret in (b"hunter2", b"ss-word", b"swordfish", b"wrongfish"):
        assert [place for place, content in written.items() if secret in content] == []
