"""Complete the preset `practical`: a backbone's settings, and runs that suit the data's size."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from infotune.config import Point, Settings
from infotune.data.dataset import Dataset
from infotune.search.request import Request
from infotune.spaces.ladder import LadderEntry
from infotune.spaces.presets import Preset
from infotune.study.baselines import too_many_classes

LEAST_STEPS = 150
_USUAL_STEPS = 400
_MOST_EPOCHS = 50
# From this many training rows on, this batch size. Small data needs small batches to get its steps.
_BATCH_SIZES = {0: 8, 500: 16, 2500: 32, 20_000: 64}


@dataclass(frozen=True)
class Recipe:
    """All that `practical` knows before it has chosen the length of a run and the trials."""

    request: Request
    preset: Preset
    datasets: Mapping[str, Dataset]
    entry: LadderEntry
    precision: str

    def step_choices(self) -> list[int]:
        """List the lengths that a run may have, from the shortest useful one to the usual one."""
        if self.request.steps:
            return [self.request.steps]
        per_epoch = [self._steps_per_epoch(task) for task in self.datasets]
        usual = max(_USUAL_STEPS, self.entry.epochs * statistics.median_low(per_epoch))
        lengths = {
            epochs * steps
            for steps in per_epoch
            for epochs in range(self._epochs(steps, LEAST_STEPS), self._epochs(steps, usual) + 1)
        }
        return sorted(lengths)

    def sized(self, steps: int, trials: int) -> Preset:
        """Return the preset for runs of at least `steps` steps."""
        entry, preset = self.entry, self.preset
        [optimizer, *_] = self.request.overrides.get("optimizer", [entry.optimizer])
        rates = entry.rates_with(str(optimizer))
        settings = preset.settings | {
            "pooling": entry.pooling,
            "optimizer": entry.optimizer,
            "learning_rate": rates[len(rates) // 2],
            "precision": self.precision,
        }
        changes = {
            "model": entry.model,
            "trials": trials,
            "steps": steps,
            "settings": settings,
            "shared_grid": {"learning_rate": rates, **preset.shared_grid},
            "task_settings": {task: self._task_settings(task, steps) for task in self.datasets},
        }
        return preset.model_copy(update=changes)

    def usual(self) -> Preset:
        """Return the preset for when time is no concern, or cannot be measured."""
        return self.sized(self.step_choices()[-1], self.preset.trials)

    def _task_settings(self, task: str, steps: int) -> Point:
        epochs = self._given("epochs") or self._epochs(self._steps_per_epoch(task), steps)
        # A run whose rate falls gains most near its end, so it does not stop early.
        settings: Point = {
            "batch_size": self._batch_size(task),
            "epochs": epochs,
            "patience": epochs,
        }
        target = self.datasets[task].target
        if target.kind != "classification":
            settings["prior_correction"] = False
        elif len(target.names) == 2 and "prior_correction" not in self.request.overrides:
            settings |= {"prior_correction": False, "tuned_threshold": True}
        if too_many_classes(target):
            settings["head_start"] = "random"
        return settings

    def _epochs(self, steps_per_epoch: int, steps: int) -> int:
        epochs = math.ceil(steps / steps_per_epoch)
        return (
            epochs if self.request.steps and len(self.datasets) == 1 else min(epochs, _MOST_EPOCHS)
        )

    def _steps_per_epoch(self, task: str) -> int:
        return math.ceil(len(self.datasets[task].splits["train"]) / self._batch_size(task))

    def _batch_size(self, task: str) -> int:
        rows = len(self.datasets[task].splits["train"])
        suited = max(size for least, size in _BATCH_SIZES.items() if rows >= least)
        return self._given("batch_size") or suited

    def _given(self, setting: str) -> int:
        """Return the highest value that --set gives a setting, or 0."""
        values = self.request.overrides.get(setting, [])
        parsed = (Settings.parse({setting: value}, "ce") for value in values)
        return max((getattr(settings, setting) for settings in parsed), default=0)
