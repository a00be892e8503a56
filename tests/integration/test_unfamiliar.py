"""What a model says beside its answer: unfamiliar rows, drift, explanations and slices."""

import json
import shutil
from contextlib import chdir
from types import SimpleNamespace

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file
from scipy.spatial.distance import cdist
from sklearn.covariance import shrunk_covariance
from sklearn.metrics import f1_score
from sklearn.preprocessing import normalize
from support import FIXTURES, KEYWORDS, in_letters, keyword_rows, read_json, split_of

import infotune
from infotune.cli import main
from infotune.data.builtin import load_task
from infotune.models.description import Familiarity
from infotune.models.ensemble import Scores
from infotune.predictor.drift import Tally
from infotune.predictor.explanation import explain
from infotune.trainables.training.distance import Distance

ROWS = pd.DataFrame(keyword_rows(), columns=["text", "label", "split"])
ROWS["label"] = [KEYWORDS[label] for label in ROWS.label]
FAMILIAR, STRANGE = [*ROWS.text[-64:]], load_task("demo").splits["test"].texts[:40]


@pytest.fixture(scope="module")
def folder(tiny, empty_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unfamiliar")
    (folder / "runs").mkdir()
    shutil.copy(empty_store, folder / "runs")
    wrong = ROWS.assign(label=ROWS.label.mask(ROWS.index >= 381, KEYWORDS[0]))
    wrong.to_csv(folder / "rows.csv")
    flags = ["--data=rows.csv", "--split-column=split", "--keep-overlap", "--objective=ce"]
    flags += [
        "--seeds=2",
        "--steps=150",
        "--out=study",
        "--model",
        tiny().name,
        "--set",
        "layers=3",
    ]
    with chdir(folder):
        assert main(["train", *flags, "trained_layers=1"], in_process=True) == 0
    pd.DataFrame({"text": FAMILIAR + STRANGE}).to_csv(folder / "mixed.csv")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return infotune.load_model(folder / "study")


def test_the_distance_is_mahalanobis_to_the_nearest_centre():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], 30)
    features = rng.normal(size=(90, 8)) * np.arange(1, 9) + 3 * labels[:, None] + 5
    rows, new = normalize(features), rng.normal(size=(10, 8))
    centres = np.array([rows[labels == each].mean(axis=0) for each in range(3)])
    covariance = shrunk_covariance(np.cov((rows - centres[labels]).T, bias=True), 0.85)
    wanted = cdist(normalize(new), centres, "mahalanobis", VI=np.linalg.inv(covariance)).min(axis=1)
    found = Distance.fitted(features, labels)(torch.tensor(new).float())
    np.testing.assert_allclose(found, wanted**2, rtol=1e-3)


def test_no_centre_is_a_row():
    features = np.random.default_rng(0).normal(size=(12, 8))
    distance = Distance.fitted(features, np.array([0] * 10 + [1, 2]))
    assert distance(torch.tensor(features).float()).min() > 1


@pytest.mark.parametrize("objective", [None, "ce"])
def test_strange_rows_are_marked_and_few_held_out_ones(folder, objective):
    model = infotune.load_model(folder / "study", objective=objective)
    assert sum(model.unfamiliar(ROWS.text[ROWS.split == "validation"])) <= 3
    assert np.mean(model.unfamiliar(FAMILIAR)) < 0.2 < 0.9 < np.mean(model.unfamiliar(STRANGE))
    assert model.unfamiliar([]) == model.explain([]) == []
    assert load_file(model.path / "head.safetensors")["distance.centres"].shape == (4, 32)


