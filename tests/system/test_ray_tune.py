"""`infotune.trainable` and `infotune.search_space`, under Ray Tune's own classes."""

import runpy
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from ray import tune
from support import ROOT, keyword_rows, trainer_for

import infotune
from infotune.cluster.local import local_ray
from infotune.cluster.resources import Machine
from infotune.tracking.client import import_mlflow
from infotune.trainables.encoders import PackedEncoder

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tune")]

# It is `ce`, but its process dies once, in the second batch of the third epoch.
DIES = """
import os, pathlib, infotune

class Dies(infotune.Objective):
    def terms(self, encoder, batch):
        if len(batch.tokens) == 104:
            steps = pathlib.Path({steps!r})
            with steps.open("a") as file:
                print(os.getpid(), file=file)
            if len(steps.read_text().split()) == 6:
                os.kill(os.getpid(), 9)
        return super().terms(encoder, batch)
"""


@pytest.fixture(scope="module")
def ray_running():
    with local_ray(Machine(cpus=1, gpus=0)):
        yield


@pytest.fixture
def trainable(one_layer, ray_running):
    def make(objective="ce", settings=None, **keywords):
        keywords = keywords or {"task": "demo"}
        settings = {"learning_rate": 0.01, "batch_size": 104, "epochs": 4} | (settings or {})
        return infotune.trainable(
            objective=objective, model=one_layer.name, preset="cpu", settings=settings, **keywords
        )

    return make


@pytest.fixture(autouse=True)
def results_folder(monkeypatch, tmp_path):
    """Outside a Tuner, a trainable makes a folder in the user's home."""
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path))


def expected_epochs(one_layer, objective, **settings):
    trainer = trainer_for(one_layer, objective, seed=10_000, batch_size=104, epochs=4, **settings)
    return [trainer.run_epoch() for _ in range(4)]


def test_a_reused_trainable_reports_the_trainers_numbers_and_then_done(trainable, one_layer):
    trial = trainable("cifm")(config={"beta": 10, "max_tokens": 8})
    trial.train()
    assert trial.reset({"beta": np.float32(0.5)})
    results, epochs = (
        [trial.train() for _ in range(4)],
        expected_epochs(one_layer, "cifm", beta=0.5),
    )

    assert isinstance(trial._trainer.encoder, PackedEncoder)
    assert "test" not in trial._inputs.dataset.splits
    assert [result["done"] for result in results] == [False, False, False, True]
    scores = [epoch.score for epoch in epochs]
    assert [result["score"] for result in results] == scores
    assert [result["best_score"] for result in results] == list(np.maximum.accumulate(scores))
    assert [r["loss_infonce"] for r in results] == [epoch.losses["infonce"] for epoch in epochs]
    assert {type(results[0][name]) for name in ("score", "best_score", "loss_total")} == {float}


def test_the_checkpoint_of_the_last_epoch_trains_no_further(trainable, tmp_path):
    kind = trainable(settings={"epochs": 1})
    first, second = kind(), kind()
    result = first.train()
    second.restore(first.save(str(tmp_path / "checkpoint")))
    again = second.train()
    assert (again["done"], again["loss_task"]) == (True, result["loss_task"])


def test_a_diverged_trial_ends_with_the_worst_score_and_a_wrong_setting_is_named(trainable):
    kind = trainable()
    result = kind(config={"learning_rate": 1e30}).train()
    assert (result["best_score"], result["diverged"], result["done"]) == (-100, 1, True)
    with pytest.raises(infotune.UsageError, match="Did you mean 'dropout'"):
        kind(config={"drop_out": 0.1}).train()
    with pytest.raises(infotune.UsageError, match="Set max_tokens=130"):
        kind(config={"max_tokens": 999}).train()


