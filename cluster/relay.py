"""Run a function on a given node; and so let workers reach a folder that only the driver has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from numpy.typing import NDArray
from ray.exceptions import RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from infotune.study.storage import Storage


def on_node(
    node_id: str, function: Callable[..., Any], *arguments: Any, alone: bool = False
) -> ray.ObjectRef:
    """With `alone`, the process ends afterwards, and so frees whatever it took of a GPU."""
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    task = (_call_alone if alone else _call).options(num_cpus=0, scheduling_strategy=there)
    reference: ray.ObjectRef = task.remote(function, *arguments)
    return reference


@ray.remote
def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@ray.remote(max_calls=1)
def _call_alone(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@dataclass(frozen=True)
class Relay:
    storage: Storage
    node_id: str

    def read(self, name: str) -> bytes | None:
        content: bytes | None = self._there(self.storage.read, name)
        return content

    def write(self, name: str, content: Sequence[NDArray]) -> None:
        self._there(self.storage.write, name, content)

    def delete(self, name: str) -> None:
        self._there(self.storage.delete, name)

    def _there(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return ray.get(on_node(self.node_id, function, *arguments))
        except RayTaskError as error:
            raise error.cause from None
