"""Complete the preset `practical`: settings that suit the backbone, and runs that suit the data."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from infotune.config import Point, Reading, Settings
from infotune.data.dataset import Dataset
from infotune.request.training import StudyRequest
from infotune.search.plan.workload import Option
from infotune.spaces.candidates import rates_for
from infotune.spaces.presets import Preset

LEAST_STEPS, _USUAL_STEPS = 150, 400
_LEAST_EPOCHS, _USUAL_EPOCHS, _MOST_EPOCHS = 2, 4, 50
# From this many training rows on, this batch size. Small data needs small batches to get its steps.
_BATCH_SIZES = {0: 16, 2500: 32, 6000: 64}


@dataclass(frozen=True)
class Recipe:
    request: StudyRequest
    preset: Preset
    datasets: Mapping[str, Dataset]
    option: Option
    reading: Reading = Settings().reading
    precision: str = "auto"

    def step_choices(self) -> list[int]:
        """List the lengths that a run may have, from the shortest useful one to the usual one."""
        if self.request.steps:
            return [self.request.steps]
        steps = statistics.median_low(map(self._steps_per_epoch, self.datasets))
        least = max(_LEAST_EPOCHS, self._epochs(steps, LEAST_STEPS))
        usual = max(_USUAL_EPOCHS, self._epochs(steps, _USUAL_STEPS))
        return [epochs * steps for epochs in range(least, usual + 1)]

    def sized(self, steps: int) -> Preset:
        """Return the preset for runs of at least `steps` steps."""
        option, preset = self.option, self.preset
        optimizer = given(self.request, "optimizer") or [preset.settings["optimizer"]]
        rates = rates_for(option.entry.width, option.trained, optimizer[0])
        settings = {"learning_rate": rates[1], "precision": self.precision, **option.settings}
        settings |= self.reading._asdict()
        settings["native_head"] = option.reads_first  # no family's own head reads the mean
        changes = {
            "model": option.entry.model,
            "steps": steps,
            "settings": preset.settings | settings,
            "shared_grid": {"learning_rate": rates, **preset.shared_grid},
            "task_settings": {
                task: self._task_settings(task, steps, rates) for task in self.datasets
            },
        }
        return preset.model_copy(update=changes)

    def usual(self) -> Preset:
        return self.sized(self.step_choices()[-1])

    def _task_settings(self, task: str, steps: int, rates: list[float]) -> Point:
        epochs = self._epochs(self._steps_per_epoch(task), steps)
        # A run whose rate falls gains most near its end, so it does not stop early.
        patience = max(given(self.request, "epochs"), default=epochs)
        settings: Point = {"batch_size": self._batch(task), "epochs": epochs, "patience": patience}
        if self._batch(task) >= max(_BATCH_SIZES.values()):
            settings["learning_rate"] = rates[2]
        target = self.datasets[task].target
        if target.kind != "classification":
            settings["prior_correction"] = False
        elif len(target.names) == 2 and "prior_correction" not in self.request.settings:
            settings |= {"prior_correction": False, "tuned_threshold": True}
        return settings

    def _epochs(self, steps_per_epoch: int, steps: int) -> int:
        epochs = math.ceil(steps / steps_per_epoch)
        is_asked = self.request.steps and len(self.datasets) == 1
        return epochs if is_asked else min(epochs, _MOST_EPOCHS)

    def _steps_per_epoch(self, task: str) -> int:
        return math.ceil(len(self.datasets[task].splits["train"]) / self._batch(task))

    def _batch(self, task: str) -> int:
        rows = len(self.datasets[task].splits["train"])
        suited = max(size for least, size in _BATCH_SIZES.items() if rows >= least)
        return int(max(given(self.request, "batch_size"), default=suited))


def given(request: StudyRequest, setting: str) -> list[Any]:
    """List the values that --set gives a shared setting, in their own type."""
    values = request.settings.get(setting, [])
    return [getattr(Settings.parse({setting: value}, "ce"), setting) for value in values]
