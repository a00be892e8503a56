"""Serve the MLflow UI on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import requests

from infotune.errors import StudyFailedError, UsageError, first_line, refuse_windows
from infotune.study.folder import Study
from infotune.tracking.client import mlflow_settings, open_experiment, uri_for_mlflow
from infotune.tracking.store import Store, choose_store, store_of
from infotune.tracking.view import study_views, tags_from_runs

_DEFAULT_PORT = 5000
_START_SECONDS = 120
_FOR_TRAINING = "?workflowType=machine_learning"  # or the UI shows its menu for language models


def serve_ui(
    folder: Path | None, tracking_uri: str | None, experiment: str | None, port: int | None
) -> None:
    """Print the link to the runs and, unless a server already shows them, serve until stopped."""
    refuse_windows()
    parent = None
    if folder:
        study = Study(folder, Study.open_manifest(folder))
        if (tracking := study.manifest.tracking) is None:
            raise UsageError(f"{folder} never reached MLflow. See its report/ and trials.csv.")
        store, parent = store_of(study, tracking_uri, experiment), tracking.run_id
    else:
        store = choose_store(tracking_uri, experiment)
    if store.file and not store.file.is_file():
        raise UsageError(
            f"there is no MLflow store at {store.file}. "
            "Run a search first, name a study folder, or pass --tracking-uri."
        )
    with mlflow_settings():
        try:
            pages = _pages(store, parent)
        except UsageError:
            raise
        except Exception as error:  # each store and driver has errors of its own
            problem = store.uri.hidden_in(first_line(error))[:200]
            raise UsageError(
                f"cannot open MLflow at {store}: {problem}. Check --tracking-uri."
            ) from None
        if store.uri.scheme.startswith("http"):
            _print_links(str(store).rstrip("/"), pages)
        else:
            _serve(store, _free_port(port), pages)


def _pages(store: Store, parent: str | None) -> dict[str, str]:
    """Build the links to one study's pages, by default the latest study's, with their titles."""
    client, experiment = open_experiment(store, creates=False)
    runs = f"/#/experiments/{experiment}/runs"
    table, pages = runs + _FOR_TRAINING, {}
    if parent is None:
        studies = client.search_runs([experiment], "tags.stage = 'study'", max_results=1)
        if not studies:
            return {"Runs": table}
        parent = studies[0].info.run_id
    if "best" not in (tags := client.get_run(parent).data.tags):
        children = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{parent}'")
        tags |= tags_from_runs(children)
    for stage, view in study_views(tags).items():
        key = f"{parent}-{stage}"
        client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{key}", json.dumps(view))
        pages[f"The {stage}s, best first"] = page = f"{table}&viewStateShareKey={key}"
        pages[f"The {stage}s compared"] = f"{page}&compareRunsMode=CHART"
    return pages | {"The answer and the models": f"{runs}/{parent}{_FOR_TRAINING}"}


def _print_links(address: str, pages: dict[str, str]) -> None:
    """Only the first is the command's result."""
    (_, first), *others = pages.items()
    print(address + first, flush=True)
    for title, page in others:
        print(f"{title}: {address}{page}", file=sys.stderr)


def _serve(store: Store, port: int, pages: dict[str, str]) -> None:
    address = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    # By default the server takes 16 processes and 2.5 GB.
    command += ["--workers=1"]
    uri = uri_for_mlflow(store)
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri}
    # SIGINT too, which a shell's background job starts out ignoring.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        server = subprocess.Popen(
            command,
            env=os.environ | settings,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            if _answers(server, address):
                _print_links(address, pages)
                print("Serving MLflow. Press Ctrl-C to stop.", file=sys.stderr)
                server.wait()
            last_lines = "".join(Path(log.name).read_text().splitlines(keepends=True)[-10:])
            raise StudyFailedError(f"the MLflow server stopped:\n{store.uri.hidden_in(last_lines)}")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _answers(server: subprocess.Popen[bytes], address: str) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    with requests.Session() as session:
        session.trust_env = False  # a proxy cannot reach our loopback
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(requests.RequestException):
                if session.get(f"{address}/health", timeout=2).ok:
                    return True
            time.sleep(0.2)
    return False


def _free_port(asked: int | None) -> int:
    try:
        return _bind(asked or _DEFAULT_PORT)
    except OSError as error:
        if asked:
            raise UsageError(
                f"cannot use port {asked} ({error.strerror}). Give --port another, or leave it out."
            ) from error
        return _bind(0)


def _bind(port: int) -> int:
    with socket.create_server(("127.0.0.1", port)) as probe:
        return int(probe.getsockname()[1])
