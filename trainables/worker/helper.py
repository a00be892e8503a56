"""The Ray actor that makes the driver's calls before any run starts."""

from collections.abc import Callable
from typing import Any

import ray
import torch

from infotune.clock import SYSTEM_CLOCK
from infotune.errors import StudyFailedError
from infotune.messages import collected_messages
from infotune.trainables.worker.memory import keep_freed_memory
from infotune.trainables.worker.node import NodeError, prepare_node


class Helper:
    def prepare(self, versions: dict[str, str], gpu_share: float, threads: int) -> None:
        keep_freed_memory()
        torch.set_num_threads(threads)
        try:
            prepare_node(versions, gpu_share, SYSTEM_CLOCK)
        except NodeError as error:
            node = ray.util.get_node_ip_address()
            raise StudyFailedError(f"on the node {node}: {error}.") from None

    def call(self, function: Callable[[], Any]) -> tuple[Any, list[tuple[int, str]]]:
        """Return the result, and the messages for the user with their levels."""
        with collected_messages() as messages:
            result = function()
        return result, [(each.levelno, each.getMessage()) for each in messages]
