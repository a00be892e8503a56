"""Scores, verdicts and suspect labels that come from rows which have also made choices."""

import numpy as np
import pytest
from scipy import special, stats

from infotune.config import Target
from infotune.models.suspects import find_suspects
from infotune.scoring.answers import Answers, Decider, cross_fitted
from infotune.scoring.significance import OutOfFold, Sample, differences


def test_no_row_is_answered_by_a_choice_that_its_group_has_made():
    groups = np.random.default_rng(0).integers(30, size=100)

    def answer(choosing, own):
        assert not set(groups[choosing]) & set(groups[own])
        assert len(choosing) + len(own) == 100
        return Answers(own, own, None)

    assert cross_fitted(100, groups, answer).predictions.tolist() == [*range(100)]


def test_a_threshold_that_is_tuned_on_noise_gains_nothing_out_of_fold():
    target, rng = (
        Target(kind="classification", names=(*"ab",), metrics=("accuracy",)),
        np.random.default_rng(0),
    )
    in_sample, out_of_fold = [], []
    for _ in range(20):
        outputs, labels = rng.normal(size=(30, 2)), rng.integers(2, size=30)
        decider = Decider(target, labels, tuned_threshold=True)
        own = Answers.of(target, decider.rule(outputs, labels), outputs)
        in_sample.append(np.mean(own.predictions == labels))
        out_of_fold.append(
            np.mean(decider.out_of_fold(outputs, labels, None).predictions == labels)
        )
    assert np.mean(in_sample) > 0.55 > np.mean(out_of_fold)


def of_folds(scores, rows=0.0):
    resampled = np.mean(scores) + rows * np.resize([-1.0, 1.0], (1, 1000))
    folds = OutOfFold(5, [*range(len(scores))], np.mean(scores))
    return Sample(scores, resampled, out_of_fold=folds)


def test_the_verdict_is_the_corrected_resampled_t_test():
    """Its t is the paired test's, over the root of 1 + folds × (a fold's rows over the others')."""
    ours, theirs = [71.0, 80, 66, 75, 90], [68.0, 78, 65, 70, 86]
    [found] = differences([(of_folds(ours), of_folds(theirs))])
    t = stats.ttest_rel(ours, theirs).statistic / np.sqrt(1 + 5 / 4)
    assert found.p_value == pytest.approx(2 * stats.t.sf(t, 4))


def test_folds_that_agree_by_chance_are_no_surer_than_their_rows():
    [found] = differences([(of_folds([72.0] * 5, rows=2), of_folds([70.0] * 5))])
    assert found.interval == pytest.approx((2 - 3.92, 2 + 3.92), abs=0.01)


def test_seeds_on_different_folds_are_not_compared():
    [found] = differences([(of_folds([90.0, 91, 92]), of_folds([70.0, 72]))])
    assert (found.interval, found.verdict) == (None, "inconclusive")


def test_labels_that_fall_to_a_catch_all_class_are_found_too():
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(2000, 4))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    labels = np.where(rng.random(2000) < 0.15, 0, truth)
    found = find_suspects(logits / 1.5 + [1, 0, 0, 0], labels)  # as calibration would leave them
    assert found.noise == pytest.approx(np.mean(labels != truth), abs=0.02)


@pytest.mark.parametrize("share", [0, 0.1, 0.2])
def test_the_share_of_flipped_labels_is_found_among_a_models_own_mistakes(share):
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(3000, 6))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    is_flipped = rng.random(3000) < share
    labels = (truth + is_flipped * rng.integers(1, 6, 3000)) % 6
    found = find_suspects(logits, labels)
    assert found.noise == pytest.approx(share, abs=0.02)
    own = special.softmax(logits, axis=1)[found.places, labels[found.places]]
    np.testing.assert_allclose(found.confidence, 1 - own)
    assert is_flipped[found.places[:100]].mean() >= 4 * share
