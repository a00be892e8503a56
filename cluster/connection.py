"""Where a study's trials run: on a private Ray, or on a cluster that is already up."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray

from infotune.cluster.local import ThisMachine
from infotune.cluster.remote import RemoteCluster, connected
from infotune.errors import UsageError, refuse_windows

Cluster = ThisMachine | RemoteCluster


@contextmanager
def connect(address: str | None) -> Iterator[Cluster]:
    """Use the cluster at `address` or at RAY_ADDRESS, which a Ray job has, or else this machine."""
    refuse_windows()
    if ray.is_initialized():
        raise UsageError(
            "this process is already connected to Ray. Call ray.shutdown(), and pass address=."
        )
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        machine = ThisMachine()
        try:
            yield machine
        finally:
            machine.stop()
    else:
        with connected(address) as cluster:
            yield cluster


def persistent_path(path: Path) -> Path:
    """Start a relative path at home inside a Ray job, whose working folder is deleted later."""
    in_job = "working_dir_files" in Path.cwd().parts
    return Path.home() / path.expanduser() if in_job else path.expanduser()