@pytest.mark.parametrize(
    ("label", "flags"),
    [
        (ROWS.label, ["--folds=4", "--set", "trained_layers=1"]),
        (ROWS.text.str.len() / 7, ["--folds=1", "--set", "trained_layers=all"]),
        (ROWS.label + "|any", ["--folds=1", "--label-separator=|", "--set", "trained_layers=1"]),
    ],
    ids=["folds", "numbers, with every layer trained", "several labels"],
)
def test_every_kind_of_model_marks_and_explains(cli, tiny, store, no_page, label, flags):
    ROWS.assign(label=label).to_csv("rows.csv")
    common = ["--data=rows.csv", "--objective=ce", "--steps=40", "--seeds=2", "--baselines=none"]
    cli("train", *common, "--out=study", "--model", tiny(layers=2).name, *flags, "layers=2")
    model = infotune.load_model("study")
    assert np.mean(model.unfamiliar(FAMILIAR)) < 0.2 < np.mean(model.unfamiliar(STRANGE))
    found = model.explain(FAMILIAR)
    assert any(found)
    assert all(set(words) <= set(text.split()) for words, text in zip(found, FAMILIAR, strict=True))


def test_predict_sends_unfamiliar_rows_to_review_and_says_what_it_saw(folder, model, cli):
    flags = ["--out=out.csv", "--min-accuracy=0.5", "--explain"]
    _, said = cli("predict", folder / "study", folder / "mixed.csv", *flags)
    found = pd.read_csv("out.csv")
    assert list(found)[-3:] == ["unfamiliar", "review", "because"]
    assert list(found.unfamiliar) == model.unfamiliar(found.text)
    assert found.review[found.unfamiliar].all()
    assert list(found.review) == [e is None for e in model.predict(found.text, min_accuracy=0.5)]
    assert [*map(json.loads, found.because)] == model.explain(found.text)
    for name, own in found.groupby("prediction"):
        assert f"{100 * (1 - own.review.mean()):.0f}% of '{name}'" in said
    assert f"{found.unfamiliar.sum()} of 104 rows are unfamiliar" in said.splitlines()[-1]
    assert said.splitlines()[-1].startswith("warning: this file has drifted")
    ROWS[-64:].to_csv("same.csv")
    assert (
        "no clear sign of drift" in cli("predict", folder / "study", "same.csv", "--out=b.csv")[1]
    )


def test_the_server_marks_the_same_rows(folder, model):
    tracking = read_json(folder / "study/study.json")["tracking"]
    mlflow.set_tracking_uri(tracking["uri"])
    served = mlflow.pyfunc.load_model(next(iter(tracking["models"].values())))
    rows = pd.DataFrame({"text": FAMILIAR + STRANGE})
    assert "review" not in served.predict(rows)
    found = served.predict(rows, params={"min_accuracy": 0.8})
    assert list(found.unfamiliar) == model.unfamiliar(rows)
    assert list(found.review) == [each is None for each in model.predict(rows, min_accuracy=0.8)]


@pytest.mark.slow
def test_the_lines_of_an_onnx_card_mark_the_same_rows(folder, tmp_path):
    model, texts = infotune.load_model(folder / "study", objective="ce"), FAMILIAR + STRANGE
    card = ModelCard.load(model.export(tmp_path / "out", format="onnx") / "README.md").text
    code = "\n".join(line[4:] for line in card.splitlines() if line.startswith("    "))
    code = code.replace("path/to/this/folder", str(tmp_path / "out")).replace("0.95", "0.8")
    exec(code.replace('["A text"]', repr(texts)), found := {})
    assert found["unfamiliar"].tolist() == model.unfamiliar(texts)
    assert found["review"].tolist() == [e is None for e in model.predict(texts, min_accuracy=0.8)]
    assert 0 < found["review"].sum() < len(texts)


def test_an_older_model_predicts_as_before_and_says_what_it_lacks(cli):
    old = FIXTURES / "model-format-4"
    _, said = cli("predict", old, FIXTURES / "model-format-4.csv", "--out=out.csv")
    assert "cannot mark unfamiliar rows. Train it again" in said
    assert "unfamiliar" not in pd.read_csv("out.csv")
    with pytest.raises(infotune.UsageError, match="Train it again"):
        infotune.load_model(old).unfamiliar(pd.read_csv(FIXTURES / "model-format-4.csv", dtype=str))


