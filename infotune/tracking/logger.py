"""Log to MLflow from a thread, so that a store that is slow or down never delays a study."""

import logging
import math
import os
import threading
import time
import traceback
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module

from infotune.errors import first_line
from infotune.messages import user_log
from infotune.process_state import environment
from infotune.reports.writing import SharedReport
from infotune.study.folder import Study
from infotune.study.runs import Run
from infotune.tracking.client import TIMEOUT_VARIABLE, import_mlflow, mlflow_settings
from infotune.tracking.runs import MlflowWriter
from infotune.tracking.store import Store

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_PASSES = 1
_LONGEST_PAUSE = 30
_TRIES_AT_THE_END = 3
_SECONDS_BEFORE_A_NOTE = 30
_SIGNS_OF_NO_LOGIN = ("code 401", "code 403", "password", "Permission denied", "Access denied")
# How long the study's end waits for one call: to a store that has failed, that has not, and for
# the models' upload.
_PATIENCE = {"failing": 20, "working": 120, "uploading": 1800}


class MlflowLogger:
    """Queues changed runs for MLflow. A failure gives a warning, and is retried."""

    def __init__(self, store: Store, study: Study) -> None:
        self._upload_seconds = os.environ.get(TIMEOUT_VARIABLE, str(_PATIENCE["uploading"]))
        self._settings = ExitStack()
        self._settings.enter_context(mlflow_settings())
        import_mlflow()  # two threads that import at once may block each other
        with suppress(ImportError):  # MLflow imports it late, and matplotlib would meet half of it
            import_module("IPython")
        self._store, self._study = store, study
        self._writer: MlflowWriter | None = None
        self._unsent: dict[str, Run] = {}
        self._guard = threading.Lock()
        self._ending = threading.Event()
        self._report: SharedReport | None = None
        self._failing = False
        self._deadline = 0.0
        self._allow("working")
        for run in study.all_runs():
            if run.status != "waiting":
                self.sync(run)
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._thread.start()

    def sync(self, run: Run) -> None:
        with self._guard:
            self._unsent[run.key] = run.model_copy(update={"epochs": list(run.epochs)})

    def finish(self, report: SharedReport | None, seconds: float = math.inf) -> None:
        """Catch up, log the report, and end the parent run, within so many `seconds`."""
        self._report, latest = report, time.monotonic() + seconds
        self._allow("failing" if self._failing else "working")
        self._ending.set()
        with self._settings:
            self._thread.join(
                min(_SECONDS_BEFORE_A_NOTE, seconds, self._deadline - time.monotonic())
            )
            if self._thread.is_alive() and not self._failing:
                user_log.info(f"the study is saved. Waiting for MLflow at {self._store}.")
            while self._thread.is_alive() and time.monotonic() < min(self._deadline, latest):
                self._thread.join(0.1)
        if self._failing or self._thread.is_alive():
            user_log.warning(
                f"MLflow at {self._store} lacks part of this study. "
                f"When it is back, `{self._study.resume_command}` sends the rest."
            )

    def _keep_up(self) -> None:
        pause, last = 0.0, False
        while not last:
            last = self._ending.wait(pause)
            # Nothing follows the last pass, so a store that has worked gets more tries.
            if error := self._try(last, _TRIES_AT_THE_END if last and not self._failing else 1):
                if not self._failing:
                    self._tell(error)
                self._failing = True
                pause = min(2 * pause + 1, _LONGEST_PAUSE)
            else:
                if self._failing:
                    user_log.warning("MLflow is back, and has caught up.")
                self._failing, pause = False, _SECONDS_BETWEEN_PASSES

    def _try(self, last: bool, tries: int) -> Exception | None:
        try:
            self._send(last)
        except Exception as error:  # each store and driver has errors of its own
            self._writer = None  # a call that failed may still have had its effect
            if tries == 1:
                return error
        else:
            return None
        time.sleep(_SECONDS_BETWEEN_PASSES)
        return self._try(last, tries - 1)

    def _tell(self, error: Exception) -> None:
        store, hide = self._store, self._store.uri.hidden_in
        logger.error("MLflow failed:\n%s", hide("".join(traceback.format_exception(error))))
        cure = ""
        if not store.file and any(sign in str(error) for sign in _SIGNS_OF_NO_LOGIN):
            cure = f" Check the login in {store.login_variables}, and its right to --experiment."
        user_log.warning(
            f"cannot log to MLflow at {store}: {hide(first_line(error))[:300]}.{cure} "
            "The study goes on without it."
        )

    def _send(self, last: bool) -> None:
        self._writer = self._writer or MlflowWriter(self._store, self._study)
        with self._guard:
            runs = list(self._unsent.values())
        for run in runs:
            self._allow("working")
            self._writer.sync(run)
            with self._guard:
                if self._unsent[run.key] is run:
                    del self._unsent[run.key]
        if last:
            self._allow("uploading")
            self._writer.close(
                self._report, partial(environment, {TIMEOUT_VARIABLE: self._upload_seconds})
            )

    def _allow(self, state: str) -> None:
        self._deadline = time.monotonic() + _PATIENCE[state]
