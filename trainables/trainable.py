"""The Ray Tune trainable of infotune's own engine: a `Worker` inside a reusable actor."""

from typing import Any

import ray
from ray import tune

from infotune.trainables.memory import keep_freed_memory
from infotune.trainables.worker import Worker


class JobTrainable(tune.Trainable):
    """Its config holds one `Job`, and each of its results lists what the worker returned."""

    def setup(self, config: dict[str, Any]) -> None:
        keep_freed_memory(config["job"].small_steps)
        self._worker = Worker(ray.util.get_node_ip_address())
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._worker.start(new_config["job"])
        return True

    def step(self) -> dict[str, Any]:
        return {"steps": self._worker.steps()}

    def pause(self, best_epoch: int | None) -> None:
        """The driver calls this between two steps."""
        self._worker.pause(best_epoch)

    def cleanup(self) -> None:
        self._worker.close()