@pytest.mark.parametrize(
    ("strange", "shares", "least", "most"),
    [(0, [0.25] * 4, 0, 3), (0.15, [0.25] * 4, 95, 100), (0, [0.5, 0.2, 0.2, 0.1], 95, 100)],
)
def test_drift_is_seldom_seen_where_there_is_none(model, messages, strange, shares, least, most):
    rng, warned = np.random.default_rng(0), 0
    for _ in range(100):  # each with a validation split of its own
        familiarity = Familiarity(layers=1, member="", threshold=1, held_rows=299)
        held = {"familiarity": familiarity, "predicted": rng.multinomial(299, [0.25] * 4)}
        marks = rng.random(400) < strange + (1 - strange) * np.sort(rng.random(299))[14]
        tally = Tally(model._predictor.about.model_copy(update=held))
        for part in np.split(marks, 2):
            tally.add(Scores(rng.multinomial(1, shares, len(part)), part, 0))
        warned += tally.report_drift()
    assert least <= warned <= most


def test_the_keyword_explains_a_prediction(model):
    found = model.explain(FAMILIAR)
    assert (
        np.mean([words[:1] == [word] for words, word in zip(found, ROWS.label[-64:], strict=True)])
        > 0.9
    )


def test_the_words_of_a_long_row_are_found_in_few_tries_and_its_markers_stay(model):
    weights, tried = {"parcel": 3, "don't": 2, "包": 1.5, "late": 0.05, "thanks": -2}, []

    def scored(rows):
        tried.extend(rows.texts)
        sums = [sum(w for word, w in weights.items() if word in t.lower()) for t in rows.texts]
        return Scores(np.outer(sums, [0.1, 0, 0, 0]), None, 0)

    about = model._predictor.about.model_copy(update={"markers": ("<e>", "</e>")})
    words = [f"x{in_letters(number)}" for number in range(300)]
    words[7], words[90], words[150], words[290] = "<e>(Parcel),</e>", "don't", "小包裹", "parcel"
    texts = [" ".join([*words, "late", "thanks"]), "<e>?</e>"]
    found = explain(SimpleNamespace(about=about, scored=scored), split_of(texts), np.zeros(2, int))
    assert found == [["Parcel", "don't", "包"], []]
    assert len(tried) < 70
    assert all("<e>" in text and "</e>" in text for text in tried)


def test_the_reports_mistakes_have_their_words(folder, model):
    worst = infotune.load_study(folder / "study").errors().iloc[0]
    [words] = model.explain([worst.text])
    page = (folder / "study/report/report.html").read_text("utf-8")
    assert words
    assert f"{worst.text}</td><td>{', '.join(words)}</td>" in page


def test_slices_are_scored_from_the_worst(folder, model, cli):
    rows = ROWS[-64:].assign(team=["a"] * 30 + ["b\nc"] * 30 + [""] * 4)
    rows.loc[rows.index[30:45], "label"] = KEYWORDS[0]
    rows.assign(id=range(64)).to_csv("rows.csv")
    flags = [folder / "study", "rows.csv", "--by=team", "--min-accuracy=0.5"]
    found = json.loads(cli("evaluate", *flags, "--json")[0])
    assert found["slices"][0]["value"] == "b\nc"
    for each in found["slices"]:
        own = rows[rows.team == each["value"]]
        wanted = 100 * f1_score(own.label, model.predict(own.text), average="macro")
        assert (each["score"], each["rows"]) == (pytest.approx(wanted), len(own))
        assert (
            each["interval"][0] < wanted <= each["interval"][1]
            if len(own) > 4
            else not each["interval"]
        )
    answers = pd.Series(model.predict(rows.text, min_accuracy=0.5), rows.index).dropna()
    assert found["kept"]["rows"] == len(answers)
    assert found["kept"]["accuracy"] == pytest.approx(
        100 * (answers == rows.label[answers.index]).mean()
    )
    shown, _ = cli("evaluate", *flags)
    assert "b\\nc" in shown
    assert "(empty)" in shown
    pd.concat([rows] * 8).assign(team=range(512)).to_csv("rows.csv")
    assert "512 values" in cli("evaluate", *flags, status=2)[1]
    assert "no column 'tea'" in cli("evaluate", *flags[:2], "--by=tea", status=2)[1]
