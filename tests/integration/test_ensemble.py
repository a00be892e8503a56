"""The model to use: what goes into it, and that it answers alike wherever it runs."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import f1_score, roc_auc_score
from support import (
    FIXTURES,
    KEYWORDS,
    exported_outputs,
    keyword_rows,
    mlflow_runs,
    read_json,
    signal_after_epochs,
)

import infotune
from infotune.cli import main
from infotune.models import selection
from infotune.study.folder import Study
from infotune.trainables.encoders import bert

pytestmark = pytest.mark.xdist_group("ensemble")

MARKER = "zebrafinch"
ENSEMBLE = Path("study/models/rows/ensemble")
SEEDS = ["ce/seed-0", "ce/seed-1", "spc/seed-0", "spc/seed-1"]
FLAGS = ["--data=rows.csv", "--split-column=split", "--seeds=2", "--concurrency=1", "--steps=32"]
FLAGS += ["--out=study", "--set", "layers=3", "trained_layers=1", "learning_rate=0.003"]


def write_rows(folder):
    """A fifth of the labels is wrong, so that the members disagree and no score is 100."""
    rows = pd.DataFrame(keyword_rows(), columns=["text", "number", "split"])
    rng = np.random.default_rng(0)
    rows["number"] = np.where(
        rng.random(len(rows)) < 0.2, rng.integers(0, 4, len(rows)), rows.number
    )
    rows["label"] = np.array(KEYWORDS)[rows.number]
    rows["tags"] = rows.label + np.where(rows.text.str.contains("my"), ";mine", "")
    rows["skewed"] = np.array(["a", "a", "b", "c"])[rows.number]
    rows["coin"] = rng.choice(["heads", "tails"], len(rows))
    rows["reply"] = rows.text.to_numpy()[::-1]
    rows["long"] = "the a to i is and the a to " + rows.text + " and the a to i is and"
    rows["text"] = [f"{text} {MARKER} {n}" for n, text in enumerate(rows.text)]
    rows.to_csv(folder / "rows.csv", index=False)
    return rows.query("split == 'test'")


@contextmanager
def every_member_enters(but=()):
    def select(self, first, others):
        return self.fit(*(name for name in (first, *others) if name not in but))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "_PULL", 1e4)
        patch.setattr(selection.Selector, "select", select)
        patch.setattr(selection.Selector, "is_clearly_better", lambda *_: True)
        yield


@pytest.fixture(scope="module")
def trained(tiny, empty_store, tmp_path_factory):
    """A working folder with a study whose ensemble has a member of every kind."""
    folder = tmp_path_factory.mktemp("ensemble")
    (folder / "runs").mkdir()
    shutil.copy(empty_store, folder / "runs")
    write_rows(folder)
    with chdir(folder), every_member_enters():
        flags = [*FLAGS, "--label=label", "--objective=spc", "--model", tiny().name]
        assert main(["train", *flags, "--baselines=ce,tfidf,frozen"], in_process=True) == 0
    return folder


@pytest.fixture
def test_rows(trained, cli, tmp_path, no_page):
    """The study, copied into the working folder."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    return write_rows(tmp_path)


@pytest.fixture
def train(cli, tiny, store, no_page, tmp_path):
    def call(*flags, family="bert", **options):
        rows = write_rows(tmp_path)
        cli("train", "--objective=ce", "--model", tiny(family).name, *flags, *FLAGS, **options)
        return rows

    return call


def reported():
    [model] = read_json(Path("study/report/report.json"))["models_to_use"]
    return model


def stored():
    return pd.read_csv("study/predictions/rows/model-to-use.csv", keep_default_na=False)


