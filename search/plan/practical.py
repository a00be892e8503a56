"""Plan the preset `practical`: the strongest backbone and the longest runs that the time allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from infotune.cluster.resources import Machine
from infotune.data.dataset import Dataset
from infotune.messages import collected_messages, user_log
from infotune.search.plan.allocation import trials_have_gpu
from infotune.search.plan.cost import ArmCosts, Cost, can_time, cost_of, runs_per_gpu, time_arms
from infotune.search.plan.language import MOST_UNKNOWN, unknown_share
from infotune.search.plan.prepare import (
    Prepared,
    arms_for,
    cpu_has_bfloat16,
    prepare_with,
)
from infotune.search.plan.recipe import Recipe
from infotune.search.request import USUAL_SEEDS, Request
from infotune.spaces.ladder import LadderEntry, entry_for, load_ladder
from infotune.spaces.presets import Preset
from infotune.study.plan import Plan
from infotune.trainables.backbone import Backbone, load_backbone

SECONDS_PER_TASK = 1200
LEAST_TRIALS = 2
_SHARE_PLANNED = 0.9  # of the time; the rest allows for error in the estimate
_BFLOAT16_FROM_PARAMETERS = 3e6  # a smaller model loses more in the casts than it gains
_ROWS_FOR_LANGUAGE = 500


@dataclass(frozen=True)
class Choice:
    request: Request
    preset: Preset
    backbone: Backbone
    costs: ArmCosts | None  # None if the trials' device cannot be timed
    reasons: list[str]

    def recorded_in(self, plan: Plan) -> Plan:
        """Add the reasons and the measured paces to the plan that was made from this choice."""
        timed = [runs_per_gpu(plan) * ends[0].seconds for ends in self.costs or []]
        paces = timed if self.costs else [None] * len(plan.arms)
        arms = [
            arm.model_copy(update={"epoch_seconds": pace})
            for arm, pace in zip(plan.arms, paces, strict=True)
        ]
        return plan.model_copy(update={"arms": arms, "reasons": self.reasons})


@dataclass(frozen=True)
class _Timed:
    """A backbone whose steps have been timed, or scaled from another's."""

    recipe: Recipe
    prepared: Prepared
    costs: ArmCosts

    def cost(self, steps: int, trials: int) -> Cost:
        recipe = self.recipe
        with collected_messages():
            arms = arms_for(recipe.request, recipe.sized(steps, trials), recipe.datasets)
        plan = self.prepared.plan.model_copy(update={"arms": arms})
        return cost_of(replace(self.prepared, plan=plan), self.costs)

    def least_seconds(self) -> float:
        return self.cost(self.recipe.step_choices()[0], LEAST_TRIALS).seconds

    def scaled_to(self, entry: LadderEntry) -> "_Timed":
        factor = entry.cost / self.recipe.entry.cost
        costs = [[cost.slower_by(factor) for cost in ends] for ends in self.costs]
        return _Timed(replace(self.recipe, entry=entry), self.prepared, costs)


