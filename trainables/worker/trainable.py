"""The Ray Tune trainable of infotune's own engine: a `Worker` inside a reusable actor."""

import threading
from typing import Any

import ray
from ray import tune
from ray.experimental import internal_kv

from infotune.heartbeat import beats
from infotune.trainables.worker.memory import keep_freed_memory
from infotune.trainables.worker.worker import Worker

_SECONDS_BETWEEN_HEARTBEATS = 2


def heartbeat_key(trial_id: str) -> bytes:
    """Name the entry in Ray's key-value store that changes while a trial's worker works."""
    return f"infotune/{ray.get_runtime_context().get_job_id()}/{trial_id}".encode()


class JobTrainable(tune.Trainable):
    """Its config holds one `Job`, and each of its results lists what the worker returned."""

    def setup(self, config: dict[str, Any]) -> None:
        keep_freed_memory(config["job"].small_steps)
        self._worker = Worker(ray.util.get_node_ip_address(), gpu_share=config["gpu_share"])
        self.reset_config(config)
        self._closed = threading.Event()
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._worker.start(new_config["job"])
        return True

    def step(self) -> dict[str, Any]:
        return {"steps": self._worker.steps()}

    def pause(self, best_epoch: int | None) -> None:
        """The driver calls this between two steps."""
        self._worker.pause(best_epoch)

    def cleanup(self) -> None:
        self._closed.set()
        self._worker.close()

    def _send_heartbeats(self) -> None:
        sent = beats()
        while not self._closed.wait(_SECONDS_BETWEEN_HEARTBEATS):
            if beats() != sent:
                sent = beats()
                internal_kv._internal_kv_put(heartbeat_key(self.trial_id), str(sent).encode())
