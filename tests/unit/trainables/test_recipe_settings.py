"""The settings beyond the papers' protocol, each against an independent source."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score
from sklearn.utils.class_weight import compute_class_weight
from support import keyword_data, trainer_for, weights_of

from infotune.config import Settings, Target
from infotune.scoring.kinds.classification import class_shares
from infotune.scoring.prior import choose_strength, offsets_for
from infotune.trainables.data import Examples
from infotune.trainables.objectives import OBJECTIVES
from infotune.trainables.training.head_start import start_head
from infotune.trainables.training.linear import fit_linear, regularisation_path
from infotune.trainables.training.optimization import learning_rate_at, make_optimizer, update

THREE = Target(kind="classification", names=("a", "b", "c"), metrics=("macro_f1",))
PRACTICAL = {
    "optimizer": "adamw",
    "schedule": "linear",
    "pooling": "mean",
    "head_start": "linear",
    "prior_correction": True,
}


def skewed_data(backbone, kind):
    """The keyword task, with few training rows of three of its classes."""
    data = keyword_data(backbone, kind)
    labels = data.train.labels
    rows = np.flatnonzero((labels == 0) | (np.arange(len(labels)) < 16))
    return replace(data, train=Examples(data.train.tokens.take(rows), labels[rows]))


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_a_schedule_is_transformers_own_one_step_ahead(schedule):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.5)
    theirs = transformers.get_scheduler(schedule, optimizer, 10, 101)
    settings = Settings(learning_rate=0.5, schedule=schedule)
    for step in range(1, 101):
        optimizer.step()
        theirs.step()
        assert learning_rate_at(step, 100, settings) == pytest.approx(theirs.get_last_lr()[0])


@pytest.mark.parametrize("scale", [0.01, 100], ids=["as it is", "clipped"])
@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_adam_takes_pytorchs_clipped_steps_with_a_rate_for_the_head(scale, name):
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in ((3, 4), (5,))]
    theirs = copy.deepcopy(ours)
    settings = Settings(optimizer=name, weight_decay=0.5, head_rate=10)
    optimizer = make_optimizer(settings, ours[:1], ours[1:], None, few_kernels=False)
    groups = [{"params": theirs[:1], "lr": 0.01}, {"params": theirs[1:], "lr": 0.1}]
    stock = torch.optim.AdamW(groups, weight_decay=0.5 * (name == "adamw"))
    for step in range(1, 5):
        for mine, other in zip(ours, theirs, strict=True):
            other.grad = scale * step * torch.randn_like(mine)
            mine.grad = other.grad.clone()
        update(optimizer, ours, 0.01)
        torch.nn.utils.clip_grad_norm_(theirs, 1)
        for other in theirs if name == "adam" else []:  # after clipping, as the papers' Adamax does
            other.grad += 0.5 * other.detach()
        stock.step()
    torch.testing.assert_close(ours, theirs)


def test_balanced_classes_are_scikit_learns(tiny):
    trainer = trainer_for(tiny(), "ce", data=skewed_data, class_weight="balanced")
    labels = trainer.data.train.labels
    weights = compute_class_weight("balanced", classes=np.arange(4), y=labels)[labels]
    logits = torch.randn(len(labels), 4, generator=torch.Generator().manual_seed(0))
    losses = -logits.log_softmax(dim=1).numpy()[np.arange(len(labels)), labels]
    loss = trainer.objective.task_loss(logits, torch.tensor(labels))
    assert loss.item() == pytest.approx(np.average(losses, weights=weights), rel=1e-5)


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_backbone_dropout_decides_whether_two_views_differ(tiny, family):
    def views(**settings):
        trainer = trainer_for(tiny(family), "cifm", **settings)
        return trainer.encoder(next(trainer.batches(0)).tokens, views=2).chunk(2)

    torch.testing.assert_close(*views(backbone_dropout=0))
    gaps = [torch.dist(*views(backbone_dropout=rate)) for rate in (0.01, "pretrained", 0.5)]
    assert 0 < gaps[0] < gaps[1] < gaps[2]


def test_the_linear_models_are_scikit_learns():
    rng = np.random.default_rng(0)
    features = 3 + 2 * rng.normal(size=(300, 8))
    numbers = features[:, :3] + rng.normal(size=(300, 3))
    centered = features - features.mean(axis=0)
    scaled = centered / np.sqrt((centered**2).sum(axis=1).mean())
    rows = torch.tensor(features, dtype=torch.float32)

    labels = numbers.argmax(axis=1)
    [(_, ours)] = regularisation_path(rows, torch.tensor(labels), THREE, (3.0,))
    theirs = LogisticRegression(C=3, tol=1e-8).fit(scaled, labels).predict_proba(scaled)
    np.testing.assert_allclose(ours(rows).softmax(dim=1), theirs, atol=2e-3)

    target = THREE.model_copy(update={"kind": "regression"})
    [(_, ours)] = regularisation_path(rows, torch.tensor(numbers).float(), target, (3.0,))
    theirs = Ridge(alpha=1 / 3).fit(scaled, numbers).predict(scaled)
    np.testing.assert_allclose(ours(rows), theirs, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 2, 6])
def test_a_few_equal_rows_of_one_class_give_a_finite_model(rows):
    model = fit_linear(torch.ones(rows, 4), torch.zeros(rows, dtype=torch.long), THREE)
    assert model(torch.ones(1, 4)).isfinite().all()
    assert model(torch.ones(1, 4)).argmax() == 0


@pytest.mark.parametrize("kind", ["classification", "regression"])
@pytest.mark.parametrize("objective", ["ce", "spc", "vib"])
def test_a_started_head_solves_a_separable_task_before_any_step(tiny, objective, kind):
    def score(trainer):
        outputs, labels = (
            trainer.outputs(trainer.data.validation.tokens),
            trainer.data.validation.labels,
        )
        right = outputs.argmax(axis=1) == labels if labels.ndim == 1 else outputs * labels > 0
        return right.mean()

    trainer = trainer_for(tiny(), objective, kind, data=keyword_data, pooling="mean")
    assert score(trainer) < 0.7
    start_head(trainer.objective.eval(), trainer.encoder.eval(), trainer.data.train, tiny().model)
    assert score(trainer) > 0.9


def test_spcs_head_starts_smaller_under_a_stronger_kl_term(tiny):
    def size(beta):
        trainer = trainer_for(tiny(), "spc", data=keyword_data, pooling="mean", beta=beta)
        start_head(
            trainer.objective.eval(), trainer.encoder.eval(), trainer.data.train, tiny().model
        )
        return trainer.objective.head.mean.weight.norm()

    assert size(0.001) > 2 * size(0.1) > 4 * size(10)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_learns_under_the_practical_settings(one_layer, objective):
    trainer = trainer_for(
        one_layer, objective, data=keyword_data, **PRACTICAL, epochs=3, learning_rate=0.002
    )
    trainer.run_epoch()
    trainer.run_epoch()
    assert trainer.run_epoch().score > 90


def test_a_restored_run_ends_as_an_undisturbed_one_whatever_was_cached(tiny):
    def trainer(backbone):
        return trainer_for(backbone, "spc", data=lambda _, kind: data, epochs=3, **PRACTICAL)

    data = skewed_data(tiny(), "classification")
    trainer(tiny()).run_epoch()  # fills the cache of the head start
    whole = trainer(tiny())
    cut = trainer(replace(tiny(), model=copy.deepcopy(tiny().model)))
    for each in (whole, cut):
        each.run_epoch()
    restored = trainer(tiny())
    restored.restore(cut.state(), cut.epochs)
    restored.rule = cut.rule
    torch.testing.assert_close(weights_of(restored), weights_of(whole), rtol=0, atol=0)
    for each in (whole, restored, whole, restored):
        each.run_epoch()
    torch.testing.assert_close(weights_of(restored), weights_of(whole), rtol=0, atol=0)


def calibrated_logits(shares, rows, seed):
    """Rows from three unit Gaussians, with the logits of their true posterior."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, rows, p=shares)
    return np.eye(3)[labels] + rng.normal(size=(rows, 3)) + np.log(shares), labels


