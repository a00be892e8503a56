"""How runs share the slots, with stand-ins for training."""

import os
import time
from contextlib import closing
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import ray
from ray import tune
from support import ManualClock, study_with

from infotune.cluster.local import ThisMachine, local_ray
from infotune.cluster.resources import Machine
from infotune.errors import UsageError
from infotune.messages import user_log
from infotune.search.engine.monitor import Monitor
from infotune.search.engine.pool import Pool
from infotune.search.engine.ray_tune import RayTuneExecutor
from infotune.search.engine.study_dispatcher import StudyDispatcher
from infotune.search.schedule.budget import TimeBudget
from infotune.study.plan import Resources
from infotune.study.runs import Epoch
from infotune.trainables.worker.job import EpochResult


@pytest.fixture
def searching(tmp_path, messages):
    """A study of two objectives with three trials and two seeds each, and what it warns of."""
    study = study_with(tmp_path / "study", {"demo": {"pc": [], "spc": []}})
    changes = {"trials": 3, "grid": {"beta": [1, 2, 3]}}
    arms = [
        arm.model_copy(
            update=changes | {"fixed": {n: v for n, v in arm.fixed.items() if n != "beta"}}
        )
        for arm in study.plan.arms
    ]
    resources = Resources(concurrency=4, cpus_per_trial=1, gpus_per_trial=0.25, device="GPU")
    study.update_plan(arms=arms, seeds=[0, 1], resources=resources)
    jobs = SimpleNamespace(job=lambda arm, run, save_memory: (run.key, save_memory))
    callback = SimpleNamespace(changed=lambda run: None)
    return study, StudyDispatcher(study, jobs, callback, TimeBudget.of(None)), messages


def last_epoch(**losses):
    blanks = {"validation_loss": 0, "metrics": {}, "seconds": 1}
    return EpochResult(
        Epoch(number=1, score=1, best_epoch=1, losses=losses, **blanks), finished=True
    )


def test_objectives_take_turns_and_seeds_fill_the_gap_before_the_last_trial_ends(searching):
    _, dispatcher, _ = searching
    started = [dispatcher.start(str(trial_id)) for trial_id in range(5)]
    assert [job and job[0][5:] for job in started] == [
        *("pc/trial-1", "spc/trial-1", "pc/trial-2", "spc/trial-2"),
        None,
    ]
    for trial_id in "012":
        dispatcher.report(trial_id, last_epoch())
    assert [dispatcher.start(t)[0] for t in "ab"] == ["demo/pc/trial-3", "demo/spc/trial-3"]
    assert dispatcher.start("c") is None
    dispatcher.report("a", last_epoch())
    assert [dispatcher.start(t)[0] for t in "cd"] == ["demo/pc/seed-0", "demo/pc/seed-1"]


def test_lost_nodes_never_fail_a_run_and_dying_workers_do(searching):
    study, dispatcher, _ = searching
    dispatcher.slots, jobs = 1, []
    for trial_id in range(9):
        while (job := dispatcher.start(str(trial_id)))[0] != "demo/pc/trial-1":
            dispatcher.report(str(trial_id), last_epoch())
        jobs.append(job)
        dispatcher.lost(str(trial_id), with_its_node=trial_id < 6)
    assert [save_memory for _, save_memory in jobs] == [False] * 8 + [True]
    assert study.runs["demo/pc/trial-1"].status == "failed"


def test_the_slots_follow_the_nodes_and_a_wait_is_told(searching):
    study, dispatcher, warnings = searching
    clock, nodes, slots = ManualClock(), [], []
    cluster = SimpleNamespace(nodes=lambda: nodes, ask_for=lambda promised: None)
    monitor = Monitor(study, dispatcher, cluster, 0, TimeBudget.of(None, clock))
    for clock.seconds in range(0, 500, 10):
        monitor.tick(on_workers=0)
    slots.append(dispatcher.slots)
    nodes += [Machine(8, 1), Machine(3, 2)]
    clock.sleep(10)
    monitor.tick(on_workers=1)
    assert [*slots, dispatcher.slots] == [1, 7]
    assert [
        warning.partition(" for a free node with 1 CPU and 0.25 GPU")[0] for warning in warnings
    ] == [f"warning: waiting {minutes} min" for minutes in (1, 3, 7)]


