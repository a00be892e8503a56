"""A Ray cluster that is already up, with this process on one of its nodes."""

import json
import logging
import os
import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from infotune import gpu
from infotune.cluster.autoscaling import NodeTypes, node_types
from infotune.cluster.checks import check_nodes
from infotune.cluster.package import copy_package
from infotune.cluster.relay import Relay, on_node
from infotune.cluster.resources import Machine
from infotune.cluster.session import scratch_folder, shut_down_ray, start_ray, wait_for_first_worker
from infotune.errors import UsageError, first_line
from infotune.messages import user_log
from infotune.study.storage import Storage

_SECONDS_TO_ANSWER = 10
_SECONDS_FOR_WORKERS_TO_JOIN = 600
_CURE = "Run this on a node of a started cluster, with its token, or use `ray job submit`."


class RemoteCluster:
    is_local = False

    def __init__(self, scratch: Path, types: NodeTypes) -> None:
        self._scratch, self._types = scratch, types
        self._gpu_memory: dict[str, float] = {}

    def nodes(self) -> list[Machine]:
        """List the nodes that are present, and those that the autoscaler may still add."""
        machines = [self._machine_of(node) for node in _alive()]
        started = Counter((machine.cpus, machine.gpus) for machine in machines)
        for machine in self._types.machines:
            if started[machine.cpus, machine.gpus]:
                started[machine.cpus, machine.gpus] -= 1
            else:
                machines.append(machine)
        return machines

    def check(self, storage: Storage | None, wants_gpu: bool = True) -> None:
        self._gpu_memory = check_nodes(_alive(), storage, wants_gpu)

    def for_workers(self, storage: Storage, shared: bool) -> Storage | Relay:
        return storage if shared else Relay(storage, ray.get_runtime_context().get_node_id())

    @contextmanager
    def running(self, shared_bytes: int) -> Iterator[Path]:
        yield self._scratch

    def wait_for_listed_workers(self) -> None:
        """Wait for an on-premises worker to join, since their sizes are unknown until then."""
        started, told = time.monotonic(), False
        while self._types.unknown and not any(node.cpus for node in self.nodes()):
            if time.monotonic() - started > _SECONDS_FOR_WORKERS_TO_JOIN:
                raise UsageError("no worker has joined the cluster. See `ray monitor` for why.")
            if not told:
                user_log.info(
                    f"waiting for one of the cluster's {self._types.unknown} workers to join."
                )
                told = True
            time.sleep(1)

    def _machine_of(self, node: dict[str, Any]) -> Machine:
        cpus, gpus, memory = (node["Resources"].get(name, 0) for name in ("CPU", "GPU", "memory"))
        return Machine(cpus, gpus, memory, self._gpu_memory.get(node["NodeID"], 0))


@contextmanager
def connected(address: str) -> Iterator[RemoteCluster]:
    _check_answers(address)
    with scratch_folder() as scratch:
        try:
            try:
                runtime_env = _runtime_env(scratch)
                start_ray(address=address, runtime_env=runtime_env, logging_level=logging.ERROR)
            except Exception as error:  # Ray raises many unrelated types
                problem = f"cannot join the cluster at {address}: {first_line(error)[:300]}"
                raise UsageError(f"{problem}.\n{_CURE}") from error
            head = next(node for node in _alive() if "node:__internal_head__" in node["Resources"])
            wait_for_first_worker(on_node(head["NodeID"], os.getpid))
            types = ray.get(on_node(head["NodeID"], node_types))
            cluster = RemoteCluster(scratch, types)
            cluster.wait_for_listed_workers()
            yield cluster
        finally:
            shut_down_ray()


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _runtime_env(scratch: Path) -> dict[str, Any]:
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    given = job.get("runtime_env", {})
    # Ray refuses to merge what the job has already set. The nodes' check shows if that is enough.
    variables = {n: v for n, v in gpu.ENVIRONMENT.items() if n not in given.get("env_vars", {})}
    if given.get("py_modules"):
        return {"env_vars": variables}
    return {"env_vars": variables, "py_modules": [str(copy_package(scratch))]}


def _check_answers(address: str) -> None:
    """Fail quickly if nothing listens at the address. Ray itself would try for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdigit() or not 0 < int(port) < 2**16:
        raise UsageError(
            f"the Ray address '{address}' is not auto, local or HOST:PORT of the head, such as "
            "10.0.0.1:6379. From outside the cluster, use `ray job submit`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_ANSWER).close()
    except OSError as error:
        raise UsageError(f"no cluster answers at {address} ({error}). {_CURE}") from error
