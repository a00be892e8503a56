"""Open an MLflow store and its experiment."""

import glob
import importlib
import sqlite3
import uuid
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from filelock import FileLock

from infotune.errors import unknown
from infotune.process_state import environment_defaults
from infotune.tracking.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient

TIMEOUT_VARIABLE = "MLFLOW_HTTP_REQUEST_TIMEOUT"

_ARTIFACTS = "mlartifacts"
# MLflow reads some of these when it is imported.
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # those links hold the password
    "MLFLOW_MODEL_CATALOG_URI": "",
    # By default, one call to a server that is down blocks for minutes, and a retry may
    # create a run twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    TIMEOUT_VARIABLE: "15",
}
_FOLDER_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)


def mlflow_settings() -> AbstractContextManager[None]:
    return environment_defaults(_MLFLOW_DEFAULTS)


def import_mlflow() -> None:
    with mlflow_settings():
        mlflow = importlib.import_module("mlflow")
    if "%" in (folder := mlflow.__path__[0]):  # which it gives to configparser unescaped
        databases: Any = importlib.import_module("mlflow.store.db.utils")
        databases._get_package_dir = lambda: folder.replace("%", "%%")


def uri_for_mlflow(store: Store) -> str:
    if store.file:
        return _sqlite_uri(store.file)
    return store.uri.whole if store.uri.place else store.uri.scheme


def open_experiment(store: Store, creates: bool = True) -> tuple["MlflowClient", str]:
    """Return a client and the id of the experiment."""
    import_mlflow()
    if (database := store.file) is None:
        if store.uri.is_database:
            _check_connects(store)
            _create_tables(store.uri.whole, Path("mlruns").resolve().as_uri())
        return _open(uri_for_mlflow(store), store.experiment, None, creates)
    database.parent.mkdir(parents=True, exist_ok=True)
    # Two processes that create the tables at once both fail.
    with FileLock(f"{database}.lock"):
        artifacts = database.with_name(_ARTIFACTS).as_uri()
        if not database.exists():
            # Under another name, since MLflow can never open one whose creation was cut off.
            for earlier in database.parent.glob(f".{glob.escape(database.name)}.*.new*"):
                earlier.unlink()
            draft = database.with_name(f".{database.name}.{uuid.uuid4().hex}.new")
            _create_tables(_sqlite_uri(draft), artifacts)
            draft.replace(database)
        client, experiment = _open(_sqlite_uri(database), store.experiment, artifacts, creates)
        before = client.get_experiment(experiment).artifact_location
        if before != artifacts and before.startswith("file:") and before.endswith(f"/{_ARTIFACTS}"):
            _move_artifacts(database, before, artifacts)
        return client, experiment


def _sqlite_uri(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"


def _create_tables(uri: str, artifacts: str) -> None:
    """Left to itself, MLflow puts the working folder's path into SQL, with any quote unescaped."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(uri, artifacts).engine.dispose()


def _check_connects(store: Store) -> None:
    """Fail at once on a wrong password, which MLflow would try for two minutes."""
    from sqlalchemy import NullPool, create_engine

    create_engine(store.uri.whole, poolclass=NullPool).connect().close()


def _open(uri: str, name: str, artifacts: str | None, creates: bool) -> tuple["MlflowClient", str]:
    from mlflow import MlflowClient, MlflowException

    client = MlflowClient(uri)
    experiment = client.get_experiment_by_name(name)
    if experiment is None and not creates:
        raise unknown("experiment", name, [each.name for each in client.search_experiments()])
    if experiment is None:
        kind = {"mlflow.experimentKind": "custom_model_development"}  # else the UI expects traces
        try:
            return client, client.create_experiment(name, artifacts, kind)
        except MlflowException:
            # Another study may have made it just now.
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return client, experiment.experiment_id


def _move_artifacts(database: Path, before: str, now: str) -> None:
    """Point a database that has moved at the folder beside it. MLflow records full paths."""

    def exists(uri: str) -> bool:
        return Path(url2pathname(urlsplit(uri).path)).exists()

    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        for table, column in _FOLDER_COLUMNS:
            for [old] in connection.execute(f"SELECT {column} FROM {table}").fetchall():
                if not f"{old}/".startswith(f"{before}/"):
                    continue
                new = now + old.removeprefix(before)
                if old == before or exists(new) or not exists(old):  # else they were left behind
                    change = f"UPDATE {table} SET {column} = ? WHERE {column} = ?"
                    connection.execute(change, (new, old))