def test_promised_nodes_are_asked_for_and_named_but_never_counted(searching):
    study, dispatcher, warnings = searching
    clock, asked = ManualClock(), []
    nodes = [Machine(2, 1), *[Machine(2, 1, is_up=False, name="spot")] * 7]
    cluster = SimpleNamespace(nodes=lambda: nodes, ask_for=asked.append)
    monitor = Monitor(study, dispatcher, cluster, 0, TimeBudget.of("10m", clock))
    monitor.tick(on_workers=1)
    # Six trials can run at once, so two more nodes are of use.
    assert (dispatcher.slots, dispatcher.coming_slots, len(asked[-1]), warnings) == (2, 4, 2, [])
    for clock.seconds in range(0, 200, 10):
        monitor.tick(on_workers=1)
    assert (dispatcher.slots, dispatcher.coming_slots, study.plan.resources.concurrency) == (
        2,
        0,
        2,
    )
    [warning] = warnings
    assert "2 of the promised nodes did not come: 2 × spot with 2 CPU and 1 GPU" in warning


@pytest.mark.slow
def test_ray_starts_larger_workers_for_runs_that_outgrow_their_share(searching):
    study, dispatcher, warnings = searching
    step = last_epoch()

    class NeedsHalf(tune.Trainable):
        def reset_config(self, new_config):
            return True

        def pause(self, best_epoch):
            pass

        def step(self):
            fits = self.trial_resources.required_resources["GPU"] >= 0.5
            return {"steps": [step if fits else EpochResult(failure="full", out_of_memory=True)]}

    dispatcher.slots = 2
    with closing(RayTuneExecutor(NeedsHalf, ThisMachine(Machine(cpus=2, gpus=1)))) as executor:
        executor.run(dispatcher, lambda on_workers: None)
    assert [run.status for run in study.runs.values()] == ["completed"] * 10
    assert [warning[-17:] for warning in warnings] == ["now gets 0.5 GPU."]


@pytest.mark.slow
def test_four_runs_share_one_of_rays_gpus(searching, tmp_path):
    study, dispatcher, _ = searching
    arrivals, step = tmp_path / "arrivals", last_epoch()
    arrivals.mkdir()

    class Waiter(tune.Trainable):
        def reset_config(self, new_config):
            return True

        def step(self):
            (arrivals / str(os.getpid())).write_text(os.environ["CUDA_VISIBLE_DEVICES"])
            deadline = time.monotonic() + 120
            while len(list(arrivals.iterdir())) < 4:
                assert time.monotonic() < deadline, "the other three never came"
                time.sleep(0.1)
            return {"steps": [step]}

    # Ray only counts GPUs, so this needs none.
    with closing(RayTuneExecutor(Waiter, ThisMachine(Machine(cpus=4, gpus=1)))) as executor:
        executor.run(dispatcher, lambda on_workers: None)

    assert [run.status for run in study.runs.values()] == ["completed"] * 10
    assert len({file.read_text() for file in arrivals.iterdir()} - {""}) == 1


def play_seeds(study, slots, seeds, epochs, pause_seconds=0):
    """Every worker ends an epoch a round. Returns the rounds, and how often a run was started."""
    arm = study.plan.arms[0]
    arm = arm.model_copy(update={"trials": 0, "grid": {}, "fixed": {"epochs": epochs}})
    study.update_plan(arms=[arm], seeds=list(range(seeds)))
    jobs = SimpleNamespace(job=lambda arm, run, save_memory: run)
    dispatcher = StudyDispatcher(
        study, jobs, SimpleNamespace(changed=lambda run: None), TimeBudget.of(None), pause_seconds
    )
    dispatcher.slots, running, starts, rounds = slots, {}, 0, 0

    def fill():
        nonlocal starts
        while run := dispatcher.start(str(starts)):
            running[str(starts)] = run
            starts += 1

    fill()
    while not dispatcher.finished:
        rounds += 1
        for trial_id, run in list(running.items()):
            epoch = last_epoch().epoch.model_copy(update={"number": len(run.epochs) + 1})
            goes_on = dispatcher.report(
                trial_id, EpochResult(epoch, finished=epoch.number == epochs)
            )
            if goes_on and dispatcher.should_pause(trial_id):
                goes_on = dispatcher.report(trial_id, EpochResult(paused=True))
            if not goes_on:
                del running[trial_id]
                fill()
    assert [len(run.epochs) for run in study.runs.values()] == [epochs] * seeds
    return rounds, starts


@pytest.mark.parametrize(
    ("slots", "epochs", "most_rounds", "most_starts"),
    [(1, 6, 30, 5), (2, 6, 15, 6), (4, 20, 26, 15), (3, 20, 35, 10), (5, 6, 6, 5), (2, 1, 3, 5)],
)
def test_five_seeds_share_the_workers_evenly(searching, slots, epochs, most_rounds, most_starts):
    rounds, starts = play_seeds(searching[0], slots, 5, epochs)
    assert rounds <= most_rounds
    assert starts <= most_starts


def test_no_seed_is_paused_where_saving_it_would_cost_more_than_it_gains(searching):
    assert play_seeds(searching[0], 2, 5, 6, pause_seconds=20) == (18, 5)