def test_the_report_describes_the_model_that_a_study_stands_for(test_rows, cli):
    model, found = reported(), infotune.load_model("study")
    assert (model["objective"], model["seed"], found.path.name) == ("ensemble", None, "ensemble")
    weights = {member["name"]: member["weight"] for member in model["members"]}
    assert sorted(weights) == [*SEEDS[:2], "frozen", *SEEDS[2:], "tfidf", "tfidf-characters"]
    assert sum(weights.values()) == pytest.approx(1)
    predicted = found.predict(test_rows.text)
    assert predicted == list(stored().prediction)
    score = 100 * f1_score(test_rows.label, predicted, average="macro")
    assert model["interval"][0] < model["test_score"] == pytest.approx(score)
    assert score < model["interval"][1]
    assert f"use the ensemble. Its test macro F1 is {score:.2f} (95% interval: " in cli(
        "report", "study"
    )[0].replace("\n", " ")
    test_rows.to_csv("test.csv")
    assert f"{score:.2f}" in cli("evaluate", "study", "test.csv")[0]
    assert "ms for one row" in (ENSEMBLE / "README.md").read_text("utf-8")


def test_its_outputs_are_the_sum_of_those_that_its_members_left(test_rows):
    about, study = read_json(ENSEMBLE / "infotune.json"), Study.open(Path("study"))
    terms = [c * study.outputs(f"rows/{n}")["test"] for n, c in about["coefficients"].items()]
    logits = np.sum(terms, axis=0) / about["temperature"] + about["biases"]
    wanted = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(
        infotune.load_model("study").predict_proba(test_rows.text), wanted, atol=1e-4
    )


def test_each_objective_is_exported_by_itself_too(test_rows):
    study = infotune.load_study("study")
    for objective in ("ce", "spc"):
        model = infotune.load_model("study", objective=objective)
        seed = read_json(model.path / "infotune.json")["seed"]
        wanted = study.predictions("rows", objective, seed).prediction
        assert model.predict(test_rows.text) == list(wanted)


def test_one_pass_of_the_backbone_serves_all_members_in_any_thread(test_rows, monkeypatch):
    model, texts = infotune.load_model("study"), [[text] for text in test_rows.text[:16]]
    alone = pd.concat(map(model.predict_proba, texts))
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(pd.concat(pool.map(model.predict_proba, texts)), alone)
    calls, whole = [], bert.BertLayer.every_token
    monkeypatch.setattr(bert.BertLayer, "every_token", lambda *all: calls.append(1) or whole(*all))
    model.predict(texts[0])
    assert len(calls) == 3


def test_it_holds_no_word_of_the_rows_and_no_pickle(trained):
    files = list((trained / ENSEMBLE).iterdir())
    assert {file.suffix for file in files} == {".json", ".safetensors", ".md"}
    assert [file for file in files if MARKER[:5].encode() in file.read_bytes()] == []
    assert "tfidf-characters/weight" in load_file(trained / ENSEMBLE / "head.safetensors")


@pytest.mark.usefixtures("store", "no_page")
@pytest.mark.slow
def test_the_test_labels_choose_nothing(cli, tiny):
    write_rows(Path())
    rows = pd.read_csv("rows.csv")
    rows.loc[rows.split == "test", "label"] = rows.label[rows.split == "test"].to_numpy()[::-1]
    flags = ["--label=label", "--objective=ce", "--model", tiny().name, *FLAGS]
    cli("train", *flags)
    rows.to_csv("rows.csv", index=False)
    cli("train", *flags, "--out=other")
    ours, other = (
        read_json(Path(n, "models/rows/ensemble/infotune.json")) for n in ("study", "other")
    )
    assert ours["test_score"] > other["test_score"] + 20
    for name in ("coefficients", "offsets", "temperature", "biases", "coverage", "sha256"):
        assert ours[name] == other[name]


@pytest.mark.parametrize(
    "lost",
    [
        "models/rows/ensemble/head.safetensors",
        "predictions/rows/model-to-use.csv",
        "outputs/rows/tfidf.safetensors",
        "floors/frozen/rows.safetensors",
        "outputs/rows/spc/seed-1.safetensors",
    ],
)
@pytest.mark.slow
def test_a_lost_file_is_made_again_and_the_model_stays_the_same(test_rows, cli, lost):
    before = infotune.load_model("study").predict_proba(test_rows.text)
    Path("study", lost).unlink()
    with every_member_enters():
        cli("resume", "study")
    assert Path("study", lost).exists()
    after = infotune.load_model("study").predict_proba(test_rows.text)
    np.testing.assert_allclose(after, before, atol=1e-3)


