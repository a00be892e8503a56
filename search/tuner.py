"""Run every arm's trials and re-runs through one Ray Tune experiment, on reused workers."""

import logging
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from infotune.cluster.local import environment
from infotune.errors import first_line
from infotune.search.dispatch import Dispatcher
from infotune.study.plan import Resources
from infotune.trainables.trainable import FineTuning


def run_tuner(
    dispatcher: Dispatcher, resources: Resources, scratch: Path, checkpoint: Callable[[], None]
) -> None:
    """Returns when every run has ended. `checkpoint` is called often, and may raise to stop."""
    needs = {"cpu": resources.cpus_per_trial, "gpu": resources.gpus_per_trial}
    settings = {
        # With Tune's own handler, `fit` returns after Ctrl-C as if the search had ended.
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_MAX_PENDING_TRIALS_PG": str(resources.concurrency),
        "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # the study folder is the record
    }
    # At the end it would complain about the result files that the settings above turn off.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    with environment(settings):
        tune.Tuner(
            tune.with_resources(FineTuning, needs),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(dispatcher),
                scheduler=_Scheduler(dispatcher),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(scratch),
                verbose=0,
                callbacks=[_Watcher(dispatcher, checkpoint)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class _Unsaved:
    """Tune pickles its plug-ins for `Tuner.restore`, which is never used."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Searcher(_Unsaved, Searcher):
    def __init__(self, dispatcher: Dispatcher) -> None:
        Searcher.__init__(self)
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> Any:
        if self._dispatcher.exhausted:
            return Searcher.FINISHED
        job = self._dispatcher.start(trial_id)
        return {"job": job} if job else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler has already passed the result on."""

    def save(self, checkpoint_path: str) -> None:
        """There is nothing to save."""


class _Scheduler(_Unsaved, FIFOScheduler):
    def __init__(self, dispatcher: Dispatcher) -> None:
        FIFOScheduler.__init__(self)
        self._dispatcher = dispatcher

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        goes_on = self._dispatcher.report(trial.trial_id, result["step"])
        return TrialScheduler.CONTINUE if goes_on else TrialScheduler.STOP


class _Watcher(_Unsaved, tune.Callback):
    def __init__(self, dispatcher: Dispatcher, checkpoint: Callable[[], None]) -> None:
        self._dispatcher = dispatcher
        self._checkpoint = checkpoint

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._checkpoint()

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        # A worker that dies while the study is being stopped has not failed.
        self._checkpoint()
        self._dispatcher.crashed(trial.trial_id, _reason(trial))


def _reason(trial: Trial) -> str:
    """Tune has put the whole traceback in the log."""
    # Not `get_pickled_error`, which looks in a storage folder that this file has not yet reached.
    if trial.pickled_error_file is None:
        return "Ray Tune ended it; see the log"
    error = pickle.loads(Path(trial.pickled_error_file).read_bytes())
    if isinstance(error, RayTaskError):
        return f"{type(error.cause).__name__}: {first_line(error.cause)}"
    return "its worker process died, perhaps for lack of memory"
