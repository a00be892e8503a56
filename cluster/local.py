"""A private Ray on this machine: loopback only, no telemetry, and nothing left behind."""

import gc
import os
import secrets
import shutil
import signal
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import psutil
import ray
from filelock import FileLock, Timeout
from ray._private import ray_constants, worker

import infotune
from infotune import gpu
from infotune.cluster.checks import probe
from infotune.cluster.resources import Machine
from infotune.errors import UsageError
from infotune.messages import user_log
from infotune.study.storage import Storage

# Ray reads its token once in a process, so every local cluster of this process shares one.
_TOKEN = secrets.token_hex(32)
# Ray's sockets lie under its folder, and a socket's path may be about 100 characters.
_LONGEST_TEMPORARY_FOLDER = 20
_LOCKED_MARK = "locked-by-its-driver"
_SMALLEST_OBJECT_STORE = 256 * 2**20


class ThisMachine:
    is_local = True

    def __init__(self) -> None:
        self._machine = Machine.detect()

    def nodes(self) -> list[Machine]:
        return [self._machine]

    def check(self, storage: Storage | None, wants_gpu: bool = True) -> None:
        with probe(storage):
            """Writing it is the whole check."""
        if not wants_gpu:
            return
        if gpu.is_present_but_unusable():
            user_log.warning(f"this machine's GPU is not used: PyTorch sees none. {gpu.NEEDS}.")
        elif self._machine.gpus and (fault := gpu.fault()):  # each worker checks its own too
            raise UsageError(f"this machine {fault}. --gpus-per-trial 0 trains on the CPU.")

    def for_workers(self, storage: Storage, shared: bool) -> Storage:
        return storage

    def running(self, shared_bytes: int) -> AbstractContextManager[Path]:
        return local_ray(self._machine, shared_bytes)


@contextmanager
def local_ray(machine: Machine, shared_bytes: int) -> Iterator[Path]:
    """Run Ray, with room to share `shared_bytes`. Yields a scratch folder that ends with it."""
    earlier = set(psutil.Process().children(recursive=True))
    with (
        _scratch_folder() as scratch,
        environment(_private_settings()),
    ):
        # Ray read RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER when it was imported.
        was_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        try:
            with environment(_home_for_ray(Path(scratch))), _sigterm_blocked_in_children():
                ray.init(
                    address="local",
                    num_cpus=int(machine.cpus),
                    num_gpus=int(machine.gpus),
                    object_store_memory=_SMALLEST_OBJECT_STORE + 2 * shared_bytes,
                    include_dashboard=False,
                    _temp_dir=scratch,
                )
            yield Path(scratch)
        finally:
            started = set(psutil.Process().children(recursive=True)) - earlier
            if node := worker._global_node:
                node.all_processes.clear()  # or Ray waits for each to heed a SIGTERM, in vain
            shut_down_ray()
            _end(started)
            ray_constants.ENABLE_RAY_CLUSTER = was_enabled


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


@contextmanager
def _scratch_folder() -> Iterator[str]:
    """Make a temporary folder for Ray, and remove any that a killed driver left behind."""
    parent = tempfile.gettempdir()
    if len(parent) > _LONGEST_TEMPORARY_FOLDER:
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
        yield new


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _private_settings() -> dict[str, str]:
    settings = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: bind to loopback
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
        # At Ray's default priority, any other busy program brings a trial to a standstill.
        "RAY_worker_niceness": "0",
        "HF_HUB_OFFLINE": "1",  # workers get the model from the driver
        **gpu.ENVIRONMENT,
    }
    # Workers must import the same infotune, which a checkout run as a script has not installed.
    root = str(Path(infotune.__file__).parent.parent)
    if root not in site.getsitepackages():
        settings["PYTHONPATH"] = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
    return settings


def _home_for_ray(scratch: Path) -> dict[str, str]:
    """Give Ray a home folder with the file that stops it from probing cloud metadata addresses."""
    (scratch / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    return {"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def _sigterm_blocked_in_children() -> Iterator[None]:
    """Make new processes ignore SIGTERM, so that the driver can stop cleanly.

    A job scheduler signals every process at once, and Ray aborts a driver that outlives it.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _end(processes: set[psutil.Process]) -> None:
    """Kill Ray's processes, since `ray.shutdown` returns while some are still alive."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=5)