@pytest.mark.slow
def test_after_a_stop_during_resume_the_report_reads_the_model_that_is_there(test_rows, cli):
    before = reported()
    epochs = len(Study.open(Path("study")).runs["rows/ce/seed-0"].epochs)
    with signal_after_epochs(3 * epochs, signal.SIGTERM):
        cli("resume", "study", "--seeds=6", status=130)
    runs = Study.open(Path("study")).runs.values()
    assert sum(run.status == "completed" and run.stage == "seed" for run in runs) > len(SEEDS)
    cli("report", "study")
    assert reported() == before
    assert infotune.load_model("study").predict(test_rows.text) == list(stored().prediction)


@pytest.mark.slow
def test_mlflow_shows_and_serves_it(test_rows, trained):
    import mlflow

    client, _, _ = mlflow_runs(trained)
    uri = Study.open(trained / "study").manifest.tracking.models["rows/ensemble"]
    page = client.get_logged_model(uri.rpartition("/")[2])
    scores = {metric.key: metric.value for metric in page.metrics}
    assert scores["model/test_score"] == reported()["test_score"]
    assert page.params["study"] == "study"
    assert "It is the model to use" in page.tags["mlflow.note.content"]
    served = mlflow.pyfunc.load_model(page.artifact_location).predict(test_rows[["text"]])
    assert list(served.prediction) == list(stored().prediction)


@pytest.mark.slow
def test_exports_that_leave_a_member_out_give_their_own_score(test_rows, cli):
    for form, what in (
        ("onnx", "without TF-IDF on characters"),
        ("transformers", "single network"),
    ):
        out, _ = cli("export", "study", f"--format={form}", f"--out={form}")
        predicted = exported_outputs(Path(form), list(test_rows.text), decided=True).idxmax(axis=1)
        score = 100 * f1_score(test_rows.label, predicted, average="macro")
        for text in (out.replace("\n", " "), Path(form, "README.md").read_text("utf-8")):
            assert what in text
            assert f"Its own test score is {score:.2f}" in text
    assert read_json(Path("onnx/config.json"))["architectures"] == ["BertForSequenceClassification"]


