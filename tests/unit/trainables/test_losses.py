import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.spatial.distance import cdist
from torch.distributions import Normal, kl_divergence

from infotune.trainables.objectives import losses

SHAPES = {"seed": st.integers(0, 999), "rows": st.integers(1, 9), "columns": st.integers(2, 6)}


def draws(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


@given(**SHAPES, tau=st.floats(0.05, 2))
def test_info_nce(seed, rows, columns, tau):
    first, second = draws(seed, 2, rows, columns)
    logits = (1 - cdist(first, second, "cosine")) / tau
    expected = -np.diag(special.log_softmax(logits, axis=1)).mean()
    actual = losses.info_nce(torch.tensor(first), torch.tensor(second), tau)
    assert actual.item() == pytest.approx(expected, abs=1e-9)


@given(**SHAPES)
def test_gaussian_kl(seed, rows, columns):
    mean, log_variance = torch.tensor(draws(seed, 2, rows, columns))
    expected = kl_divergence(Normal(mean, log_variance.exp().sqrt()), Normal(0, 1))
    torch.testing.assert_close(losses.gaussian_kl(mean, log_variance), expected)


@given(**SHAPES)
def test_batch_entropy(seed, rows, columns):
    logits = 3 * draws(seed, rows, columns)
    expected = stats.entropy(special.softmax(logits, axis=1).mean(axis=0))
    assert losses.batch_entropy(torch.tensor(logits)).item() == pytest.approx(expected)


def test_batch_entropy_is_finite_when_a_class_is_never_predicted():
    logits = torch.tensor([[500.0, 0.0, -500.0], [0.0, 500.0, -500.0]], requires_grad=True)
    entropy = losses.batch_entropy(logits)
    entropy.backward()
    assert entropy.item() == pytest.approx(np.log(2))
    assert logits.grad.isfinite().all()


def test_class_means_leave_out_absent_classes():
    values, labels = torch.tensor([1.0, 3.0, 10.0]), torch.tensor([0, 0, 2])
    assert losses.sum_of_class_means(values, labels, classes=4).item() == 12


def test_ascent_step_has_the_radius_and_the_direction():
    assert losses.ascent_step(torch.tensor([3.0, -4.0]), 10).tolist() == [6, -8]


@pytest.mark.parametrize("gradient", [[0.0, 0.0], [1.0, float("nan")], [1.0, float("inf")]])
def test_no_step_along_a_zero_or_non_finite_gradient(gradient):
    assert losses.ascent_step(torch.tensor(gradient), 1).tolist() == [0, 0]
