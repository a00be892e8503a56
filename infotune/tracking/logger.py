"""Log to MLflow from a thread, so that a store that is slow or down never delays a study."""

import logging
import threading
import time
import traceback

from infotune.errors import first_line
from infotune.messages import user_log
from infotune.reports.data.summary import Report
from infotune.study.folder import Study
from infotune.study.runs import Run
from infotune.tracking.client import import_mlflow, without_password
from infotune.tracking.runs import MlflowWriter

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_PASSES = 1
_LONGEST_PAUSE = 30
# How long the study's end waits for one call: to a store that has failed, that has not, and for
# the models' upload.
_PATIENCE = {"failing": 20, "working": 120, "uploading": 1800}


class MlflowLogger:
    """Queues changed runs for MLflow. A failure gives a warning, and is retried."""

    def __init__(self, uri: str, study: Study) -> None:
        import_mlflow()  # two threads that import at once may block each other
        self._uri, self._study = uri, study
        self._writer: MlflowWriter | None = None
        self._unsent: dict[str, Run] = {}
        self._guard = threading.Lock()
        self._ending = threading.Event()
        self._report: Report | None = None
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

    def finish(self, report: Report | None) -> None:
        """Catch up, log the report, and end the parent run in the study's state."""
        self._report = report
        self._allow("failing" if self._failing else "working")
        self._ending.set()
        while self._thread.is_alive() and time.monotonic() < self._deadline:
            self._thread.join(0.1)
        if self._failing or self._thread.is_alive():
            user_log.warning(
                f"MLflow at {without_password(self._uri)} lacks part of this study. "
                f"When it is back, `infotune resume {self._study.path}` sends the rest."
            )

    def _keep_up(self) -> None:
        pause, last = 0.0, False
        while not last:
            last = self._ending.wait(pause)
            try:
                self._send(last)
            except Exception as error:  # each store and driver has errors of its own
                self._writer = None  # a call that failed may still have had its effect
                if not self._failing:
                    logger.error("MLflow failed:\n%s", without_password(traceback.format_exc()))
                    problem = f"cannot log to MLflow at {self._uri}: {first_line(error)[:200]}"
                    user_log.warning(f"{without_password(problem)}. The study goes on without it.")
                self._failing = True
                pause = min(2 * pause + 1, _LONGEST_PAUSE)
            else:
                if self._failing:
                    user_log.warning("MLflow is back, and has caught up.")
                self._failing, pause = False, _SECONDS_BETWEEN_PASSES

    def _send(self, last: bool) -> None:
        self._writer = self._writer or MlflowWriter(self._uri, self._study)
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
            self._writer.close(self._report)

    def _allow(self, state: str) -> None:
        self._deadline = time.monotonic() + _PATIENCE[state]
