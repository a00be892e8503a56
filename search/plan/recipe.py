"""Complete the preset `practical`: settings that suit the backbone, and runs that suit the data."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from infotune.config import Grid, Point, Reading, Settings, Value
from infotune.data.dataset import Dataset
from infotune.request.training import StudyRequest
from infotune.search.plan.probe import shape_of_a_probe
from infotune.search.schedule.cost import Option
from infotune.search.schedule.policy import USUAL_STEPS
from infotune.spaces.candidates import Entry, rates_for
from infotune.spaces.presets import Preset

LEAST_STEPS = 150
_FEWEST_VALIDATION_ROWS, _MOST_VALIDATION_ROWS = 500, 10_000  # beside a sample
_LEAST_EPOCHS, _USUAL_EPOCHS, _MOST_EPOCHS = 2, 4, 50
# From this many training rows on, this batch size. Small data needs small batches to get its steps.
_BATCH_SIZES = {0: 16, 2500: 32, 6000: 64}
_LARGE_BATCH = 64  # which takes twice the rate
# AdamW shrinks a weight by this times the learning rate, so the papers' values would do nothing.
_ADAMW_DECAYS: list[Value] = [0.01, 0.3, 1, 3]
_UNCHOSEN = Option(Entry(model="", width=0, depths=()), 0, 0)


@dataclass(frozen=True)
class Recipe:
    request: StudyRequest
    preset: Preset
    datasets: Mapping[str, Dataset]
    option: Option = _UNCHOSEN
    reading: Reading = Settings().reading
    precision: str = "auto"  # in which the devices that train are quickest

    def rows(self, task: str) -> dict[str, int]:
        """Count the rows of each split that the networks read."""
        rows = {name: len(split) for name, split in self.datasets[task].splits.items()}
        if (most := self.option.most_rows) and most < rows["train"]:
            suited = min(max(_FEWEST_VALIDATION_ROWS, most // 4), _MOST_VALIDATION_ROWS)
            rows |= {"train": most, "validation": min(rows["validation"], suited)}
        return rows

    def can_take(self, steps: int) -> bool:
        return any(steps <= _MOST_EPOCHS * self._steps_per_epoch(task) for task in self.datasets)

    def step_choices(self) -> list[int]:
        """List the lengths that a run may have, from the shortest useful one to the usual one."""
        if self.request.steps:
            return [self.request.steps]
        steps = statistics.median_low(map(self._steps_per_epoch, self.datasets))
        least = max(_LEAST_EPOCHS, self._epochs(steps, LEAST_STEPS))
        usual = max(_USUAL_EPOCHS, self._epochs(steps, USUAL_STEPS))
        return [epochs * steps for epochs in range(least, usual + 1)]

    def sized(self, steps: int) -> Preset:
        """Return the preset for runs of at least `steps` steps."""
        option, preset = self.option, self.preset
        optimizer = given(self.request, "optimizer") or [preset.settings["optimizer"]]
        rates = rates_for(option.entry.width, option.trained, optimizer[0])
        # A single layer's step is too small to gain by bfloat16.
        precision = (
            "auto" if (self.precision, option.trained) == ("bfloat16", 1) else self.precision
        )
        settings = {"learning_rate": rates[1], "precision": precision, **option.settings}
        settings |= self.reading._asdict()
        grid: Grid = {"learning_rate": [*rates]}
        if optimizer == ["adamw"]:
            settings["weight_decay"], grid["weight_decay"] = _ADAMW_DECAYS[0], _ADAMW_DECAYS
        settings["native_head"] = option.reads_first  # no family's own head reads the mean
        changes = {
            "model": option.entry.model,
            "steps": steps,
            "settings": preset.settings | settings,
            "shared_grid": grid,
            "task_settings": {
                task: self.task_settings(task, steps)
                | ({"learning_rate": rates[2]} if self._batch(task) >= _LARGE_BATCH else {})
                for task in self.datasets
            },
        }
        return preset.model_copy(update=changes)

    def usual(self) -> Preset:
        return self.sized(self.step_choices()[-1])

    def for_probes(self, samples: Mapping[str, Dataset]) -> dict[str, Settings]:
        """Give the settings of a short run of `ce` on each task's sample."""
        preset, request, found = self.usual(), self.request, {}
        asked = (name for name in request.settings if name in Settings.model_fields)
        fixed = {name: each[0] for name in asked if len(each := given(request, name)) == 1}
        for task, sample in samples.items():
            batch, epochs = shape_of_a_probe(len(sample.splits["train"]))
            values = preset.settings_for(task, sample.target.kind, "ce") | fixed
            values |= self.option.settings | {"batch_size": batch, "epochs": epochs}
            found[task] = Settings.parse(values, "ce")
        return found

    def task_settings(self, task: str, steps: int) -> Point:
        epochs = self._epochs(self._steps_per_epoch(task), steps)
        # A run whose rate falls gains most near its end, so it does not stop early.
        patience = max(given(self.request, "epochs"), default=epochs)
        settings: Point = {"batch_size": self._batch(task), "epochs": epochs, "patience": patience}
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
        return math.ceil(self.rows(task)["train"] / self._batch(task))

    def _batch(self, task: str) -> int:
        rows = self.rows(task)["train"]
        suited = max(size for least, size in _BATCH_SIZES.items() if rows >= least)
        return int(max(given(self.request, "batch_size"), default=suited))


def given(request: StudyRequest, setting: str) -> list[Any]:
    """List the values that --set gives a shared setting, in their own type."""
    values = request.settings.get(setting, [])
    return [getattr(Settings.parse({setting: value}, "ce"), setting) for value in values]
