"""All that the engine takes from Ray's private names. Check it when Ray is upgraded."""

import pickle
from pathlib import Path
from typing import Any

from ray.exceptions import RayActorError, RayTaskError
from ray.experimental import internal_kv
from ray.tune.experiment import Trial

from infotune.trainables.worker.trainable import heartbeat_key


def actor_of(trial: Trial) -> Any:
    return trial.temporary_state.ray_actor


def heartbeat_of(trial_id: str) -> object:
    return internal_kv._internal_kv_get(heartbeat_key(trial_id))


def forget_heartbeat(trial_id: str) -> None:
    internal_kv._internal_kv_del(heartbeat_key(trial_id))


def count_any_error_as_a_death(controller: Any) -> None:
    """Make Tune fail one trial for an error that it does not know, such as the memory monitor's.

    It would otherwise stop them all, and not say whose error it was.
    """
    actors = controller._tune_controller._actor_manager

    def task_failed(tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            exception = RayActorError(error_msg=str(exception))
        type(actors)._actor_task_failed(actors, tracked_actor_task, exception)

    actors._actor_task_failed = task_failed


def error_of(trial: Trial) -> object:
    """Load a failed trial's error. Tune has already put the traceback in the log."""
    # Not `get_pickled_error`, which looks in a storage folder that these files have not reached.
    if trial.pickled_error_file:
        return pickle.loads(Path(trial.pickled_error_file).read_bytes())
    return Path(trial.error_file).read_text() if trial.error_file else ""
