"""Find and open the MLflow store."""

import glob
import importlib
import os
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from infotune.errors import UsageError

if TYPE_CHECKING:
    from mlflow import MlflowClient

RUNS_FOLDER = Path("runs")
EXPERIMENT = "infotune"

_SQLITE = "sqlite:///"
_SCHEMES = ("http", "https", "databricks", "postgresql", "mysql", "mssql")
# MLflow reads some of these when it is imported.
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # those links hold the password
    "MLFLOW_MODEL_CATALOG_URI": "",
    # By default, one call to a server that is down blocks for minutes, and a retry may
    # create a run twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
}


def resolve_uri(given: str | None, place: Callable[[Path], Path] = Path.expanduser) -> str:
    """Choose the store: the flag, else MLFLOW_TRACKING_URI, else `runs/mlflow.db`."""
    uri = given or os.environ.get("MLFLOW_TRACKING_URI") or str(RUNS_FOLDER / "mlflow.db")
    if uri.startswith(_SQLITE) or ("://" not in uri and uri.endswith(".db")):
        return _SQLITE + str(place(Path(uri.removeprefix(_SQLITE))).resolve())
    if re.split("[:+]", uri)[0] not in _SCHEMES:
        raise UsageError(
            f"MLflow cannot track to '{without_password(uri)}'. Give --tracking-uri a database, "
            "such as sqlite:///runs/mlflow.db, or a server, such as http://localhost:5000."
        )
    return uri


def database_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


def without_password(text: str) -> str:
    return re.sub(r"(://[^/:@\s]*):[^/\s]*@", r"\1@", text)


def import_mlflow() -> None:
    for name, value in _MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
    importlib.import_module("mlflow")


def open_experiment(uri: str) -> tuple["MlflowClient", str]:
    """Return a client and the id of infotune's experiment, which is made if it is missing."""
    import_mlflow()
    database = database_file(uri)
    if database is None:
        return _open(uri, artifacts=None)
    database.parent.mkdir(parents=True, exist_ok=True)
    # Two processes that create the tables at once both fail.
    with FileLock(f"{database}.lock"):
        artifacts = database.with_name("mlartifacts").as_uri()
        if not database.exists():
            # Under another name, since MLflow can never open one whose creation was cut off.
            for earlier in database.parent.glob(f".{glob.escape(database.name)}.*.new*"):
                earlier.unlink()
            draft = database.with_name(f".{database.name}.{uuid.uuid4().hex}.new")
            _open(f"{_SQLITE}{draft}", artifacts)
            draft.replace(database)
        return _open(uri, artifacts)


def _open(uri: str, artifacts: str | None) -> tuple["MlflowClient", str]:
    from mlflow import MlflowClient, MlflowException

    client = MlflowClient(uri)
    experiment = client.get_experiment_by_name(EXPERIMENT)
    if experiment is None:
        kind = {"mlflow.experimentKind": "custom_model_development"}  # else the UI expects traces
        try:
            return client, client.create_experiment(EXPERIMENT, artifacts, kind)
        except MlflowException:
            # Another study may have made it just now.
            if (experiment := client.get_experiment_by_name(EXPERIMENT)) is None:
                raise
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return client, experiment.experiment_id
