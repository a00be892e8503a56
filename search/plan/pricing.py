"""Price a `practical` study on any option, before that backbone has been loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infotune.request.training import seeds_for
from infotune.search.algorithms.asha import rungs_for
from infotune.search.plan.meter import step_of
from infotune.search.plan.probe import shape_of_a_probe
from infotune.search.plan.recipe import Recipe, given
from infotune.search.schedule import cost, policy
from infotune.search.schedule.cost import Option, Speed, Step
from infotune.search.schedule.forecast import Forecast
from infotune.study.plan import Arm, Plan, Resources, TaskRecord


class Pricing:
    """`lengths` are those of some rows of each task. `arms` need not have their final settings."""

    def __init__(
        self,
        recipe: Recipe,
        arms: Sequence[Arm],
        lengths: Mapping[str, NDArray],
        resources: Resources,
        speed: Speed,
        limit: float,
    ) -> None:
        self._recipe, self._arms, self._lengths, self._limit = recipe, arms, lengths, limit
        self._resources, self.speed = resources, speed
        self._datasets = recipe.datasets

    def __call__(self, option: Option) -> policy.Estimate:
        recipe, width = replace(self._recipe, option=option), option.entry.width
        lengths = recipe.step_choices()
        plan, most = (
            self._draft(recipe, lengths[0]),
            policy.most_for_tfidf(self._limit, len(self._datasets)),
        )
        size = states = baselines = 0.0
        for task in self._datasets:
            tokens = self._tokens(option, task, recipe.rows(task))
            size += cost.state_bytes(width, tokens) * bool(option.cached)
            states += cost.layers_seconds(self.speed, width, option.cached, tokens)
            above = width, max(option.entry.depths) - option.cached, tokens
            baselines += cost.baseline_seconds(plan, task, self.speed, above, most)
        states /= self._resources.devices
        short, usual = Forecast(plan), Forecast(self._draft(recipe, lengths[-1]))
        is_ample = all(recipe.rows(task)["train"] >= policy.AMPLE_ROWS for task in self._datasets)
        search = (short, policy.SHORT_SEARCH) if is_ample else (usual, policy.FULL_SEARCH)
        runs = (
            policy.needed(short, 0, policy.fewest_seeds(plan, short, policy.FEWEST_SEEDS)),
            policy.needed(short, 0),
            policy.needed(*search),
        )
        return policy.Estimate(size, states, *(states + baselines + each for each in runs))

    def of_probes(self, by_backbone: Sequence[Sequence[Option]], rows: int, threads: int) -> float:
        """Price trying these options one after the other, on so many rows of each task."""
        seconds = 0.0
        for task, dataset in self._datasets.items():
            sizes = {
                name: min(len(dataset.splits[name]), n) for name, n in probe_sizes(rows).items()
            }
            batch, epochs = shape_of_a_probe(sizes["train"])
            for options in by_backbone:
                top = max(options, key=lambda option: option.cached)
                tokens = self._tokens(top, task, sizes)
                seconds += (
                    cost.layers_seconds(self.speed, top.entry.width, top.cached, tokens) / threads
                )
                for option in options:
                    how = Step(batch), sizes, self._length(option, task)
                    seconds += epochs * cost.epoch_seconds(self.speed, option, *how)[0]
        return seconds

    def _draft(self, recipe: Recipe, steps: int) -> Plan:
        """Make as much of a plan as a cost or a forecast reads."""
        arms, request, option = [], recipe.request, recipe.option
        for arm in self._arms:
            settings = recipe.task_settings(arm.task, steps)
            epochs = int(max(given(request, "epochs"), default=settings["epochs"]))
            point = arm.first_settings | settings | {"epochs": epochs}
            step = step_of(arm, point, self._datasets[arm.task].target.kind)
            how = step, recipe.rows(arm.task), self._length(option, arm.task)
            alone = cost.epoch_seconds(self.speed, option, *how)
            changes: dict[str, Any] = {
                "fixed": point,
                "rungs": rungs_for(epochs, 0, None) * bool(arm.rungs),
            }
            changes["epoch_seconds"] = cost.when_shared(*alone, self._resources.runs_per_gpu)
            arms.append(arm.model_copy(update=changes))
        tasks = {
            task: TaskRecord.model_construct(
                target=dataset.target,
                folds=dataset.folds,
                rows=recipe.rows(task) | {"train": len(dataset.splits["train"])},
                sampled_rows=recipe.rows(task)["train"],
            )
            for task, dataset in self._datasets.items()
        }
        return Plan.model_construct(
            arms=arms,
            tasks=tasks,
            baselines=recipe.preset.baselines,
            seeds=range(seeds_for(request.searches, request.seeds, request.folds)),
            resources=self._resources,
            ensemble=True,
        )

    def _length(self, option: Option, task: str) -> float:
        return float(np.minimum(self._lengths[task], option.most_tokens).mean())

    def _tokens(self, option: Option, task: str, rows: Mapping[str, int]) -> dict[str, float]:
        return {split: count * self._length(option, task) for split, count in rows.items()}


def probe_sizes(rows: int) -> dict[str, int]:
    return {"train": rows, "validation": max(rows // 2, 300), "test": 0}
