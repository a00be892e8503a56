"""How a study spends its time, with workers that train on a clock of their own."""

import math
import time
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ManualClock, study_with

from infotune.errors import UsageError
from infotune.request.values import seconds_in
from infotune.search.engine.study_dispatcher import StudyDispatcher
from infotune.search.schedule import policy
from infotune.search.schedule.budget import Load, TimeBudget
from infotune.search.schedule.forecast import Forecast
from infotune.study.runs import Epoch
from infotune.trainables.worker.job import EpochResult

EPOCHS, SECONDS_TO_START = 4, 8


class Simulated:
    """Objectives with 16 trials and five seeds each. From `onset` on, all is `slower`."""

    def __init__(self, folder, limit, paces=(10, 30), slower=1.0, onset=0, slots=2):
        self.paces = paces = dict(zip(("pc", "spc", "vib"), paces, strict=False))
        self.study = study = study_with(folder / "study", {"demo": dict.fromkeys(paces, ())})
        changes = {"trials": 16, "grid": {"beta": [*range(16)]}, "first": {"beta": 0}}
        changes["fixed"] = {"epochs": EPOCHS, "patience": EPOCHS}
        arms = [
            arm.model_copy(update=changes | {"epoch_seconds": paces[arm.objective]})
            for arm in study.plan.arms
        ]
        study.update_plan(arms=arms, seeds=[*range(5)])
        study.save, self.slower, self.onset = self._save, slower, onset
        self.clock = clock = ManualClock()
        jobs = SimpleNamespace(job=lambda arm, run, save_memory: run)
        budget, planned = TimeBudget.of(f"{limit}s", clock), Forecast(study.plan)
        dispatcher = StudyDispatcher(study, jobs, SimpleNamespace(changed=id), budget, math.inf)
        dispatcher.slots, due, started = slots, {}, 0
        while not (dispatcher.finished or policy.must_end(planned, budget.left(), 1)):
            while run := dispatcher.start(trial_id := str(started)):
                due[trial_id], started = self._next_epoch(run), started + 1
            trial_id = min(due, key=lambda each: due[each][0], default=None)
            if trial_id and due[trial_id][0] > clock.now() + 1:
                clock.sleep(1)  # the driver looks at the time at least so often
            elif trial_id:
                clock.seconds, run, result = due.pop(trial_id)
                if dispatcher.report(trial_id, result):
                    due[trial_id] = self._next_epoch(run)
        self.was_stopped, self.seconds = bool(due), clock.now() + planned.ending()

    def _save(self, run):
        self.study.runs[run.key], self.study.saves = run, self.study.saves + 1

    def _next_epoch(self, run):
        began, number = max(self.clock.now(), SECONDS_TO_START), len(run.epochs) + 1
        seconds = self.paces[run.objective] * (self.slower if began >= self.onset else 1)
        blanks = {"losses": {}, "validation_loss": 0, "metrics": {}, "score": 1, "best_epoch": 1}
        epoch = Epoch(number=number, seconds=seconds, ended_at=began + seconds, **blanks)
        return began + seconds, run, EpochResult(epoch, finished=number == EPOCHS)

    def completed(self, stage):
        runs = [r for r in self.study.runs.values() if (r.stage, r.status) == (stage, "completed")]
        assert {len(run.epochs) for run in runs} <= {EPOCHS}
        return [sum(run.objective == name for run in runs) for name in self.paces]


@pytest.mark.parametrize(
    ("limit", "trials", "seeds"),
    [
        (3000, 16, [5, 5]),
        (1200, 8, [5, 5]),
        (600, 0, [5, 5]),
        (330, 0, [5, 3]),
        (150, 0, [5, 0]),
        (70, 0, [2, 0]),
        (50, 0, [0, 0]),
    ],
)
def test_trials_go_first_then_seeds_and_then_an_objective(tmp_path, limit, trials, seeds):
    ended = Simulated(tmp_path, limit)
    assert (ended.seconds <= limit, ended.was_stopped) == (True, False)
    assert (ended.completed("trial"), ended.completed("seed")) == ([trials] * 2, seeds)


@pytest.mark.slow
@settings(max_examples=120)
@given(
    limit=st.integers(60, 2000),
    paces=st.lists(st.floats(1, 40), min_size=1, max_size=3),
    slower=st.just(1) | st.floats(0.3, 6),
    onset=st.floats(0, 1),
    slots=st.sampled_from([1, 2, 3, 8]),
)
def test_the_limit_holds_there_is_a_model_and_compared_runs_are_equal(
    tmp_path_factory, limit, paces, slower, onset, slots
):
    folder = tmp_path_factory.mktemp("simulated")
    ended = Simulated(folder, limit, paces, slower, onset * limit, slots)
    assert ended.seconds <= limit + 1
    trials, seeds = ended.completed("trial"), ended.completed("seed")  # all of the same length
    assert ended.was_stopped or len(set(trials)) == 1
    if slower <= 1:
        assert not ended.was_stopped  # what was begun could end
    # Below that, the model is a baseline, which comes before any run.
    if limit > 3 * (30 + EPOCHS * min(paces)) and slower <= 3:
        assert any(seeds)


def test_a_machine_that_is_quicker_than_planned_gets_its_trials(tmp_path):
    planned, quick = (Simulated(tmp_path / str(n), 800, slower=n) for n in (1, 0.2))
    assert (planned.completed("trial"), quick.completed("trial")) == ([3, 3], [16, 16])


@pytest.mark.parametrize(
    ("seconds_left", "most", "rows"),
    [(1e9, 1e6, 4000), (1e9, 1100, 1100), (30, 1e6, 2000), (20, 1e6, None), (1e9, 1000, None)],
)
def test_a_linear_model_gets_the_rows_that_its_last_fit_says_will_fit(seconds_left, most, rows):
    assert policy.more_rows(1000, 10, most, seconds_left) == rows


def test_the_load_follows_the_share_of_a_core_and_passes_over_a_spike():
    class Busy(ManualClock):
        slower = 1

        def now(self):
            return self.seconds + self.slower * time.thread_time()

    load, found = Load(clock := Busy()), []
    for clock.slower in (1, 1, 9, 1, 1, 6, 6):
        clock.sleep(1e7)
        found.append(load())
    assert found == pytest.approx([1, 1, 1, 1, 1, 1, 5], rel=0.05)


@pytest.mark.parametrize("needed", [50, 700, 50_000])
def test_a_limit_that_cannot_be_met_is_refused_with_one_that_can(needed):
    budget = TimeBudget.of("45s", clock := ManualClock())
    clock.sleep(10)
    with pytest.raises(UsageError, match="45s is too short") as caught:
        budget.require(needed)
    enough = seconds_in(str(caught.value).split()[-1].rstrip("."))
    assert 10 + needed < enough < 1.25 * (10 + needed)
