"""The estimates of `--dry-run`. How near its times come is for benchmarks/overhead.py."""

from itertools import groupby
from types import SimpleNamespace

import pytest
import torch
from support import study_with, trainer_for

from infotune.cluster.resources import Machine
from infotune.reports.data.fairness import budget_notes
from infotune.reports.data.groups import comparison_groups
from infotune.search.algorithms.decision import Decision
from infotune.search.engine.dispatcher import carry_out
from infotune.search.engine.eta import seconds_after_search
from infotune.search.plan.cost import estimate_cost, study_seconds
from infotune.search.plan.memory import likely_activation_bytes
from infotune.search.plan.prepare import prepare
from infotune.search.request import Request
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
    assert estimate == pytest.approx(clock.now - before)


def test_memory_follows_the_batch_and_the_views(tiny):
    def kept(objective, size):
        return timing.time_epoch(trainer_for(tiny(), objective, batch_size=size)).activation_bytes

    assert kept("ce", 192) == pytest.approx(2 * kept("ce", 96), rel=0.15)
    assert kept("cifm", 96) == pytest.approx(2 * kept("ce", 96), rel=0.15)


def test_a_study_takes_its_epochs_shared_among_the_workers(tmp_path):
    plan = study_with(tmp_path / "study", {"demo": {"ce": [1] * 5}}).plan

    def seconds(workers, past_a_rung, **changes):
        resources = plan.resources.model_copy(update={"concurrency": workers})
        arms = [plan.arms[0].model_copy(update=changes)]
        changed = plan.model_copy(update={"resources": resources, "arms": arms})
        return study_seconds(changed, [1], past_a_rung) - study_seconds(changed, [0], past_a_rung)

    assert seconds(2, 1) == 5 * 20 / 2
    assert seconds(64, 1) == 20
    assert seconds(2, 1, trials=3) == seconds(2, 1, trials=4) == 2 * 20 + 5 * 20 / 2
    assert seconds(1, 1, trials=10, rungs=[5, 10]) == 15 * 20
    assert seconds(1, 0.5, trials=10, rungs=[5, 10]) == 7 * 20 + 8 * (5 + 5 / 2 + 10 / 4)


def test_a_clusters_gpu_is_not_timed_on_a_cpu(tiny, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    request = Request(["demo"], ["ce"], model=tiny().name)
    prepared = prepare(request, [Machine(cpus=4, gpus=1)])
    assert estimate_cost(prepared) is None


def test_each_arm_is_named_before_it_is_timed(tiny, monkeypatch, messages):
    def time_epoch(trainer):
        messages.append("timed")
        return timing.EpochCost(seconds=1, activation_bytes=1)

    monkeypatch.setattr("infotune.search.plan.cost.time_epoch", time_epoch)
    request = Request(["demo"], ["ce", "spc"], model=tiny().name)
    prepared = prepare(request, [Machine(cpus=4, gpus=0)])
    messages.clear()
    estimate_cost(prepared)
    assert [event for event, _ in groupby(messages)] == [
        "note: timing a few steps of demo/ce (1 of 2)",
        "timed",
        "note: timing a few steps of demo/spc (2 of 2)",
        "timed",
    ]


def test_the_activations_that_planning_assumes_are_near_the_measured_ones(tiny):
    trainer = trainer_for(tiny(), "cifm", batch_size=128)
    measured = timing.time_epoch(trainer).activation_bytes
    assumed = likely_activation_bytes(
        tiny().model, 128 * trainer.data.train.tokens.lengths.mean(), 0
    )
    assert measured < assumed < 2.5 * measured


def trials_at_one_minute_an_epoch(folder, **settings):
    study = study_with(folder, {"demo": {"ce": [1] * 5}})
    [arm], first = study.plan.arms, study.runs["demo/ce/seed-0"]
    arm = arm.model_copy(update={"trials": 2, "fixed": arm.fixed | {"epochs": 4} | settings})
    study.update(plan=study.plan.model_copy(update={"arms": [arm]}))
    epochs = [first.epochs[0].model_copy(update={"seconds": 60})]
    for number in (1, 2):
        changes = {"stage": "trial", "number": number, "status": "running", "epochs": epochs}
        study.save(first.model_copy(update=changes))
    return study


@pytest.mark.parametrize(("patience", "epochs"), [(4, 5 * 4 / 2 + 0.5), (2, 3 * 4)])
def test_seeds_that_cannot_stop_early_share_the_workers_evenly(tmp_path, patience, epochs):
    study = trials_at_one_minute_an_epoch(tmp_path / "study", patience=patience)
    training = seconds_after_search(study, 2, margin=1) - seconds_after_search(study, 2, margin=0)
    assert training == 60 * (1 + epochs)


def test_the_report_names_trials_that_the_limit_stopped(tmp_path):
    study = trials_at_one_minute_an_epoch(tmp_path / "study")
    carry_out(Decision.STOP_FOR_TIME, study.runs["demo/ce/trial-1"])
    carry_out(Decision.PRUNE, study.runs["demo/ce/trial-2"])
    [group] = comparison_groups([study])
    assert budget_notes(group) == ["The time limit stopped trials before their last epoch: ce 1."]
