"""Which members an ensemble takes, on simulated outputs whose worth is known."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from infotune.config import Target
from infotune.data.dataset import SPLITS, Dataset, Split
from infotune.models.selection import HeldOut, Selector
from infotune.search.driver.ensembling import Ensembler, Group

KINDS = {"classification": "macro_f1", "multilabel": "macro_f1", "regression": "pearson"}
each_kind = pytest.mark.parametrize("kind", KINDS)


def held_out(kind, seed=0, rows=600, **noises):
    """Each candidate sees the truth through noise of its own, of the given size."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(rows, 3))
    labels = {"classification": truth.argmax(1), "multilabel": truth > 0.5}.get(kind, truth)
    outputs = {n: truth + size * rng.normal(size=truth.shape) for n, size in noises.items()}
    target = Target(kind=kind, names=("a", "b", "c"), metrics=(KINDS[kind],))
    return HeldOut(
        target, {n: each.astype(np.float32) for n, each in outputs.items()}, labels, labels
    )


def selected(held):
    first, *others = held.outputs
    return Selector(held).select(first, others)


@each_kind
def test_a_member_with_errors_of_its_own_enters_and_the_better_weighs_more(kind):
    weights = selected(held_out(kind, seeds=0.7, linear=1.0)).weights
    assert list(weights) == ["seeds", "linear"]
    assert 0.5 < weights["seeds"] == pytest.approx(1 - weights["linear"])


@each_kind
def test_a_useless_member_seldom_enters(kind):
    found = [selected(held_out(kind, seed, 200, seeds=0.7, noise=1e3)) for seed in range(30)]
    assert sum("noise" in each.weights for each in found) <= 3


@each_kind
def test_a_baseline_takes_over_from_seeds_that_learnt_nothing(kind):
    assert selected(held_out(kind, seeds=1e3, linear=0.7)).weights == {"linear": 1}


@each_kind
def test_a_copy_of_the_seeds_adds_nothing(kind):
    held = held_out(kind, seeds=0.7)
    held.outputs["copy"] = held.outputs["seeds"]
    assert list(selected(held).weights) == ["seeds"]


@pytest.mark.parametrize("kind", ["classification", "multilabel"])
def test_the_scale_of_a_members_outputs_does_not_matter(kind):
    held = held_out(kind, seeds=0.7, linear=1.0)
    before = selected(held)
    held.outputs["linear"] /= 4
    after = selected(held)
    assert after.weights == pytest.approx(before.weights, abs=0.02)
    assert after.coefficients["linear"] == pytest.approx(4 * before.coefficients["linear"], rel=0.1)


def test_the_weights_for_numbers_are_those_of_least_squares():
    held = held_out("regression", rows=3000, seeds=0.5, linear=0.8)
    columns = np.column_stack([each.ravel() for each in held.outputs.values()])
    stock = LinearRegression(fit_intercept=False, positive=True).fit(columns, held.labels.ravel())
    assert [*selected(held).coefficients.values()] == pytest.approx(stock.coef_, abs=0.01)


def test_repeats_of_a_row_are_one_piece_of_evidence():
    def entries(grouped):
        for seed in range(20):
            held, rows = held_out("classification", seed, 30, a=0.7, b=3), np.arange(600) % 30
            outputs = {name: each[rows] for name, each in held.outputs.items()}
            groups = rows if grouped else None
            repeated = HeldOut(held.target, outputs, held.labels[rows], held.labels, groups)
            yield "b" in selected(repeated).weights

    assert sum(entries(grouped=True)) <= 4 < sum(entries(grouped=False))


@pytest.mark.parametrize(("noise", "enters"), [(0.6, True), (1.2, False)])
def test_a_slow_member_enters_only_if_the_others_do_not_clearly_beat_it(noise, enters):
    held = held_out("classification", seeds=0.7, frozen=noise)
    split = Split([""] * 600, None, held.labels, np.arange(600))
    dataset = Dataset("task", held.target, dict.fromkeys(SPLITS, split))

    def members(is_slow):
        groups = {n: Group({}, {"validation": each}) for n, each in held.outputs.items()}
        groups["frozen"] = groups["frozen"]._replace(is_slow=is_slow)
        return Ensembler.of(dataset, None, groups).selections()[0].weights

    assert "frozen" in members(is_slow=False)
    assert ("frozen" in members(is_slow=True)) == enters