CASES = {
    "classes": ("bert", ["--label=label"]),
    "several labels": ("roberta", ["--label=tags", "--label-separator=;"]),
    "numbers of pairs": (
        "modernbert",
        ["--label=number", "--kind=regression", "--text-pair=reply"],
    ),
    "windows": ("bert", ["--label=label", "--text=long", "--set", "max_tokens=12", "windows=2"]),
    "several columns": ("distilbert", ["--label=label", "--text=text,reply"]),
    "no shared layers": ("mpnet", ["--label=label"]),
    "folds of whole networks": ("mpnet", ["--label=label", "--folds=2"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_saved_ensemble_and_its_onnx_export_repeat_the_stored_predictions(train, case):
    family, flags = CASES[case]
    with every_member_enters(but=["tfidf-characters"]):
        rows = train(*flags, family=family)
    names = {member["name"] for member in reported()["members"]}
    assert len(names) == (3 if case == "no shared layers" else 4)
    model = infotune.load_model("study")
    predicted, wanted = model.predict(rows), stored().prediction
    inputs = model._predictor.inputs_of(rows)
    found = exported_outputs(model.export("onnx", format="onnx"), *inputs)
    if case == "numbers of pairs":
        np.testing.assert_allclose(predicted, wanted, atol=1e-3)
        np.testing.assert_allclose(found.iloc[:, 0], wanted, atol=1e-3)
    else:
        assert predicted == list(wanted.map(json.loads) if case == "several labels" else wanted)
        np.testing.assert_allclose(found, model.predict_proba(rows), atol=1e-4)


@pytest.mark.slow
def test_seeds_that_learnt_nothing_give_way_to_tfidf_which_still_marks_unfamiliar_rows(train, cli):
    rows = train("--label=label", "--text=long", "--baselines=tfidf", "--set", "max_tokens=8")
    assert [member["name"] for member in reported()["members"]] == ["tfidf"]
    assert reported()["test_score"] > 70
    model = infotune.load_model("study")
    assert model.predict(rows.long) == list(stored().prediction)
    # The network reads only the start that all rows share, so their features do not vary at all.
    assert model.unfamiliar([*rows.long, "card order"]) == [False] * len(rows) + [True]
    cli("export", "study", "--format=onnx", "--out=onnx")
    found = exported_outputs(Path("onnx"), list(rows.long), decided=True)
    assert list(found.idxmax(axis=1)) == list(stored().prediction)
    assert "single network" in cli("export", "study", "--format=transformers", "--out=stock")[0]


def test_a_model_that_is_no_better_than_a_constant_is_not_to_be_shipped(train):
    train("--label=coin", "--metric=f1:heads")
    model = reported()
    assert not model["beats_constant"]
    heads = (stored().label == "heads").mean()
    assert model["constant_score"] == pytest.approx(100 * 2 * heads / (1 + heads))
    assert "do not ship the ensemble" in infotune.load_study("study").verdict
    assert "Do not ship it" in (ENSEMBLE / "README.md").read_text("utf-8")


@pytest.mark.parametrize(("trained_layers", "count"), [(1, 3), (2, 2), (3, 1)])
def test_the_more_layers_a_seed_has_trained_the_fewer_seeds_predict(
    cli, tiny, store, no_page, tmp_path, trained_layers, count
):
    write_rows(tmp_path)
    flags = [flag for flag in FLAGS if not flag.startswith(("--seeds", "trained_layers"))]
    flags += [f"trained_layers={trained_layers}", "--seeds=3", "--label=label", "--baselines=none"]
    cli("train", "--objective=ce", "--model", tiny().name, *flags)
    seeds = sorted(Study.open(Path("study")).runs.values(), key=lambda run: -run.merit)
    best = {f"ce/{run.name}" for run in seeds[:count]}
    assert {member["name"] for member in reported()["members"]} == best


def test_without_an_ensemble_the_model_to_use_is_one_seed(train):
    rows = train("--label=label", "--no-ensemble")
    model = reported()
    assert model["members"] == [{"name": f"ce/seed-{model['seed']}", "weight": 1}]
    assert not ENSEMBLE.exists()
    assert infotune.load_model("study").predict(rows.text) == list(stored().prediction)


@pytest.mark.slow
def test_the_auc_of_several_classes_is_that_of_the_calibrated_probabilities(train):
    rows = train("--label=skewed", "--metric=roc_auc,macro_f1")
    model = infotune.load_model("study")
    auc = roc_auc_score(rows.skewed, model.predict_proba(rows.text), multi_class="ovr")
    f1 = f1_score(rows.skewed, model.predict(rows.text), average="macro")
    assert reported()["test_score"] == pytest.approx(50 * (auc + f1), abs=0.01)


@pytest.mark.parametrize("baselines", ["ce,tfidf", "frozen"])
@pytest.mark.slow
def test_a_weak_head_of_ones_own_stays_out_and_is_not_shipped(train, baselines):
    own = f"--objective={FIXTURES}/custom_objectives.py:DeepHead"
    rows = train("--label=label", own, f"--baselines={baselines}")
    assert not any("deep-head" in member["name"] for member in reported()["members"])
    assert infotune.load_model("study").predict(rows.text) == list(stored().prediction)


@pytest.mark.slow
def test_retraining_runs_the_previous_models_code_only_if_it_is_trusted(train, cli):
    own = f"--objective={FIXTURES}/custom_objectives.py:DeepHead"
    train("--label=label", own, "--baselines=none")
    again = ["train", "--data=rows.csv", "--previous=study", "--objective=ce", "--dry-run"]
    assert "--trust-code" in cli(*again, status=2)[1]
    cli(*again, "--trust-code")
