"""The contract that every objective keeps, and what CIFM and SPC add to it."""

import numpy as np
import pytest
import torch
from support import CPU, keyword_data, trainer_for, weights_of, without_dropout

from infotune.spaces.grids import load_grid
from infotune.trainables.objectives import OBJECTIVES

CASES = [
    (name, kind)
    for name, objective in OBJECTIVES.items()
    for kind in ("classification", "regression")
    if kind == "classification" or not objective.needs_classes
]
SEARCHED = [
    pytest.param(objective, kind, name, values, id=f"{objective}-{kind}-{name}")
    for objective, kind in CASES
    for name, values in load_grid("wide", objective, kind, learning_rate=0.01).items()
]


def first_batch(trainer):
    return trainer.data.train.batch(np.arange(16), CPU)


def weights_after_steps(backbone, objective, kind, **settings):
    trainer = trainer_for(backbone, objective, kind, warmup=0, **settings)
    for _ in range(3):
        trainer.step(first_batch(trainer))
    weights = weights_of(trainer)  # the head's shape may follow a setting
    return torch.cat([weights[name].flatten() for name in weights if name.startswith("encoder.")])


@pytest.mark.parametrize(("objective", "kind", "name", "values"), SEARCHED)
def test_each_searched_setting_changes_the_update(tiny, objective, kind, name, values):
    low, again, high = (
        weights_after_steps(tiny(), objective, kind, **{name: value})
        for value in (values[0], values[0], values[-1])
    )
    assert torch.equal(low, again)
    assert (low - high).abs().mean() > 1e-5


@pytest.mark.parametrize("rows", [1, 16])
@pytest.mark.parametrize(("objective", "kind"), CASES)
def test_a_step_gives_finite_terms_and_gradients_and_moves_nothing(tiny, objective, kind, rows):
    trainer = trainer_for(tiny(), objective, kind)
    before, batch = weights_of(trainer), trainer.data.train.batch(np.arange(rows), CPU)
    terms = trainer.objective.backward(trainer.encoder, batch)
    assert {"task", "total", *trainer.objective.weights()} <= terms.keys()
    assert all(term.isfinite() and not term.requires_grad for term in terms.values())
    tensors = [*trainer.objective.parameters(), trainer.encoder.word_embeddings()]
    assert all(tensor.grad.isfinite().all() for tensor in tensors)
    torch.testing.assert_close(weights_of(trainer), before, atol=0, rtol=0)


@pytest.mark.parametrize(("objective", "kind"), CASES)
def test_the_saved_weights_alone_decide_the_predictions(tiny, objective, kind):
    trained, fresh = (trainer_for(tiny(), objective, kind, seed=seed) for seed in (0, 1))
    trained.step(first_batch(trained))
    fresh.weights.load(weights_of(trained))
    tokens = trained.data.validation.tokens
    assert trained.outputs(tokens).shape == (len(tokens), len(trained.data.target.names))
    assert np.array_equal(trained.outputs(tokens), fresh.outputs(tokens))


@pytest.mark.parametrize(
    ("objective", "kind", "recipe"),
    [(*case, "paper") for case in CASES]
    + [(*case, "released") for case in CASES if case[0] in ("cifm", "spc")],
)
def test_every_objective_learns(tiny, objective, kind, recipe):
    # These defaults close the bottleneck of a random encoder, or erase its short word embeddings.
    gentle = {"vib": {"beta": 0.01}, "ce-at": {"radius": 0.1}}.get(objective, {})
    settings = {"recipe": recipe, "epochs": 6, "learning_rate": 0.005, **gentle}
    trainer = trainer_for(tiny(), objective, kind, data=keyword_data, **settings)
    epochs = [trainer.run_epoch() for _ in range(6)]
    assert epochs[-1].score > 90  # chance is 25, or a correlation of 0
    assert epochs[-1].losses["task"] < 0.8 * epochs[0].losses["task"]


@pytest.mark.parametrize("recipe", ["paper", "released"])
@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_cifm_restores_the_tensors_exactly(tiny, family, recipe):
    trainer = trainer_for(tiny(family), "cifm", radius=5, recipe=recipe)
    before = weights_of(trainer)
    terms = trainer.objective.backward(trainer.encoder, first_batch(trainer))
    assert terms["perturbed_total"] != terms["total"]
    torch.testing.assert_close(weights_of(trainer), before, atol=0, rtol=0)
    assert all(tensor.requires_grad for tensor in trainer.encoder.parameters())


def test_cifm_perturbs_its_rate_of_steps(tiny):
    trainer = trainer_for(tiny(), "cifm", rate=0.25)
    batch = trainer.data.train.batch(np.arange(2), CPU)
    steps = [trainer.objective.backward(trainer.encoder, batch) for _ in range(200)]
    assert 35 <= sum("perturbed_total" in terms for terms in steps) <= 65


@pytest.mark.parametrize(("recipe", "kl_divisor"), [("paper", 16), ("released", 32)])
def test_spc_for_regression_is_squared_error_and_kl(tiny, recipe, kl_divisor):
    trainer = trainer_for(tiny(), "spc", "regression", recipe=recipe, dropout=0, beta=3)
    objective, batch = trainer.objective, first_batch(trainer)
    objective.noise = torch.ones_like
    z = without_dropout(trainer.encoder)(batch.tokens)
    mean, variance = objective.head.mean(z), objective.head.log_variance(z).exp()
    error = ((mean + variance.sqrt() - batch.labels) ** 2).sum().item() / 32  # 16 rows, 2 targets
    kl = (mean**2 + variance - 1 - variance.log()).sum().item() / 2 / kl_divisor

    terms = {name: term.item() for name, term in objective.backward(trainer.encoder, batch).items()}

    assert terms == pytest.approx({"task": error, "kl": kl, "total": error + 3 * kl}, rel=1e-5)
