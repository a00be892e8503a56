"""`evaluate`, `predict`'s ranks, and the mistakes that a study shows."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from support import FIXTURES

import infotune
from infotune.data.builtin import load_task
from infotune.reports.content import classes
from infotune.reports.data.mistakes import TestedRows as Rows
from infotune.study.folder import Study

ROWS = pd.DataFrame(load_task("demo").records(splits=["test"]))[["text", "label"]]


@pytest.fixture
def study(searched):
    return infotune.load_study(searched[0] / "study")


def test_the_test_split_gets_the_score_that_the_report_gives_its_model(cli, study):
    ROWS.to_csv("a.csv", index=False)
    found = json.loads(cli("evaluate", study.path, "a.csv", "--json")[0])
    [named] = json.loads((study.path / "report/report.json").read_text())["models_to_use"]
    assert study.path / named["folder"] == study.best_model().path
    assert found["score"] == pytest.approx(named["test_score"])
    assert found["calibration_error"] == pytest.approx(named["calibration_error"], abs=0.01)


def test_a_file_with_few_classes_is_scored_as_scikit_learn_does(cli, study):
    rows = ROWS.assign(guess=study.best_model().predict(ROWS.text))
    common = rows.guess.mode()[0]
    rows = rows[
        (rows.guess == common) & rows.label.isin([common, ROWS.label[ROWS.label != common].iloc[0]])
    ]
    rows.assign(Topic=rows.label.str.upper()).drop(columns="label").to_excel("a.xlsx")
    out, _ = cli("evaluate", study.path, "a.xlsx", "--label=topic", "--json")
    wanted = 100 * metrics.f1_score(rows.label, rows.guess, average="macro")
    assert json.loads(out)["score"] == pytest.approx(wanted)


def test_a_row_of_an_unknown_class_is_wrong_and_each_class_has_its_figures(cli, study):
    rows = pd.concat([ROWS, pd.DataFrame(load_task("demo").records(splits=["train"]))[:5]])
    rows = rows[["text", "label"]].assign(label=["refund"] * 3 + list(rows.label[3:]))
    rows.to_csv("a.csv", index=False)
    out, err = cli("evaluate", study.path, "a.csv", "--json")
    found, guesses = json.loads(out), study.best_model().predict(rows.text)
    wanted = metrics.classification_report(rows.label, guesses, output_dict=True, zero_division=0)
    assert found["score"] == pytest.approx(100 * wanted["macro avg"]["f1-score"])
    assert found["other_metrics"]["accuracy"] == pytest.approx(100 * wanted["accuracy"])
    assert (len(found["classes"]), found["seen_rows"]) == (5, 5)
    for name, each in found["classes"].items():
        *shares, count = wanted[name].values()
        assert list(each.values()) == pytest.approx([*(100 * np.array(shares)), count])
    assert "3 rows have a label that the model never saw" in err


def test_labels_that_cannot_be_scored(cli, study):
    ROWS.assign(label=ROWS.index % 4).to_csv("a.csv", index=False)
    assert "never saw, as are most here" in cli("evaluate", study.path, "a.csv", status=2)[1]
    ROWS.assign(label=ROWS.label.mask(ROWS.index == 3, "")).to_csv("a.csv", index=False)
    assert (
        "line 5: the column 'label' is empty" in cli("evaluate", study.path, "a.csv", status=2)[1]
    )
    assert "rows: 63" in cli("evaluate", study.path, "a.csv", "--skip-unlabelled")[0]


def test_a_column_without_any_text_gets_no_score(cli, study):
    ROWS.assign(text="").to_csv("a.csv", index=False)
    assert "empty throughout" in cli("evaluate", study.path, "a.csv", status=2)[1]


def test_pairs_and_several_targets_are_found_by_their_own_columns(cli, custom_study):
    rows = pd.read_csv(custom_study / "rows.csv")
    folder = custom_study / "study/models/pairs/vib"
    out, _ = cli("evaluate", folder, custom_study / "rows.csv", "--metric=mae", "--json")
    guesses = infotune.load_model(folder).predict(rows.message, rows.reply)
    wanted = metrics.mean_absolute_error(rows[["asks", "size"]], guesses)
    assert json.loads(out)["score"] == pytest.approx(wanted)
    flags = ["--task=topics", "--objective=vib"]
    assert (
        "rows: 320" in cli("evaluate", custom_study / "study", custom_study / "rows.csv", *flags)[0]
    )


def test_confidence_and_ranks(cli, study):
    ROWS.to_csv("a.csv", index=False)
    cli("predict", study.path, "a.csv", "--out=all.csv")
    cli("predict", study.path, "a.csv", "--out=top.csv", "--top-k=2")
    every, top = pd.read_csv("all.csv"), pd.read_csv("top.csv")
    assert list(top)[1:] == [
        "prediction",
        "confidence",
        "prediction:2",
        "confidence:2",
        "unfamiliar",
    ]
    for (_, row), (_, ranked) in zip(every.iterrows(), top.iterrows(), strict=True):
        first, found = f"probability:{row.prediction}", row.filter(like="probability").astype(float)
        best = [first, found.drop(first).idxmax()]
        assert [f"probability:{n}" for n in ranked.filter(like="prediction")] == best
        assert list(ranked.filter(like="confidence")) == list(found[best])
        assert row.confidence == found[first]


def test_errors_are_the_best_models_mistakes_from_the_most_confident(study):
    probabilities = study.best_model().predict_proba(ROWS.text)
    guesses = study.best_model().predict(ROWS.text)
    rows = ROWS.assign(prediction=guesses, sure=np.diag(probabilities[guesses]))
    wanted, errors = rows[rows.label != rows.prediction], study.errors()
    assert errors.confidence.is_monotonic_decreasing
    errors = errors.set_index("row").sort_index()
    for column in ("text", "label", "prediction"):
        assert errors[column].to_dict() == wanted[column].to_dict()
    np.testing.assert_allclose(errors.confidence, wanted.sure, atol=1e-4)
    with pytest.raises(infotune.UsageError, match="unknown seed '9'"):
        study.errors(seed=9)


def test_errors_of_numbers_and_of_an_old_study(custom_study):
    study = infotune.load_study(custom_study / "study")
    with pytest.raises(infotune.UsageError, match="give task="):
        study.errors()
    errors = study.errors("pairs")
    assert errors.error.is_monotonic_decreasing
    assert list(errors["label:size"]) == list(errors.text.str.len())
    old = infotune.load_study(FIXTURES / "study-format-1")
    errors = old.errors(old.results.task[0])
    assert len(errors)
    assert errors.text.str.len().all()


def test_every_class_is_listed_with_the_worst_first(study):
    record = Study.open(study.path)
    tested = Rows.of(record, record.runs["demo/cifm/seed-1"])
    rows = study.predictions("demo", "cifm", 1)
    wanted = metrics.classification_report(rows.label, rows.prediction, output_dict=True)
    table = classes.class_details(tested).rows
    assert [float(row[1]) for row in table] == sorted(float(row[1]) for row in table)
    assert len(table) == 4
    for name, f1, _, recall, support, predicted, _ in table:
        own = wanted[name]
        assert (f1, recall) == (f"{100 * own['f1-score']:.1f}", f"{100 * own['recall']:.1f}")
        assert (int(support), int(predicted)) == (own["support"], sum(rows.prediction == name))
    counts = rows.query("label != prediction").value_counts(["label", "prediction"])
    pairs = classes.confused_pairs(tested).rows
    assert [int(row[2]) for row in pairs] == list(counts[:10])
    assert all(counts[label, guess] == int(count) for label, guess, count, _ in pairs)
