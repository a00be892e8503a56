"""A private Ray on this machine: loopback only, no telemetry, and nothing left behind."""

import os
import secrets
import shlex
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants, utils, worker

import infotune
from infotune import gpu
from infotune.cluster.checks import probe
from infotune.cluster.relay import on_node
from infotune.cluster.resources import Machine
from infotune.cluster.session import scratch_folder, shut_down_ray, start_ray, wait_for_first_worker
from infotune.cluster.taken_gpus import hold
from infotune.errors import UsageError
from infotune.messages import user_log
from infotune.process_state import environment
from infotune.study.plan import Resources
from infotune.study.storage import Storage

# Ray reads its token once in a process, so every local cluster of this process shares one.
_TOKEN = secrets.token_hex(32)


class ThisMachine:
    """Ray starts when it is first needed."""

    is_local = True

    def __init__(self, machine: Machine | None = None) -> None:
        self._machine = machine or replace(Machine.detect(), store=_store_bytes())
        self._running = ExitStack()
        self._scratch: Path | None = None
        self._taken: Sequence[str] = ()

    def nodes(self) -> list[Machine]:
        return [replace(self._machine, gpus=self._machine.gpus - len(self._taken))]

    def ask_for(self, promised: Sequence[Machine]) -> None:
        """No node is ever promised."""

    def await_a_worker(self, resources: Resources, runs: int, tick: Callable[[], None]) -> None:
        """It is up."""

    def check(self, storage: Storage | None, wants_gpu: bool = True) -> None:
        with probe(storage):
            """Writing it is the whole check."""
        if not wants_gpu:
            return
        if gpu.is_present_but_unusable():
            user_log.warning(f"this machine's GPU is not used: PyTorch sees none. {gpu.NEEDS}.")
        elif self._machine.gpus:
            fault, name, memory, self._taken = gpu.examine_from_outside(int(self._machine.gpus))
            if fault:
                raise UsageError(f"this machine {fault}. --gpus-per-trial 0 trains on the CPU.")
            self._machine = replace(self._machine, gpu_name=name, gpu_memory=memory)

    def for_workers(self, storage: Storage, shared: bool) -> Storage:
        return storage

    def start(self) -> Path:
        """Return a scratch folder that lasts until `stop`."""
        if self._scratch is None:
            self._scratch = self._running.enter_context(local_ray(self._machine))
            here = ray.get_runtime_context().get_node_id()
            self._running.callback(hold(here, int(self._machine.gpus), self._taken).clear)
        return self._scratch

    def stop(self) -> None:
        self._scratch = None
        self._running.close()


@contextmanager
def local_ray(machine: Machine) -> Iterator[Path]:
    """Run Ray. Yields a scratch folder that ends with it."""
    with (
        scratch_folder() as scratch,
        environment(_private_settings()),
        # Ray read RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER when it was imported.
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        try:
            with (
                environment(_home_for_ray(scratch) | _path_for_workers(scratch)),
                environment({"HF_HUB_OFFLINE": "1"}),  # workers get the model from the driver
                _commands_safe_for_a_shell(scratch),
                _stop_signals_blocked_in_children(),
            ):
                start_ray(
                    address="local",
                    num_cpus=int(machine.cpus),
                    num_gpus=int(machine.gpus),
                    include_dashboard=False,
                    _temp_dir=str(scratch),
                )
            wait_for_first_worker(on_node(ray.get_runtime_context().get_node_id(), os.getpid))
            yield scratch
        finally:
            started = _processes_of_ray(scratch)
            if node := worker._global_node:
                node.all_processes.clear()  # or Ray waits for each to heed a SIGTERM, in vain
            shut_down_ray()
            _end(started)


def _store_bytes() -> float:
    """Size Ray's object store as it will. If shared memory is too small, it lies on the disk."""
    size = utils.resolve_object_store_memory(utils.estimate_available_memory())
    places = filter(os.path.isdir, ["/dev/shm", tempfile.gettempdir()])
    return min(size, max(shutil.disk_usage(place).free for place in places))


def _private_settings() -> dict[str, str]:
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: bind to loopback
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
        # At Ray's default priority, any other busy program brings a trial to a standstill.
        "RAY_worker_niceness": "0",
        # Or `ray.init` waits for those workers, for ever if they cannot start.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        **gpu.ENVIRONMENT,
    }


def _path_for_workers(scratch: Path) -> dict[str, str]:
    """Let workers import this very infotune, installed or not, and nothing that lies beside it."""
    (scratch / "path").mkdir()
    (scratch / "path" / "infotune").symlink_to(Path(infotune.__file__).parent)
    folders = [str(scratch / "path"), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


@contextmanager
def _commands_safe_for_a_shell(scratch: Path) -> Iterator[None]:
    """Let Ray start workers from an environment whose path has spaces or quotes.

    Ray quotes its commands by the rules of Windows, and gives Python's path to a shell unquoted.
    """
    python = Path(sys.executable)
    if shlex.quote(sys.executable) != sys.executable:
        (scratch / "env").symlink_to(python.parents[1])
        python = scratch / "env" / python.relative_to(python.parents[1])
    with (
        patch.object(sys, "executable", str(python)),
        patch.object(subprocess, "list2cmdline", shlex.join),
    ):
        yield


def _home_for_ray(scratch: Path) -> dict[str, str]:
    """Give Ray a home folder with the file that stops it from probing cloud metadata addresses."""
    (scratch / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    return {"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def _stop_signals_blocked_in_children() -> Iterator[None]:
    """Make new processes ignore SIGTERM and SIGHUP, so that the driver can stop cleanly.

    A job scheduler or a closed terminal signals every process at once, and Ray aborts a driver
    that outlives it.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _processes_of_ray(scratch: Path) -> set[psutil.Process]:
    """List the processes that Ray started, and none of the caller's own."""
    node = worker._global_node
    listed = {e.process.pid for kind in node.all_processes.values() for e in kind} if node else ()
    found = set()
    for child in psutil.Process().children():
        with suppress(psutil.Error):  # it has ended, or is not ours to look at
            # After a start that broke off, Ray has no list.
            if child.pid in listed or any(str(scratch) in word for word in child.cmdline()):
                found |= {child, *child.children(recursive=True)}
    return found


def _end(processes: set[psutil.Process]) -> None:
    """Kill Ray's processes, since `ray.shutdown` returns while some are still alive."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=5)
