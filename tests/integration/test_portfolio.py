"""The default search: its weight decay, its first points and its early rungs."""

import numpy as np
import pytest
import torch
from support import ROOT, keyword_data, prepared_for, read_csv, trainer_for, weights_of

from infotune.search.algorithms.arm_search import ArmSearch
from infotune.spaces.portfolio import FILE, moved
from infotune.study.folder import Study
from infotune.study.runs import Run
from infotune.trainables.training import trainer


@pytest.fixture
def arm_of(tiny):
    def plan(**keywords):
        return prepared_for(model=tiny().name, baselines="none", **keywords).plan.arms[0]

    return plan


def asked_points(arm):
    search, points = ArmSearch(arm, 0, []), []
    while trial := search.next_trial():
        points.append(arm.searched(trial.settings))
        trial.fail("it is not trained here")
        search.observe(trial)
    return points


@pytest.mark.parametrize("objective", ["ce", "cifm", "spc", "ifm", "pc"])
def test_a_search_begins_with_the_defaults_and_the_portfolio_and_goes_on(arm_of, objective):
    arm = arm_of(objective=objective)
    assert (arm.fixed["optimizer"], arm.grid["weight_decay"]) == ("adam", [0, 0.001, 0.01])
    points = asked_points(arm)
    assert points[: len(arm.starts)] == arm.starts
    assert 5 <= len(arm.starts) < len(points) == len({str(point) for point in points})


def test_the_sampler_chooses_what_the_portfolio_leaves_open(arm_of):
    arm = arm_of(objective="vib", settings={"learning_rate": [1e-4, 3e-4]})
    assert {name for point in arm.portfolio for name in point} == {"weight_decay"}
    arm = arm_of(objective="vib")
    points = asked_points(arm)[1 : len(arm.starts)]
    assert all(a.items() < b.items() for a, b in zip(arm.portfolio, points, strict=True))
    assert len({point["beta"] for point in points}) > 1


@pytest.mark.parametrize("keywords", [{"sampler": "random"}, {"preset": "cpu"}])
def test_other_searches_have_no_portfolio(arm_of, keywords):
    assert arm_of(objective="cifm", **keywords).portfolio == []


def test_a_move_stops_at_the_last_value():
    grid, defaults = {"a": [1, 2, 3], "b": [1, 2, 3]}, {"a": 2, "b": 2}
    assert moved(grid, defaults, {"a": 5, "b": -5, "c": 1}) == {"a": 3, "b": 1}


def test_the_portfolio_is_what_the_recorded_trials_teach(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from portfolio import as_yaml, records_of

    records = {objective: records_of(objective) for objective in ("ce", "spc", "cifm")}
    assert min(map(len, records.values())) >= 8
    assert as_yaml(records) == FILE.read_text("utf-8")


def test_a_decay_that_only_adamw_bears_gets_it(arm_of, messages, tmp_path):
    (space := tmp_path / "space.yaml").write_text("all: {weight_decay: [0, 0.3]}")
    for keywords in ({"settings": {"weight_decay": 0.3}}, {"space": str(space)}):
        assert arm_of(**keywords).fixed["optimizer"] == "adamw"
        assert any("every objective gets optimizer=adamw" in line for line in messages)
        messages.clear()
    assert arm_of(settings={"optimizer": "adamw"}).grid["weight_decay"] == [0.01, 0.3, 1, 3]
    assert arm_of(settings={"weight_decay": 0.3, "optimizer": "adam"}).fixed["optimizer"] == "adam"
    assert any("may wreck a run" in line for line in messages)


def test_scoring_within_an_epoch_changes_no_weight_whatever_runs_in_between(tiny, monkeypatch):
    monkeypatch.setattr(trainer, "EARLY_ROWS", 20)
    plain = trainer_for(tiny(), "cifm", data=keyword_data, rate=0.5)
    whole = plain.run_epoch()
    stopping, scored = trainer_for(tiny(), "cifm", data=keyword_data, rate=0.5), []
    outputs = stopping.outputs
    stopping.outputs = lambda tokens: scored.append(len(tokens)) or outputs(tokens)
    for share, steps in ((0.25, 2), (0.6, 5)):
        assert stopping.run_until(share).steps == steps
        torch.manual_seed(steps)
    assert stopping.run_epoch().losses == whole.losses
    assert scored == [20, 20, 64]
    torch.testing.assert_close(weights_of(stopping), weights_of(plain), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("ray", [False, True])
def test_a_hopeless_trial_stops_within_its_first_epoch(cli, tiny, store, tmp_path, ray):
    rng = np.random.default_rng(0)
    words = rng.choice(["card", "parcel", "my", "the", "to", "is"], (1500, 12))
    rows = [f"{' '.join(row)},{'card' in row[:1]}" for row in words]
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *rows]))
    flags = ["--data=rows.csv", "--objective=ce", "--folds=1", "--seeds=2", "--baselines=none"]
    flags += ["--model", tiny(layers=1).name, "--concurrency=1", "--sampler=grid", "--out=study"]
    settings = ["learning_rate=1e-9,0.003,0.005,0.01", "weight_decay=0,1e-6", "epochs=4"]
    _, shown = cli("search", *flags, "--set", *settings, "batch_size=8", ray=ray)
    trials = [run for run in Study.open(tmp_path / "study").runs.values() if run.stage == "trial"]
    stopped = [run for run in trials if run.stopped_at]
    assert 1e-9 in {run.settings["learning_rate"] for run in stopped}
    assert "pruned, epoch 0.5/4" in shown
    assert Run.model_validate_json(stopped[0].model_dump_json()).seconds > 0
    listed = {row["trial"]: row for row in read_csv(tmp_path / "study/trials.csv")}
    assert float(listed[str(stopped[0].number)]["validation_score"]) == stopped[0].stopped_at.score
