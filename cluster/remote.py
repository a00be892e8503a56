"""A Ray cluster that is already up, with this process on one of its nodes."""

import json
import math
import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

from infotune import gpu
from infotune.cluster.autoscaling import NodeTypes, node_types
from infotune.cluster.checks import check_nodes
from infotune.cluster.package import copy_package
from infotune.cluster.relay import Relay, on_node
from infotune.cluster.resources import Machine, count_slots, in_words, nodes_to_await
from infotune.cluster.session import scratch_folder, shut_down_ray, start_ray, wait_for_first_worker
from infotune.cluster.taken_gpus import hold
from infotune.errors import UsageError, first_line
from infotune.messages import user_log
from infotune.study.plan import Resources
from infotune.study.storage import Storage

_SECONDS_TO_ANSWER = 10
_SECONDS_FOR_WORKERS_TO_JOIN = 600
_CURE = "Run this on a node of a started cluster, with its token, or use `ray job submit`."


class RemoteCluster:
    is_local = False

    def __init__(self, scratch: Path, types: NodeTypes) -> None:
        self._scratch, self._types = scratch, types
        self._examined: dict[str, gpu.Examined] = {}
        self._checks: tuple[Storage | None, bool] = None, False
        self._demand: list[ray.ObjectRef] = []
        self._holders: dict[str, list[Any]] = {}

    def nodes(self) -> list[Machine]:
        """List the nodes that are up, and those that the autoscaler or the launcher promises."""
        alive = _alive()
        machines = [self._machine_of(node) for node in alive]
        started = Counter(tuple(n["Resources"].get(e, 0) for e in ("CPU", "GPU")) for n in alive)
        for machine in self._types.machines:
            if started[machine.cpus, machine.gpus]:
                started[machine.cpus, machine.gpus] -= 1
            else:
                machines.append(machine)
        known = {
            node[key] for node in alive for key in ("NodeManagerAddress", "NodeManagerHostname")
        }
        absent = [host for host in self._types.hosts if host not in known]
        if len(alive) <= len(self._types.hosts):  # a host may be up under another name
            machines += [Machine(0, 0, is_up=False, name=host) for host in absent]
        # A node that has not been examined is taken to be like one of its size that has.
        like = {(each.cpus, each.gpus): each for each in machines if each.gpu_name}
        return [
            replace(each, gpu_name=peer.gpu_name, gpu_memory=peer.gpu_memory)
            if not each.gpu_name and (peer := like.get((each.cpus, each.gpus)))
            else each
            for each in machines
        ]

    def ask_for(self, promised: Sequence[Machine]) -> None:
        """Have the autoscaler start these, by tasks that each wait for a whole node.

        Unlike `request_resources`, they end with this driver, and leave other jobs' demand alone.
        """
        for task in self._demand:
            ray.cancel(task)
        self._demand = [
            _nothing.options(num_cpus=node.cpus, num_gpus=node.gpus).remote()
            for node in promised
            if node.cpus
        ]

    def await_a_worker(self, resources: Resources, runs: int, tick: Callable[[], None]) -> None:
        """Ask for the nodes of so many runs at once, and wait until one run could start."""
        self.ask_for(awaited := nodes_to_await(self.nodes(), resources, runs))
        began, told = time.monotonic(), 0
        while not count_slots((node for node in self.nodes() if node.is_up), resources):
            if (minutes := (time.monotonic() - began) / 60) >= told:
                so_far = f", {minutes:.0f} min so far. `ray status` says why" if told else ""
                user_log.info(f"waiting for the first of {in_words(awaited)}{so_far}.")
                told += 1
            tick()
            time.sleep(1)
        if told:
            self.check(*self._checks)

    def check(self, storage: Storage | None, wants_gpu: bool = True) -> None:
        self._checks = storage, wants_gpu
        nodes = [node for node in _alive() if node["NodeID"] not in self._holders]
        self._examined |= check_nodes(nodes, storage, wants_gpu)
        for node in nodes:
            if taken := self._examined.get(name := node["NodeID"], gpu.Examined()).taken:
                self._holders[name] = hold(name, int(node["Resources"]["GPU"]), taken)

    def for_workers(self, storage: Storage, shared: bool) -> Storage | Relay:
        return storage if shared else Relay(storage, ray.get_runtime_context().get_node_id())

    def start(self) -> Path:
        return self._scratch

    def stop(self) -> None:
        self.ask_for([])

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
        examined = self._examined.get(node["NodeID"], gpu.Examined())
        store = node["Resources"].get("object_store_memory", math.inf)
        gpus -= len(examined.taken)
        return Machine(cpus, gpus, memory, examined.memory, examined.name, store=store)


@ray.remote
def _nothing() -> None:
    """Its wait for a node is all that it is for."""


@contextmanager
def connected(address: str) -> Iterator[RemoteCluster]:
    _check_answers(address)
    with scratch_folder() as scratch:
        try:
            try:
                runtime_env = _runtime_env(scratch)
                start_ray(address=address, runtime_env=runtime_env)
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
