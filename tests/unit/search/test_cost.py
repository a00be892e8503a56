"""The estimates of `--dry-run`."""

import re
from itertools import groupby
from types import SimpleNamespace

import pytest
from support import prepared_for, study_with, trainer_for

from infotune import gpu
from infotune.cards import CARDS
from infotune.search.plan.estimate import Timings, time_arms
from infotune.search.plan.memory import likely_activation_bytes
from infotune.search.plan.meter import TimedSteps
from infotune.search.schedule.budget import TimeBudget
from infotune.search.schedule.cost import Option, Speed, Step, epoch_seconds
from infotune.search.schedule.forecast import Forecast
from infotune.search.workers import ThisProcess
from infotune.spaces.candidates import Entry
from infotune.trainables.training import timing


@pytest.mark.parametrize("per_token", [1e-6, 1e-2], ids=["whole batches", "cut batches"])
def test_a_few_steps_give_the_time_of_an_epoch(tiny, monkeypatch, per_token):
    trainer, clock = trainer_for(tiny(), "ce", batch_size=64), SimpleNamespace(now=0.0)
    step = trainer.step

    def step_on_the_clock(batch):
        clock.now += 0.3 + per_token * len(batch.tokens.ids)
        return step(batch)

    monkeypatch.setattr(trainer, "step", step_on_the_clock)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    estimate, before = timing.time_epoch(trainer).seconds, clock.now
    trainer.run_epoch()
    assert estimate == pytest.approx(clock.now - before, abs=0.05)


def test_memory_follows_the_batch_and_the_views(tiny):
    def kept(objective, size):
        return timing.time_epoch(trainer_for(tiny(), objective, batch_size=size)).activation_bytes

    assert kept("ce", 192) == pytest.approx(2 * kept("ce", 96), rel=0.15)
    assert kept("cifm", 96) == pytest.approx(2 * kept("ce", 96), rel=0.15)


def test_a_study_takes_its_epochs_shared_among_the_workers(tmp_path):
    plan = study_with(tmp_path / "study", {"demo": {"ce": [1] * 5}}).plan

    def forecast(workers, patience=20, **changes):
        changes |= {"epoch_seconds": 1, "fixed": plan.arms[0].fixed | {"patience": patience}}
        arms = [plan.arms[0].model_copy(update=changes)]
        return Forecast(plan.model_copy(update={"arms": arms}), slots=workers)

    seed = 20 + forecast(1).scoring(plan.arms[0])
    # Seeds that cannot stop early are paused, so that they end within half an epoch of each other.
    assert forecast(2).seeds() == pytest.approx(5 * seed / 2 + 0.5)
    assert forecast(2, patience=5).seeds() == pytest.approx(3 * seed)
    assert forecast(64).seeds() == pytest.approx(seed)
    assert forecast(2, trials=3).search() == forecast(2, trials=4).search() == 2 * 20
    pruned = 5 + 5 * 0.8 + 10 * 0.8**2
    assert forecast(1, trials=10, rungs=[5, 10]).search() == pytest.approx(2 * 20 + 8 * pruned)


@pytest.mark.parametrize(
    ("runs", "busy_share", "slower"), [(1, 1, 1), (4, 0.1, 1), (4, 0.5, 2.6), (4, 1, 5.2)]
)
def test_runs_that_share_a_gpu_wait_only_while_it_works(tmp_path, runs, busy_share, slower):
    plan = study_with(tmp_path / "study", {"demo": {"ce": [1]}}).plan
    shared = plan.resources.model_copy(update={"concurrency": runs, "gpus_per_trial": 1 / runs})
    timings = Timings({"demo/ce": [timing.EpochCost(10, 0, busy_share=busy_share)]}, 0, "")
    [arm] = timings.paced(plan.model_copy(update={"resources": shared})).arms
    assert arm.epoch_seconds == pytest.approx(10 * slower)


def test_each_arm_is_named_before_it_is_timed(tiny, monkeypatch, messages):
    def time_epoch(trainer):
        messages.append("timed")
        return timing.EpochCost(seconds=1, activation_bytes=1)

    monkeypatch.setattr(timing, "time_epoch", time_epoch)
    prepared = prepared_for(objective="ce,spc", model=tiny().name)
    messages.clear()
    time_arms(prepared, TimedSteps(ThisProcess(), prepared.plan.resources, TimeBudget.of(None), ""))
    assert [event for event, _ in groupby(messages)] == [
        "note: timing a few steps of demo/ce (1 of 2)",
        "timed",
        "note: timing a few steps of demo/spc (2 of 2)",
        "timed",
    ]


def test_the_activations_that_planning_assumes_are_near_the_measured_ones(tiny):
    trainer = trainer_for(tiny(), "cifm", batch_size=128)
    measured = timing.time_epoch(trainer).activation_bytes
    assumed = likely_activation_bytes(3, 32, 128 * trainer.data.train.tokens.lengths.mean(), 0)
    assert measured < assumed < 2.5 * measured


def test_a_dry_run_gives_the_hours_on_a_named_card_and_says_how(cli, tiny, monkeypatch):
    monkeypatch.setattr(gpu, "count", lambda: 0)

    def plan(cards):
        flags = "--task=demo", "--preset=paper", f"--model={tiny().name}", "--objective=cifm"
        return cli("search", *flags, "--set=epochs=2000", "--dry-run", f"--gpu={cards}")[0]

    def hours(text):
        return float(re.search(r"about ([\d.]+) GPU-hours", text)[1])

    one, eight = plan("h100"), plan("8xH100")
    assert "on 1 GPU(s); worked out from the data sheet of the H100, and not timed" in one
    assert ("16 of 216 points" in one, "24 of 216 points" in eight) == (True, True)
    assert hours(one) < hours(eight) < 1.5 * 4 * hours(one)  # four runs share the one
    assert "Known: T4" in cli("search", "--task=demo", "--dry-run", "--gpu=B9", status=2)[1]
    assert "needs --dry-run" in cli("search", "--task=demo", "--gpu=T4", status=2)[1]


@pytest.mark.parametrize(
    ("trained", "step", "length", "milliseconds", "busy"),
    [
        (12, Step(128), 14, 34, 10.8),
        (12, Step(128, 2, 2), 14, 67, 26.8),
        (4, Step(32, 2, 2), 14, 34, 4.1),
        (1, Step(32), 14, 7, 0.5),
        (4, Step(32, 2, 2), 270, 39, 37.3),
    ],
)
def test_the_data_sheet_comes_near_the_steps_of_a_real_h100(
    trained, step, length, milliseconds, busy
):
    option = Option(Entry(model="base", width=768, depths=(12,)), 12, trained)
    rows = {"train": 1000 * step.rows, "validation": 0}
    seconds, share = epoch_seconds(Speed.of(CARDS["H100"]), option, step, rows, length)
    assert seconds == pytest.approx(milliseconds, rel=0.25)
    assert share == pytest.approx(busy / milliseconds, abs=0.15)