class PracticalPlanner:
    """`on_this_machine` says whether the trials run where this command does."""

    def __init__(
        self,
        request: Request,
        preset: Preset,
        datasets: dict[str, Dataset],
        nodes: Sequence[Machine],
        on_this_machine: bool,
    ) -> None:
        self._asked, self._preset, self._datasets, self._nodes = request, preset, datasets, nodes
        # More trials, or with no time limit more seeds or searches, must not weaken the model.
        self._request = replace(request, trials=None)
        if not request.time_limit:
            self._request = replace(self._request, seeds=USUAL_SEEDS, searches=1)
        self._limit = request.time_limit or SECONDS_PER_TASK * len(datasets)
        on_cpu = not trials_have_gpu(request, nodes)
        self._bfloat16 = on_cpu and on_this_machine and cpu_has_bfloat16()

    def choose(self) -> Choice:
        backbone, ladder, reasons = self._candidates()
        recipe, prepared = self._prepare(backbone)
        if not can_time(prepared.plan):
            if ladder and ladder[0].model != backbone.name:
                backbone = load_backbone(ladder[0].model)
                recipe = self._recipe(backbone)
            reasons.append(
                "The trials have a GPU that this command cannot time, so they get "
                f"{backbone.name} and runs of the usual length."
            )
            return Choice(self._asked, recipe.usual(), backbone, None, reasons)
        first = timed = self._time(recipe, prepared)
        stronger = None
        for entry in ladder:
            timed = first if entry == recipe.entry else first.scaled_to(entry)
            # Only a backbone that is likely to fit is worth downloading.
            if timed is not first and (self._fits(timed) or entry is ladder[-1]):
                timed = self._time(*self._prepare(load_backbone(entry.model)))
            if self._fits(timed) or entry is ladder[-1]:
                break
            stronger = timed
        if len(ladder) > 1 and self._fits(timed):
            work = "a search and the seeds" if self._request.search else "the seeds"
            reasons.append(
                f"{timed.recipe.entry.model} is the strongest backbone on which {work} fit in "
                f"{_minutes(self._limit)} minutes."
            )
        return self._sized(timed, stronger, reasons)

    def _candidates(self) -> tuple[Backbone, list[LadderEntry], list[str]]:
        """Load the backbone to time first, and list the ones to choose from."""
        if self._request.model:
            return load_backbone(self._request.model), [], []
        backbone, ladder = load_backbone(self._preset.model), load_ladder()
        for name, dataset in self._datasets.items():
            rows = dataset.sample(_ROWS_FOR_LANGUAGE).splits["train"]
            share = unknown_share(backbone.tokenizer, rows.texts + (rows.pairs or []))
            if share > MOST_UNKNOWN:
                reason = (
                    f"The backbone is multilingual, since an English vocabulary lacks {share:.0%} "
                    f"of the words in {name}."
                )
                return load_backbone(ladder.multilingual[-1].model), ladder.multilingual, [reason]
        if any(dataset.splits["train"].pairs for dataset in self._datasets.values()):
            return backbone, ladder.pairs, ["The backbone is one that has learned to read pairs."]
        return backbone, ladder.english, []

    def _recipe(self, backbone: Backbone) -> Recipe:
        parameters = backbone.layer_parameters()
        precision = (
            "bfloat16" if self._bfloat16 and parameters > _BFLOAT16_FROM_PARAMETERS else "auto"
        )
        if "cpu_bf16" in self._request.overrides:
            precision = "auto"
        entry = entry_for(backbone.name, parameters)
        return Recipe(self._request, self._preset, self._datasets, entry, precision)

    def _prepare(self, backbone: Backbone) -> tuple[Recipe, Prepared]:
        recipe = self._recipe(backbone)
        with collected_messages():  # the plan that is chosen gives its own
            usual = recipe.usual()
            return recipe, prepare_with(self._request, usual, self._datasets, backbone, self._nodes)

    def _time(self, recipe: Recipe, prepared: Prepared) -> _Timed:
        user_log.info(f"timing a few steps on {recipe.entry.model}")
        with collected_messages():
            # A search may end at its most costly settings, and the seeds must still fit.
            costs = time_arms(prepared, self._asked.time_limit, highest_only=True)
        return _Timed(recipe, prepared, costs)

    def _spent(self) -> float:
        return self._asked.clock.now() - self._asked.started

    def _budget(self) -> float:
        return _SHARE_PLANNED * self._limit - self._spent()

    def _fits(self, timed: _Timed) -> bool:
        return timed.least_seconds() <= self._budget()

    def _limit_for(self, seconds: float) -> str:
        """Give the flag under which a plan of this length would be chosen."""
        limit = 1.05 * (seconds + self._spent()) / _SHARE_PLANNED
        return f"--time-limit {_minutes(limit) if limit < 600 else 5 * math.ceil(limit / 300)}m"

    def _sized(self, timed: _Timed, stronger: _Timed | None, reasons: list[str]) -> Choice:
        """Spend the time on longer runs first, and then on more trials."""
        asked, budget, choices = self._asked, self._budget(), timed.recipe.step_choices()
        steps, trials = choices[0], LEAST_TRIALS
        for longer in choices[1:]:
            if timed.cost(longer, trials).seconds > budget:
                break
            steps = longer
        most = (asked.trials or self._preset.trials) if asked.search else trials
        while trials < most and timed.cost(steps, trials + 1).seconds <= budget:
            trials += 1
        if asked.trials and asked.time_limit and trials < asked.trials and asked.sampler != "grid":
            reasons.append(f"Only {trials} of the {asked.trials} trials fit in the time limit.")
            asked = replace(asked, trials=trials)

        if not self._fits(timed):
            reasons.append(
                f"Even the smallest useful study on {timed.recipe.entry.model} may take over "
                f"{_minutes(self._limit)} minutes."
            )
        if steps < choices[-1] and "epochs" not in asked.overrides:
            flag = self._limit_for(timed.cost(choices[-1], LEAST_TRIALS).seconds)
            reasons.append(
                f"{flag} would allow runs of {choices[-1]:,} steps instead of {steps:,}."
            )
        elif trials < most and not asked.trials:
            flag = self._limit_for(timed.cost(steps, most).seconds)
            reasons.append(f"{flag} would allow {most} trials instead of {trials}.")
        if stronger:
            flag = self._limit_for(stronger.least_seconds())
            reasons.append(f"About {flag} would allow {stronger.recipe.entry.model}.")
        preset = timed.recipe.sized(steps, trials)
        return Choice(asked, preset, timed.prepared.backbone, timed.costs, reasons)


def _minutes(seconds: float) -> int:
    return math.ceil(seconds / 60)