@pytest.mark.parametrize(
    ("metric", "low", "high"),
    [("accuracy", 0, 0), ("macro_f1", 0.3, 0.8), ("macro_recall", 0.8, 1)],
)
def test_the_correction_follows_the_metric_as_theory_says(metric, low, high):
    shares = np.array([0.85, 0.1, 0.05])
    target = THREE.model_copy(update={"metrics": (metric,)})
    assert low <= choose_strength(target, shares, *calibrated_logits(shares, 5000, 0)) <= high


@pytest.mark.parametrize("seed", range(10))
def test_the_correction_never_lowers_the_validation_score(seed):
    shares = np.random.default_rng(seed).dirichlet([3, 2, 1])
    logits, labels = calibrated_logits(shares, 40, seed)
    offsets = offsets_for(shares, choose_strength(THREE, shares, logits, labels))
    plain, corrected = (
        f1_score(labels, each.argmax(axis=1), labels=range(3), average="macro", zero_division=0)
        for each in (logits, logits + offsets)
    )
    assert corrected >= plain


def test_a_class_with_no_training_row_gets_a_finite_offset():
    assert np.isfinite(offsets_for(class_shares(np.array([0, 0, 1]), 3), 1)).all()


def test_the_correction_changes_the_decisions_and_not_the_training(tiny):
    plain, corrected = (
        trainer_for(tiny(), "ce", data=skewed_data, pooling="mean", prior_correction=on)
        for on in (False, True)
    )
    for _ in range(3):
        ours, theirs = corrected.run_epoch(), plain.run_epoch()
        assert ours.losses == theirs.losses
        assert ours.uncorrected_score == theirs.score <= ours.score
    assert max(epoch.score - epoch.uncorrected_score for epoch in corrected.epochs) > 5
    validation = corrected.data.validation
    guesses = corrected.rule.apply(corrected.outputs(validation.tokens)).argmax(axis=1)
    assert ours.score == pytest.approx(100 * f1_score(validation.labels, guesses, average="macro"))


def test_an_epoch_can_be_the_best_while_its_plain_decisions_miss_the_rare_class(tiny, monkeypatch):
    trainer = trainer_for(tiny(), "ce", data=skewed_data, prior_correction=True)
    labels, classes = trainer.data.validation.labels, len(trainer.data.target.names)
    shares = class_shares(trainer.data.train.labels, classes)
    blind = np.tile(np.log(shares), (len(labels), 1)).astype(np.float32)
    outputs = iter([blind, blind + 0.5 * (np.eye(classes)[labels] * (shares < shares.max()))])
    monkeypatch.setattr(trainer, "outputs", lambda tokens: next(outputs))
    first, second = trainer.run_epoch(), trainer.run_epoch()
    assert first.uncorrected_score == second.uncorrected_score
    assert second.best_epoch == 2
