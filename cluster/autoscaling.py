"""The nodes that a cluster's autoscaler may start. Ray has no call that tells."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from infotune.cluster.resources import Machine
from infotune.errors import UsageError

# For KubeRay, whose head has no launcher file.
WORKERS_VARIABLE = "INFOTUNE_WORKERS"
_WORKERS = re.compile(
    r"\s*count=(\d+) cpus=(\d+) gpus=(\d+)(?: memory_gb=(\d+))?(?: gpu_gb=(\d+))?\s*"
)


@dataclass(frozen=True)
class NodeTypes:
    machines: list[Machine]  # the most workers that there can be
    unknown: int = 0  # workers of unstated size
    hosts: tuple[str, ...] = ()  # their addresses, if the launcher lists them


def node_types() -> NodeTypes:
    """Read the autoscaler's node types. It runs on the head, where `ray up` left its file."""
    if stated := os.environ.get(WORKERS_VARIABLE):
        return stated_types(stated)
    file = Path("~/ray_bootstrap_config.yaml").expanduser()
    return launcher_types(yaml.safe_load(file.read_bytes()) if file.is_file() else {})


def stated_types(stated: str) -> NodeTypes:
    machines = []
    for group in stated.split(";"):
        if not (found := _WORKERS.fullmatch(group)):
            raise UsageError(f"{WORKERS_VARIABLE} is '{stated}'. Write count=4 cpus=8 gpus=1.")
        count, cpus, gpus, memory_gb, gpu_gb = map(int, found.groups("0"))
        memory = 1e9 * memory_gb or math.inf, 1e9 * gpu_gb
        machines += [Machine(cpus, gpus, *memory, is_up=False)] * count
    return NodeTypes(machines)


def launcher_types(launcher: dict[str, Any]) -> NodeTypes:
    machines, unknown = [], 0
    for name, kind in launcher.get("available_node_types", {}).items():
        count, size = kind.get("max_workers", 0), kind.get("resources", {})
        if "CPU" in size:
            memory = size.get("memory", math.inf), 1e9 * size.get("gpu_gb", 0)
            machine = Machine(size["CPU"], size.get("GPU", 0), *memory, is_up=False, name=name)
            machines += [machine] * count
        else:
            unknown += count
    hosts = tuple(launcher.get("provider", {}).get("worker_ips", ()))
    return NodeTypes(machines[: launcher.get("max_workers")], unknown, hosts)
