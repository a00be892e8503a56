"""What a study gives up for its time limit, with workers that train on a clock of their own."""

import math
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from infotune.trainables.training.length import RunLength
from support import ManualClock, study_with

from infotune.errors import UsageError
from infotune.request.values import seconds_in
from infotune.search.engine.study_dispatcher import StudyDispatcher
from infotune.search.schedule.budget import TimeBudget
from infotune.search.schedule.forecast import Forecast
from infotune.study.runs import SHORTENED_FOR_TIME, Epoch
from infotune.trainables.worker.job import EpochResult

EPOCHS, STEPS = 4, 20
PACES = {"pc": 10, "spc": 30}  # seconds an epoch, as planned


class Simulated:
    """Two objectives with 16 trials and five seeds each, on a machine that is `slower`."""

    def __init__(self, folder, limit, slower=1.0, slots=2):
        self.study = study = study_with(folder / "study", {"demo": dict.fromkeys(PACES, ())})
        changes = {"trials": 16, "grid": {"beta": [*range(16)]}}
        changes["fixed"] = {"epochs": EPOCHS, "patience": EPOCHS}
        arms = [
            arm.model_copy(update=changes | {"epoch_seconds": PACES[arm.objective]})
            for arm in study.plan.arms
        ]
        study.update_plan(arms=arms, seeds=[*range(5)])
        study.save = lambda run: study.runs.update({run.key: run})
        self.clock, self.slower = ManualClock(), slower
        jobs = SimpleNamespace(job=lambda arm, run, save_memory, seconds: (run, seconds))
        budget = TimeBudget.of(f"{limit}s", self.clock)
        dispatcher = StudyDispatcher(study, jobs, SimpleNamespace(changed=id), budget, math.inf)
        dispatcher.slots, due, started = slots, {}, 0
        while not dispatcher.finished:
            while job := dispatcher.start(trial_id := str(started)):
                due[trial_id], started = (self.clock.now(), self._steps(*job), None), started + 1
            trial_id = min(due, key=lambda each: due[each][0])
            self.clock.seconds, steps, result = due.pop(trial_id)
            if result is None or dispatcher.report(trial_id, result):
                seconds, result = next(steps)
                due[trial_id] = (self.clock.now() + seconds, steps, result)
        self.seconds = self.clock.now() + Forecast(study.plan, study.runs.values()).ending()

    def _steps(self, run, allowed):
        """Yield each step's time, with the epoch that it ends."""
        length, seconds = RunLength(EPOCHS * STEPS, self.clock), self.slower * PACES[run.objective]
        length.allow(allowed, 0)
        for step in range(1, EPOCHS * STEPS + 1):
            yield seconds / STEPS, None
            length.update(step)
            if (ends := step >= length.steps) or step % STEPS == 0:
                blanks = {"losses": {}, "validation_loss": 0, "metrics": {}, "score": 1}
                times = {"seconds": seconds, "ended_at": self.clock.now()}
                epoch = Epoch(number=len(run.epochs) + 1, best_epoch=1, **blanks, **times)
                yield 0, EpochResult(epoch, finished=ends, shortened=ends and step < length.planned)

    def count(self, stage, objective="spc"):
        runs = self.study.runs.values()
        return sum((run.stage, run.objective) == (stage, objective) for run in runs)

    @property
    def shortened(self):
        return any(run.reason == SHORTENED_FOR_TIME for run in self.study.runs.values())


@pytest.mark.parametrize(
    ("limit", "trials", "shortened", "seeds"),
    [
        (3000, [16], False, 5),
        (1200, range(5, 16), False, 5),
        (350, [1], True, 5),
        (110, [1], True, 2),
    ],
)
def test_trials_go_first_then_the_length_of_runs_then_seeds(
    tmp_path, limit, trials, shortened, seeds
):
    ended = Simulated(tmp_path, limit)
    assert ended.seconds <= limit
    assert ended.count("trial") in trials
    assert ended.shortened == shortened
    assert seeds <= ended.count("seed") == len(ended.study.plan.seeds) <= seeds + (seeds < 5)
    assert ended.study.plan.seeds_asked == (5 if seeds < 5 else None)


@given(limit=st.integers(250, 2500), slower=st.floats(0.5, 3), slots=st.sampled_from([1, 2, 8]))
def test_the_limit_holds_on_a_slower_machine_and_cuts_all_objectives_alike(
    tmp_path_factory, limit, slower, slots
):
    ended = Simulated(tmp_path_factory.mktemp("simulated"), limit, slower, slots)
    assert ended.seconds <= 1.05 * limit
    assert ended.count("trial") == ended.count("trial", "pc")
    assert ended.count("seed") == ended.count("seed", "pc") >= 2
    assert ended.count("trial") == 16 or ended.seconds > 0.6 * limit


@pytest.mark.parametrize("needed", [50, 700, 50_000])
def test_a_limit_that_cannot_be_met_is_refused_with_one_that_can(needed):
    budget = TimeBudget.of("45s", clock := ManualClock())
    clock.sleep(10)
    with pytest.raises(UsageError, match="45s is too short") as caught:
        budget.require(needed)
    enough = seconds_in(str(caught.value).split()[-1].rstrip("."))
    assert 10 + needed < enough < 1.25 * (10 + needed)
