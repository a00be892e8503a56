"""A recorded grid, and tuners that search it without training."""

import random
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search.optuna import OptunaSearch
from record import GRIDS, read_curves

from infotune.config import Point
from infotune.search.algorithms.arm_search import TRIAL_SEED_OFFSET, ArmSearch
from infotune.search.algorithms.decision import carry_out
from infotune.study.plan import Arm
from infotune.study.runs import Epoch, Run


@dataclass(frozen=True, eq=False)
class Curve:
    point: Point
    validation: list[float]
    test: list[float]
    patience: int

    @cached_property
    def epochs(self) -> list[Epoch]:
        """As the training loop would report them, up to where its patience ends."""
        epochs = []
        for number, score in enumerate(self.validation, 1):
            best = int(np.argmax(self.validation[:number])) + 1
            blanks: dict[str, Any] = {"losses": {}, "validation_loss": 0, "metrics": {}}
            epochs.append(Epoch(number=number, score=score, best_epoch=best, seconds=1, **blanks))
            if number - best >= self.patience:
                break
        return epochs

    @property
    def score(self) -> float:
        return self.validation[self.epochs[-1].best_epoch - 1]

    @property
    def test_score(self) -> float:
        return self.test[self.epochs[-1].best_epoch - 1]


class RecordedGrid:
    def __init__(self, name: str, epochs: int | None = None, first_seed: int = 0) -> None:
        """With fewer `epochs`, the curves are cut short. A `first_seed` of 1 swaps the seeds."""
        self.arm = GRIDS[name].arm(epochs)
        self._curves = {
            ((row["seed"] - TRIAL_SEED_OFFSET) ^ first_seed, self._key(row["point"])): Curve(
                self.arm.searched(row["point"]),
                row["validation"][:epochs],
                row["test"][:epochs],
                int(self.arm.fixed["patience"]),
            )
            for row in read_curves(name)
        }
        firsts = [curve for (repeat, _), curve in self._curves.items() if repeat == 0]
        self.ranking = sorted(firsts, key=lambda curve: -curve.score)

    def curve(self, point: Point) -> Curve:
        return self._curves[0, self._key(point)]

    def repeated(self, curve: Curve, repeat: int) -> Curve | None:
        """The same point with another seed, if that was recorded."""
        return self._curves.get((repeat, self._key(curve.point)))

    def _key(self, point: Point) -> tuple[Any, ...]:
        return tuple(self.arm.searched(point).values())


@dataclass(eq=False)
class Trial:
    trial_id: str
    curve: Curve
    epochs: int = 0

    @property
    def score(self) -> float:
        return max(self.curve.validation[: self.epochs], default=-np.inf)

    @property
    def test_score(self) -> float:
        return self.curve.test[self.curve.epochs[self.epochs - 1].best_epoch - 1]

    @property
    def complete(self) -> bool:
        return self.epochs == len(self.curve.epochs)


class Curves(Protocol):
    def curve(self, point: Point) -> Curve: ...


class Tuner(Protocol):
    def suggest(self, trial_id: str) -> Point | None: ...

    def goes_on(self, trial: Trial) -> bool: ...


@dataclass
class Search:
    trials: list[Trial] = field(default_factory=list)
    rounds: int = 0  # its wall time, in epochs

    @property
    def epochs(self) -> int:
        return sum(trial.epochs for trial in self.trials)

    @property
    def choice(self) -> Curve:
        return max(self.trials, key=lambda trial: trial.score).curve


def replay(grid: Curves, tuner: Tuner, workers: int, trials: int) -> Search:
    """In a round the workers end an epoch in turn, and a free one starts a trial if it may."""
    search, running = Search(), list[Trial]()

    def fill() -> None:
        while len(running) < workers and len(search.trials) < trials:
            trial_id = str(len(search.trials))
            if (point := tuner.suggest(trial_id)) is None:
                return
            search.trials.append(Trial(trial_id, grid.curve(point)))
            running.append(search.trials[-1])

    fill()
    while running:
        search.rounds += 1
        for trial in list(running):
            trial.epochs += 1
            if not tuner.goes_on(trial):
                running.remove(trial)
                fill()
    return search


class Infotune:
    """The product's own sampler and scheduler."""

    def __init__(self, arm_search: ArmSearch) -> None:
        self._search = arm_search
        self._runs: dict[str, Run] = {}

    def suggest(self, trial_id: str) -> Point | None:
        if (run := self._search.next_trial()) is None:
            return None
        self._runs[trial_id] = run
        return run.settings

    def goes_on(self, trial: Trial) -> bool:
        run = self._runs[trial.trial_id]
        run.take_epoch(trial.curve.epochs[trial.epochs - 1])
        carry_out(self._search.decide(run, trial.complete), run)
        self._search.observe(run)
        return not run.ended


class Peer:
    """Random search without repeats, or Ray's OptunaSearch; with Ray's ASHA if given its settings.

    It is told the best score so far, which is kinder than the latest.
    """

    def __init__(self, arm: Arm, seed: int, tpe: bool, asha: dict[str, Any] | None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space = {name: tune.choice(arm.values(name)) for name in arm.grid}
        goal: dict[str, Any] = {"metric": "score", "mode": "max"}
        self._optuna = OptunaSearch(seed=seed) if tpe else None
        if self._optuna:
            self._optuna.set_search_properties(**goal, config=space)
        self._asha: Any = None
        if asha is not None:
            self._asha = ASHAScheduler(max_t=arm.most_epochs, **goal, **asha)
        self._points: list[Point] = [{}]
        for name in arm.grid:
            self._points = [p | {name: value} for p in self._points for value in arm.values(name)]
        random.Random(seed).shuffle(self._points)

    def suggest(self, trial_id: str) -> Point | None:
        if self._optuna:
            return self._optuna.suggest(trial_id)
        return self._points.pop() if self._points else None

    def goes_on(self, trial: Trial) -> bool:
        result, goes_on = {"training_iteration": trial.epochs, "score": trial.score}, True
        if self._asha:
            if trial.epochs == 1:
                self._asha.on_trial_add(None, trial)
            goes_on = self._asha.on_trial_result(None, trial, result) == TrialScheduler.CONTINUE
        goes_on = goes_on and not trial.complete
        if self._optuna and not goes_on:
            self._optuna.on_trial_complete(trial.trial_id, result)
        return goes_on
