"""A private Ray on this machine: loopback only, no telemetry, and nothing left behind."""

import os
import secrets
import signal
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import ray
from ray._private import ray_constants

import infotune
from infotune.cluster.resources import Machine

# Ray reads its token once in a process, so every local cluster of this process shares one.
_TOKEN = secrets.token_hex(32)
# Ray's sockets lie under its folder, and a socket's path may be about 100 characters.
_LONGEST_TEMPORARY_FOLDER = 20
_SMALLEST_OBJECT_STORE = 256 * 2**20


@contextmanager
def local_ray(machine: Machine, shared_bytes: int) -> Iterator[Path]:
    """Run Ray, with room to share `shared_bytes`. Yields a scratch folder that ends with it."""
    parent = tempfile.gettempdir()
    if len(parent) > _LONGEST_TEMPORARY_FOLDER:
        parent = "/tmp"
    earlier = set(psutil.Process().children(recursive=True))
    with (
        tempfile.TemporaryDirectory(prefix="infotune", dir=parent) as scratch,
        environment(_private_settings()),
    ):
        # Ray read RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER when it was imported.
        was_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        try:
            with environment(_home_for_ray(Path(scratch))), _children_deaf_to_sigterm():
                ray.init(
                    address="local",
                    num_cpus=machine.cpus,
                    num_gpus=machine.gpus,
                    object_store_memory=_SMALLEST_OBJECT_STORE + 2 * shared_bytes,
                    include_dashboard=False,
                    _temp_dir=scratch,
                )
            yield Path(scratch)
        finally:
            started = set(psutil.Process().children(recursive=True)) - earlier
            ray.shutdown()
            _end(started)
            ray_constants.ENABLE_RAY_CLUSTER = was_enabled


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
    }
    # Workers must import the same infotune, which a checkout run as a script has not installed.
    root = str(Path(infotune.__file__).parent.parent)
    if root not in site.getsitepackages():
        settings["PYTHONPATH"] = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
    return settings


def _home_for_ray(scratch: Path) -> dict[str, str]:
    """Ray probes cloud metadata addresses unless its home holds this file."""
    (scratch / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    return {"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def _children_deaf_to_sigterm() -> Iterator[None]:
    """A job scheduler signals every process at once, and Ray aborts a driver that outlives it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _end(processes: set[psutil.Process]) -> None:
    """`ray.shutdown` returns while workers and agents are still alive."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=5)
