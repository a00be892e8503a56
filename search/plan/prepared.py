"""A plan together with all that it needs in memory: the backbone, the rows and their tokens."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from infotune.config import Point, Reading, Settings
from infotune.data.dataset import Dataset
from infotune.scoring.answers import Decider
from infotune.scoring.metrics import outputs_for
from infotune.search.plan.memory import Weights, weights_of
from infotune.search.schedule import cost
from infotune.study.plan import Arm, Plan
from infotune.study.runs import Run
from infotune.trainables.backbone import Backbone
from infotune.trainables.data import Examples, Tokens, TrainingData
from infotune.trainables.training.states import cached_depth

_STORAGE_BYTES_PER_SECOND = 200e6


class View(NamedTuple):
    """A task's rows, as some settings have them tokenised."""

    task: str
    reading: Reading

    @classmethod
    def of(cls, task: str, settings: Point) -> "View":
        return cls(task, Settings.model_validate({n: settings[n] for n in Reading._fields}).reading)


def views_of(arm: Arm) -> list[View]:
    return [View.of(arm.task, each) for each in arm.combinations(*Reading._fields)]


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    backbone: Backbone
    backbones: dict[str, Backbone]  # by task; the same object unless a task has markers
    all_rows: dict[str, Dataset]
    datasets: dict[str, Dataset]  # which the networks read, with any sample of the training rows
    tokens: dict[View, dict[str, Tokens]]  # then by split
    bytes_per_trial: float
    # What an analysis reads, by variant and view.
    inspected: dict[tuple[str, View], dict[str, Tokens]] = field(default_factory=dict)

    def with_plan(self, **changes: Any) -> Self:
        return replace(self, plan=self.plan.model_copy(update=changes))

    def training_data(self, view: View) -> TrainingData:
        return training_data(self.datasets[view.task], self.tokens[view])

    def longest_view(self, task: str) -> View:
        return max(view for view in self.tokens if view.task == task)

    def rows_for(self, run: Run) -> tuple[View, int]:
        """Say which tokens a run reads, and after how many layers their states are."""
        return View.of(run.task, run.settings), cached_depth(self.backbone.model, run.settings)

    def states_of_arms(self) -> list[tuple[View, int]]:
        """List the states that any of the plan's runs may read."""
        needed = {
            (view, cached_depth(self.backbone.model, layers))
            for arm in self.plan.arms
            for view in views_of(arm)
            for layers in arm.combinations("layers", "trained_layers")
        }
        return sorted((view, depth) for view, depth in needed if depth)

    def layers(self, view: View, count: int) -> cost.Layers:
        tokens = {split: len(tokens.ids) for split, tokens in self.tokens[view].items()}
        return self.backbone.model.config.hidden_size, count, tokens

    def state_bytes(self, states: list[tuple[View, int]]) -> float:
        needed = (self.layers(*each) for each in states)
        return sum(cost.state_bytes(width, tokens) for width, _, tokens in needed)

    def weights(self) -> Weights:
        return weights_of(self.backbone.model, self.plan.arms)

    def disk_bytes(self) -> tuple[int, int]:
        """Estimate the disk space that weights take at the end, and at the peak."""
        plan, slots, weights = self.plan, self.plan.resources.concurrency, self.weights()
        arms, seeds = len(plan.reported_arms), len(plan.seeds)
        runs = sum(max(arm.all_trials, seeds) for arm in plan.arms)
        # A checkpoint has the weights, the optimiser's two moments and the best weights, and for a
        # moment it lies beside the one that it replaces. A paused seed keeps its own.
        most = 2 * 4 * min(slots, runs) + 3 * min(slots - 1, max(0, arms * seeds - slots))
        most += arms * seeds
        # The best trials' weights so far, until they are scored. One is dropped as another lands.
        if finalists := sum(arm.scored_finalists for arm in plan.arms):
            most += finalists + 1
        models = weights.whole * (arms + plan.ensemble * len(plan.tasks))
        models += weights.trained * arms * seeds * plan.ensemble
        at_the_end = weights.trained * arms * (seeds if plan.keep == "all" else 1)
        # At the peak there are also a model's draft and a copy of the backbone.
        return at_the_end + models, weights.trained * most + models + 2 * weights.whole

    def pause_seconds(self) -> float:
        """Estimate the time to write a seed's checkpoint and to read it again."""
        return 2 * 4 * self.weights().trained / _STORAGE_BYTES_PER_SECOND


def decider_for(dataset: Dataset, settings: Point) -> Decider:
    ways = (bool(settings[name]) for name in ("prior_correction", "tuned_threshold"))
    return Decider(dataset.target, outputs_for(dataset.trained_on.labels, dataset.target), *ways)


def training_data(dataset: Dataset, tokens: dict[str, Tokens]) -> TrainingData:
    train, validation = (
        Examples(tokens[name], outputs_for(split.labels, dataset.target), split.groups, split.folds)
        for name, split in ((name, dataset.splits[name]) for name in ("train", "validation"))
    )
    return TrainingData(dataset.target, train, validation)
