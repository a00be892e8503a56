"""Start and end this process's connection to Ray, on this machine or on a cluster."""

import gc
import logging
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from filelock import FileLock, Timeout
from ray._private import utils, worker
from ray.job_config import JobConfig

from infotune.errors import StudyFailedError
from infotune.process_state import environment, handlers_restored, log_level

# Ray's sockets lie under its folder, and a socket's path may be about 100 characters. Ray also
# puts that folder into URIs and shell commands as it is.
_USABLE_TEMPORARY_FOLDER = re.compile(r"[\w/.-]{1,20}", re.ASCII)
_LOCKED_MARK = "locked-by-its-driver"
_SECONDS_FOR_A_WORKER_TO_START = 45
_LINES_OF_ERROR = 6


class _JobConfig(JobConfig):
    """Keeps the working folder off the workers' path, where its files would hide libraries."""

    def _serialize(self) -> Any:
        self._py_driver_sys_path.clear()
        return super()._serialize()


def start_ray(**options: Any) -> None:
    with (
        handlers_restored(signal.SIGTERM),
        log_level("ray", logging.ERROR),
        environment({"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT", "")}),  # Ray sets it
        # Ray would record the command line, with any password in it.
        patch.object(utils, "get_entrypoint_name", lambda: "infotune"),
    ):
        ray.init(job_config=_JobConfig(), logging_level=logging.ERROR, **options)


def shut_down_ray() -> None:
    """Disconnect with garbage collection off.

    Ray ends the whole process if any thread frees an object reference while its core is closing.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_enabled:
            gc.enable()


def wait_for_first_worker(task: ray.ObjectRef) -> None:
    """Wait for a trivial task. If no worker can start, Ray itself tries again for ever."""
    # Counted by the second, so that a suspended machine does not use the time up.
    for _ in range(_SECONDS_FOR_A_WORKER_TO_START):
        if ray.wait([task], timeout=1)[0]:
            return
    assert worker._global_node, "Ray is running"
    log = Path(worker._global_node.get_logs_dir_path(), "raylet.err")
    lines = log.read_text(errors="replace").splitlines() if log.is_file() else []
    said = "\n".join(lines[-_LINES_OF_ERROR:]) or "It gave no error"
    raise StudyFailedError(f"no worker started in {_SECONDS_FOR_A_WORKER_TO_START} s.\n{said}")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a temporary folder for Ray, and remove any that a killed driver left behind."""
    parent = tempfile.gettempdir()
    if not _USABLE_TEMPORARY_FOLDER.fullmatch(parent):
        parent = "/tmp"
    for mark in list(Path(parent).glob(f"infotune*/{_LOCKED_MARK}")):
        with suppress(Timeout, OSError), FileLock(mark.with_name("lock"), blocking=False):
            shutil.rmtree(mark.parent)
    with (
        tempfile.TemporaryDirectory(
            prefix="infotune", dir=parent, ignore_cleanup_errors=True
        ) as new,
        FileLock(Path(new, "lock")),
    ):
        Path(new, _LOCKED_MARK).touch()
        yield Path(new)
