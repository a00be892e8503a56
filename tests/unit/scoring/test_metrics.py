"""The metrics, the threshold and the temperature, against values that are known another way."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import f1_score, roc_auc_score
from support import keyword_rows

import infotune
from infotune.config import Target
from infotune.data.stored_predictions import stored_predictions
from infotune.errors import UsageError
from infotune.scoring.calibration import calibration_error, fit_calibration
from infotune.scoring.decision import DecisionRule
from infotune.scoring.metrics import choose_metrics, measure, measure_outputs
from infotune.scoring.prior import choose_threshold, threshold_offsets
from infotune.study.folder import Study


def two_classes(*metrics):
    return Target(kind="classification", names=("no", "yes"), metrics=metrics)


def test_the_metrics_of_a_table_of_four_counts():
    labels, guesses = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [6, 2, 3, 9], axis=1)
    found = measure(two_classes("precision:yes", "recall:yes", "mcc"), labels, guesses)
    correlation = np.corrcoef(labels, guesses)[0, 1]
    assert list(found.values()) == pytest.approx([600 / 9, 600 / 8, 100 * correlation])


def test_the_ranking_metrics_follow_their_definitions():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=50)
    margins = labels + random.normal(size=50)
    logits = np.column_stack([np.zeros(50), margins]) + random.normal(size=(50, 1))
    asked = choose_metrics(["AUC", "average precision"], "classification", ["no", "yes"], "yes")
    pairs = stats.mannwhitneyu(margins[labels == 1], margins[labels == 0]).statistic
    precisions = [labels[margins >= margin].mean() for margin in margins[labels == 1]]
    assert measure_outputs(two_classes(*asked), labels, logits) == pytest.approx(
        {
            "roc_auc": 100 * pairs / labels.sum() / (1 - labels).sum(),
            "average_precision:yes": 100 * np.mean(precisions),
        }
    )


def test_an_error_has_the_labels_units_and_is_not_mixed_with_a_correlation():
    target = Target(kind="regression", names=("price",), metrics=("rmse", "mae"))
    found = measure(target, np.array([[10.0], [20.0]]), np.array([[17.0], [19.0]]))
    assert found == {"rmse": 5, "mae": 4}
    assert target.merit(4) > target.merit(5)
    with pytest.raises(UsageError, match="mixes errors with correlations"):
        choose_metrics(["rmse", "pearson"], "regression", ["price"])


def calibrated_rows(rows, classes, seed=0, bias=0.0):
    random = np.random.default_rng(seed)
    logits = 1.5 * random.normal(size=(rows, classes))
    logits[:, 0] += bias
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("scale", [0.02, 1, 6])
def test_the_calibration_undoes_a_known_scale_and_shift(scale):
    logits, labels = calibrated_rows(20_000, 5, bias=1)
    shift = np.array([-1, 0.5, 0, 0, 0.5])
    temperature, biases = fit_calibration(scale * (logits + shift), labels, labels)
    assert temperature == pytest.approx(scale, rel=0.03)
    assert biases - biases.mean() == pytest.approx(-shift, abs=0.06)


def test_a_rule_that_favours_a_rare_class_leaves_its_probability_true():
    logits, labels = calibrated_rows(20_000, 2, bias=4)
    target = two_classes("macro_f1")
    rule = DecisionRule.fit(target, labels, logits, labels).calibrated(
        target, labels, logits, labels
    )
    scores = rule.apply(logits)
    probabilities = rule.probabilities(target, scores)
    assert scores.argmax(axis=1).mean() > 1.2 * probabilities.argmax(axis=1).mean()
    np.testing.assert_allclose(probabilities, special.softmax(logits, axis=1), atol=0.03)
    assert calibration_error(rule.confidences(target, scores), scores.argmax(1) == labels) < 1.5


def test_several_labels_get_true_probabilities_whatever_their_thresholds():
    random = np.random.default_rng(0)
    logits = random.normal([-3, -1, -2], 1.5, size=(20_000, 3))
    labels = random.random(logits.shape) < special.expit(logits)
    target = Target(kind="multilabel", names=("a", "b", "c"), metrics=("macro_f1",))
    given = (target, labels, 2 * logits + 1, labels)
    rule = DecisionRule.fit(*given).calibrated(*given)
    found = rule.probabilities(target, rule.apply(2 * logits + 1))
    np.testing.assert_allclose(found, special.expit(logits), atol=0.03)


def test_rows_that_are_all_right_give_no_certainty():
    labels = np.arange(18) % 2
    temperature, _ = fit_calibration(np.eye(2)[labels], labels, labels)
    # Laplace's rule of succession.
    assert special.expit(1 / temperature) == pytest.approx(19 / 20, abs=1e-3)


def test_the_calibration_error_weights_each_range_by_its_rows():
    confidence, right = np.array([0.55, 0.95, 0.95, 1.0]), np.array([1, 1, 0, 1]) == 1
    assert calibration_error(confidence, right) == pytest.approx(100 * (0.45 + 0.9) / 4)


def test_the_threshold_for_f1_is_half_the_best_f1():
    """As Lipton et al. (2014) prove for calibrated probabilities."""
    logits, labels = calibrated_rows(20_000, 2, bias=4)
    target = two_classes("f1:yes")
    threshold = choose_threshold(target, logits, labels)
    best = measure_outputs(target, labels, logits + threshold_offsets(threshold))["f1:yes"]
    assert special.expit(threshold) == pytest.approx(best / 200, abs=0.06)
    assert choose_threshold(two_classes("accuracy"), logits, labels) == 0


@pytest.fixture
def rows_file(tmp_path):
    rows = pd.DataFrame(keyword_rows(), columns=["text", "number", "split"])
    rows.assign(price=100.0 + 50.5 * rows.number, rare=rows.number == 0).to_csv(tmp_path / "a.csv")
    return ["--data=a.csv", "--split-column=split", "--preset=smoke", "--seeds=2"]


@pytest.mark.usefixtures("no_page", "store")
def test_a_search_by_an_error_takes_the_lowest(cli, rows_file, one_layer, tmp_path):
    flags = ["--label=price", "--kind=regression", "--metric=rmse", "--objective=ce,spc"]
    flags += [f"--model={one_layer.name}", "--set", "learning_rate=0.00001,0.01", "epochs=3"]
    flags += ["weight_decay=0", "beta=0.01", "--trials=2", "--pruner=none"]
    out, _ = cli("search", *rows_file, *flags, "--out=study")
    assert "(lower is better; 95% interval: " in out
    study = infotune.load_study(tmp_path / "study")
    assert set(study.seeds.learning_rate) == {0.01}
    lowest = study.curves.query("stage == 'seed'").groupby(["objective", "number"]).validation_score
    assert list(study.seeds.validation_score) == list(lowest.min())
    for seed in study.seeds.itertuples():
        rows = study.predictions("a", seed.objective, seed.seed)
        assert seed.test_score == pytest.approx(((rows.label - rows.prediction) ** 2).mean() ** 0.5)
    best = study.results.dropna(subset="model").sort_values("validation_mean").objective.iloc[0]
    assert infotune.load_model(study.path).path.name == best


@pytest.mark.usefixtures("no_page", "store")
def test_the_model_keeps_its_threshold_and_its_temperature(cli, rows_file, one_layer, tmp_path):
    flags = ["--label=rare", "--metric=roc_auc,f1:True", "--objective=spc", "--set"]
    flags += ["tuned_threshold=true", "learning_rate=0.002", "epochs=2"]
    cli("train", *rows_file, *flags, f"--model={one_layer.name}", "--out=study")
    study, model = Study.open(tmp_path / "study"), infotune.load_model(tmp_path / "study")
    run = study.runs[f"a/spc/seed-{model._predictor.about.seed}"]
    assert run.kept_epoch.threshold
    assert run.temperature == model._predictor.about.temperature != 1
    test = pd.read_csv(tmp_path / "a.csv").query("split == 'test'")
    rows, labels, guesses = stored_predictions(study, run)
    found = model.predict_proba(test.text.iloc[rows]).to_numpy()
    assert model.predict(test.text.iloc[rows]) == guesses.astype(bool).tolist()
    confidences = found[np.arange(len(rows)), guesses]
    assert confidences == pytest.approx(study.probabilities(run)["confidence"], abs=1e-4)
    wanted = [100 * roc_auc_score(labels, found[:, 1]), 100 * f1_score(labels, guesses)]
    assert list(run.test_metrics.values()) == pytest.approx(wanted, abs=0.1)
