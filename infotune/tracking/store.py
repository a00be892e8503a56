"""Choose the MLflow store and the experiment that a study logs to."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from infotune.errors import UsageError
from infotune.logins import Uri
from infotune.messages import user_log
from infotune.study.folder import Study
from infotune.study.moved import after_move
from infotune.study.plan import EXPERIMENT

RUNS_FOLDER = Path("runs")

_SQLITE = "sqlite:///"
_SERVERS = ("http", "https", "databricks")
_PACKAGES = {"psycopg": "psycopg[binary]", "psycopg2": "psycopg2-binary", "MySQLdb": "mysqlclient"}

Place = Callable[[Path], Path]  # turns the user's path into the one to use


@dataclass(frozen=True)
class Store:
    """A SQLite file, a database server or an MLflow server. It prints without any secret."""

    uri: Uri
    experiment: str = EXPERIMENT

    def __str__(self) -> str:
        return str(self.uri) if self.uri.place else self.uri.scheme

    @property
    def file(self) -> Path | None:
        return Path(self.uri.place[1:]) if self.uri.scheme == "sqlite" else None

    @property
    def login_variables(self) -> str:
        """Say where a login goes, since no study records one."""
        if self.uri.is_database:
            return "MLFLOW_TRACKING_URI"
        return "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN"


def choose_store(
    given: str | None, experiment: str | None = None, place: Place = Path.expanduser
) -> Store:
    """Take the flags, else MLflow's variables, else `runs/mlflow.db` and `infotune`."""
    text = given or os.environ.get("MLFLOW_TRACKING_URI") or str(RUNS_FOLDER / "mlflow.db")
    experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
    uri = Uri("databricks", "") if text == "databricks" else Uri.parse(text)
    if text.startswith(_SQLITE) or (uri is None and text.endswith(".db")):
        file = place(Path(text.removeprefix(_SQLITE))).resolve()
        return Store(Uri("sqlite", f"/{file}"), experiment)
    if uri is None or not (uri.is_database or uri.scheme in _SERVERS):
        # Without a scheme, nothing tells a login from the rest.
        shown = uri or text.rpartition("@")[2].partition("?")[0]
        raise UsageError(
            f"MLflow cannot track to '{shown}'. Give --tracking-uri a database, "
            "such as sqlite:///runs/mlflow.db, or a server, such as http://localhost:5000."
        )
    if uri.is_ambiguous:
        raise UsageError(
            "it is unclear where the tracking URI's login ends. Write each / in the login as %2F, "
            "and each @ but the one before the host as %40."
        )
    if uri.is_database:
        _check_driver(uri)
    elif uri.options or uri.secret_options:
        user_log.warning(
            "the tracking URI's query is left out, since MLflow cannot send one. "
            "Put a token in MLFLOW_TRACKING_TOKEN."
        )
        uri = replace(uri, options=(), secret_options=())
    return Store(uri, experiment)


def store_of(
    study: Study, given: str | None, experiment: str | None, place: Place = Path.expanduser
) -> Store:
    """Take the flags, or else the store and the experiment that the study has used."""
    manifest = study.manifest
    experiment = experiment or manifest.experiment
    recorded = manifest.tracking_uri or (manifest.tracking and manifest.tracking.uri)
    if given or not recorded:
        return choose_store(given, experiment, place)
    store = choose_store(recorded, experiment, place)
    if store.file:
        file = after_move(store.file, study.path)
        if manifest.tracking and not file.parent.exists():  # the study has left it behind
            file = RUNS_FOLDER / "mlflow.db"
        return choose_store(f"{_SQLITE}{file}", experiment, place)
    variable = os.environ.get("MLFLOW_TRACKING_URI", "")  # which may add the login
    is_same = str(Uri.parse(variable)) == str(store.uri)
    return choose_store(variable, experiment, place) if is_same else store


def _check_driver(uri: Uri) -> None:
    from sqlalchemy import URL
    from sqlalchemy.exc import NoSuchModuleError

    try:
        URL.create(uri.scheme).get_dialect().import_dbapi()
    except NoSuchModuleError:
        raise UsageError(f"SQLAlchemy has no driver for {uri.scheme}://. Check its name.") from None
    except ImportError as error:
        package = _PACKAGES.get(error.name or "", error.name or uri.scheme.partition("+")[2])
        raise UsageError(
            f"MLflow needs a driver for {uri.scheme}://. Run `pip install '{package}'`."
        ) from error
