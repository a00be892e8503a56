"""Find out how fast the trials' devices are: by real steps, or from a card's data sheet."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import joblib
from transformers import PreTrainedModel

from infotune.cards import Card
from infotune.config import Kind, Point, Settings
from infotune.models.description import known_settings
from infotune.search.plan.prepared import Prepared, View
from infotune.search.schedule.budget import TimeBudget
from infotune.search.schedule.cost import Option, Speed, Step, epoch_seconds
from infotune.search.workers import ThisProcess, Workers
from infotune.spaces.candidates import entry_for
from infotune.study.plan import Arm, Resources
from infotune.trainables.data import Tokens
from infotune.trainables.encoders import PackedEncoder
from infotune.trainables.objectives.adversarial import Perturbed
from infotune.trainables.objectives.custom import import_path_for, type_of
from infotune.trainables.training.timing import EpochCost
from infotune.trainables.worker.measuring import Measurement, layer_seconds

_LEAST_GAIN = 1.3  # in speed, for which a device leaves its usual precision
_TIMED_FROM_WIDTH = 256  # a smaller model differs too little for the timing to tell
_STEP_OVER_PASS = 4  # for the host, with the backward pass


class DataSheet:
    """`method` says in words how the costs were found. `epochs` prices each arm at its point."""

    def __init__(self, card: Card) -> None:
        self._speed = Speed.of(card)
        self.method = f"worked out from the data sheet of the {card.name}, and not timed"

    def speed(self, model: PreTrainedModel, tokens: Tokens) -> Speed:
        return self._speed

    def epochs(
        self, prepared: Prepared, points: Sequence[tuple[Arm, Point]]
    ) -> Iterator[EpochCost]:
        model, depth = prepared.backbone.model, prepared.backbone.depth
        entry = entry_for(prepared.backbone.name, model.config.hidden_size, depth)
        for arm, point in points:
            own, tokens = known_settings(Settings, point), prepared.tokens[View.of(arm.task, point)]
            kept, is_packed = own.kept_layers(depth), PackedEncoder.supports(model)
            trained = kept - own.frozen_layers(depth)
            option = Option(entry, kept, trained, is_packed, own.pooling == "first")
            step = step_of(arm, point, prepared.datasets[arm.task].target.kind)
            size = (
                {split: len(each) for split, each in tokens.items()},
                tokens["train"].lengths.mean(),
            )
            seconds, busy_share = epoch_seconds(self._speed, option, step, *size)
            yield EpochCost(seconds, 0, busy_share=busy_share)


class TimedSteps:
    def __init__(self, workers: Workers, resources: Resources, budget: TimeBudget, on: str) -> None:
        self.workers, self.resources, self._budget = workers, resources, budget
        self.method = f"timed on {on}"
        self._share = cache(workers.share)

    @property
    def at_once(self) -> int:
        """How many workers' cores one call has. In this process it has the whole machine's."""
        is_here = isinstance(self.workers, ThisProcess) and not self.resources.gpus_per_trial
        return min(self.resources.concurrency, joblib.cpu_count()) if is_here else 1

    def speed(self, model: PreTrainedModel, tokens: Tokens) -> Speed:
        resources, width = self.resources, model.config.hidden_size
        how = resources.device_type, resources.threads
        call = partial(layer_seconds, self._share(model), tokens, *how)
        [(exact, lowered, one_pass)] = self.workers.map([call], resources)
        on_gpu = bool(resources.gpus_per_trial)
        usual, other = (lowered, exact) if on_gpu else (exact, lowered)
        changes = width >= _TIMED_FROM_WIDTH and _LEAST_GAIN * other < usual
        if changes == on_gpu:  # so it computes in float32
            lowered = exact
        return Speed(exact / width**2, lowered / width**2, _STEP_OVER_PASS * one_pass, on_gpu)

    def epochs(
        self, prepared: Prepared, points: Sequence[tuple[Arm, Point]]
    ) -> Iterator[EpochCost]:
        data = cache(lambda view: self.workers.share(prepared.training_data(view)))
        limit = self._budget.limit
        calls = (
            Measurement(
                model=self._share(prepared.backbones[arm.task].model),
                data=data(View.of(arm.task, point)),
                objective=arm.objective,
                code=arm.code,
                point=point,
                lowest=ends_of(arm)[0],
                lowest_data=data(View.of(arm.task, ends_of(arm)[0])),
                device=self.resources.device_type,
                threads=self.resources.threads,
                patience=(self._budget.patience(0, limit), limit),
                import_path=import_path_for(arm.code),
            )
            for arm, point in points
        )
        return self.workers.map(calls, self.resources)


Meter = DataSheet | TimedSteps


def step_of(arm: Arm, point: Point, kind: Kind) -> Step:
    objective, rows = type_of(arm.objective, arm.code, kind), int(point["batch_size"])
    if issubclass(objective, Perturbed):
        return Step(rows, objective.passes / 2, 1 + float(point["rate"]))
    return Step(rows, objective.passes)


def ends_of(arm: Arm) -> list[Point]:
    """Return two points: one with every setting at its lowest, and one at its highest."""
    places = (0, -1) if arm.grid else (0,)
    return [{name: arm.values(name)[at] for name in arm.grid} | arm.fixed for at in places]