def nth_epoch(number, score=1, seconds=1):
    changes = {"number": number, "best_epoch": number, "score": score, "seconds": seconds}
    return EpochResult(last_epoch().epoch.model_copy(update=changes))


def only_trial(study, dispatcher, rungs=()):
    """Start the first trial, with one slot."""
    dispatcher.slots = 1
    for search in dispatcher._arm_searches:
        search.arm = search.arm.model_copy(update={"rungs": list(rungs)})
    dispatcher.start("first")
    return study.runs["demo/pc/trial-1"]


def test_a_run_that_dies_at_the_same_epoch_each_time_fails(searching):
    study, dispatcher, _ = searching
    run = only_trial(study, dispatcher)
    for _ in range(3):
        dispatcher.report("first", nth_epoch(1), nth_epoch(2))
        dispatcher.lost("first", with_its_node=False)
        while not run.ended and dispatcher.start("first")[0] != run.key:
            dispatcher.report("first", last_epoch())
    assert "died 3 times" in run.reason


def test_repeated_epochs_shorten_no_record_meet_no_rung_again_and_count_as_time(searching):
    study, dispatcher, _ = searching
    run = only_trial(study, dispatcher, rungs=[1, 3])
    dispatcher.report("first", nth_epoch(1), nth_epoch(2), nth_epoch(3))
    dispatcher.lost("first", with_its_node=True)
    dispatcher.slots = 4
    for search in dispatcher._arm_searches:  # meanwhile, better trials have passed the rungs
        search.trials += [
            run.model_copy(update={"epochs": [nth_epoch(1, 99).epoch], "status": "completed"})
        ] * 2
    while dispatcher.start("again")[0] != run.key:
        dispatcher.report("again", last_epoch())
    for number in (1, 2, 3, 4):
        assert dispatcher.report("again", nth_epoch(number))
        assert len(run.epochs) == max(3, number)
    assert (run.seconds, [epoch.seconds for epoch in run.epochs]) == (7, [1] * 4)


@pytest.mark.parametrize(("seconds", "waits"), [(1, True), (59, True), (300, False)])
def test_a_stop_waits_only_for_runs_that_do_not_save_each_epoch(searching, seconds, waits):
    study, dispatcher, _ = searching
    only_trial(study, dispatcher)
    dispatcher.report("first", nth_epoch(1, seconds=seconds))
    assert bool(dispatcher.pause_all()) == waits
    assert dispatcher.should_pause("first")
    assert not dispatcher.report("first", EpochResult(paused=True))
    assert (dispatcher.pause_all(), dispatcher.start("next")) == (0, None)


@pytest.mark.slow
def test_an_error_that_tune_does_not_know_counts_against_one_run(searching, tmp_path):
    study, dispatcher, _ = searching
    step, lost, count_loss = last_epoch(), [], dispatcher.lost

    class LosesItsResult(tune.Trainable):
        def reset_config(self, new_config):
            return True

        def step(self):
            time.sleep(0.3)
            return {"steps": [step], "key": self.config["job"][0]}

    def get(reference, real=ray.get, **options):
        result = real(reference, **options)
        if isinstance(result, dict) and result.get("key") == "demo/pc/trial-1":
            raise ray.exceptions.OutOfMemoryError("the memory monitor killed it")
        return result

    def note_loss(trial_id, with_its_node):
        lost.append(dispatcher.run_of(trial_id).key)
        count_loss(trial_id, with_its_node)

    dispatcher.lost, dispatcher.slots = note_loss, 2
    dispatcher.resources = dispatcher.resources.model_copy(update={"gpus_per_trial": 0})
    executor = RayTuneExecutor(LosesItsResult, ThisMachine(Machine(cpus=2, gpus=0)))
    with closing(executor), patch.object(ray, "get", get):
        executor.run(dispatcher, lambda on_workers: None)

    assert lost == ["demo/pc/trial-1"] * 3
    assert [run.key for run in study.runs.values() if run.status != "completed"] == lost[:1]


@pytest.mark.slow
def test_the_pool_repeats_the_call_of_a_lost_worker_and_passes_on_what_is_said(tmp_path, messages):
    def square(number):
        if number == 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        if number == 3:
            raise UsageError("three is refused")
        user_log.info(f"squared {number}")
        return number**2

    resources = Resources(concurrency=1, cpus_per_trial=1, gpus_per_trial=0, device="CPU")
    with local_ray(Machine(1, 0)), closing(Pool()) as pool:
        results = pool.map((partial(square, n) for n in range(4)), resources, lambda: None)
        assert [next(results) for _ in range(3)] == [0, 1, 4]
        with pytest.raises(UsageError, match=r"^three is refused$"):
            next(results)
    assert messages == [f"note: squared {n}" for n in range(3)]