def test_it_learns_numbers_from_the_users_file(trainable, tmp_path):
    rows = pd.DataFrame(keyword_rows(), columns=["words", "price", "part"])
    rows.assign(price=1000.5 + 100 * rows.price).to_csv(tmp_path / "rows.csv", index=False)
    columns = {"text": "words", "label": "price", "split_column": "part"}
    kind = trainable("spc", {"batch_size": 32, "epochs": 6}, data=tmp_path / "rows.csv", **columns)
    space = infotune.search_space("spc", kind="regression")
    trial = kind(config={name: domain.categories[0] for name, domain in space.items()})
    assert [trial.train()["best_score"] for _ in range(6)][-1] > 90


def test_a_killed_trial_goes_on_from_tunes_checkpoint(trainable, one_layer, tmp_path):
    (tmp_path / "dies.py").write_text(DIES.format(steps=str(tmp_path / "steps")))
    run_config = tune.RunConfig(
        storage_path=str(tmp_path),
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1, num_to_keep=1),
        failure_config=tune.FailureConfig(max_failures=1),
        verbose=0,
    )
    [result] = tune.Tuner(trainable(f"{tmp_path}/dies.py:Dies"), run_config=run_config).fit()

    first, second = pd.Series((tmp_path / "steps").read_text().split()).value_counts(sort=False)
    assert (first, second) == (6, 4)  # the second process trained epochs 3 and 4 alone
    history = result.metrics_dataframe
    assert list(history.iterations_since_restore) == [1, 2, 1, 2]
    expected = [epoch.losses["task"] for epoch in expected_epochs(one_layer, "ce")]
    assert list(history.loss_task) == pytest.approx(expected, abs=1e-9)


def test_in_the_example_asha_stops_a_trial_early_and_mlflow_has_each(
    ray_running, pretrained, tmp_path
):
    pretrained("google/bert_uncased_L-2_H-128_A-2")
    import_mlflow()
    import mlflow

    with chdir(tmp_path):
        example = runpy.run_path(ROOT / "examples/ray_tune.py")

    table = example["results"].get_dataframe()
    assert (len(table), example["results"].num_errors, table.pid.nunique()) == (8, 0, 1)
    assert (table.training_iteration.min(), table.training_iteration.max()) == (2, 6)
    assert example["best"].metrics["best_score"] == table.best_score.max() > 60
    logged = mlflow.search_runs(experiment_names=["tune"])
    assert sorted(logged["metrics.best_score"]) == pytest.approx(sorted(table.best_score))
    assert sorted(logged["params.beta"].astype(float)) == sorted(table["config/beta"])


def test_the_space_is_the_papers_grid_or_a_files_ranges(tmp_path):
    def choices(*arguments, **keywords):
        space = infotune.search_space(*arguments, **keywords)
        return {name: domain.categories for name, domain in space.items()}

    assert choices("cifm") == {
        "beta": [0.01, 0.1, 1, 10],
        "tau": [0.1, 0.5, 1],
        "rate": [0.1, 1],
        "radius": [0.1, 1, 5],
        "weight_decay": [0, 0.001, 0.01],
    }
    assert choices("ce", space="wide", preset="cpu")["learning_rate"][2] == 0.001
    file = tmp_path / "space.yaml"
    file.write_text(
        "ifm: {beta: {low: 1e-4, high: 1, log: true}, epochs: {low: 2, high: 4}, tau: 1}"
    )
    space, rng = infotune.search_space("ifm", space=file), np.random.default_rng(0)
    assert set(space["epochs"].sample(size=99, random_state=rng)) == {2, 3, 4}
    assert 0.003 < np.median(space["beta"].sample(size=999, random_state=rng)) < 0.03
    assert space["tau"] == 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"objective": "ce,spc"}, "one task and one objective"),
        ({"task": "all"}, "one task and one objective"),
        ({"settings": {"beta": [1, 2]}}, "Put them in param_space"),
        ({"settings": {"tau": 1}}, "unknown setting 'tau'"),
        ({"seed": -1}, "seed=-1 is not allowed"),
        ({"gpus_per_trial": 2}, "a trial uses one GPU"),
    ],
)
def test_mistakes(one_layer, keywords, message):
    usual = {"task": "demo", "objective": "spc", "model": one_layer.name}
    with pytest.raises(infotune.UsageError, match=message):
        infotune.trainable(**usual | keywords)
