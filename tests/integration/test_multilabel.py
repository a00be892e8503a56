"""Rows with several labels, from their files to an exported model."""

import json
import math
import shutil
from contextlib import chdir
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats
from sklearn import metrics
from support import FIXTURES, KEYWORDS, read_json, tune_without_ray
from transformers import pipeline

import infotune
from infotune.config import Target
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import measure, measure_outputs, overall
from infotune.scoring.thresholds import label_offsets
from infotune.trainables.objectives.losses import batch_binary_entropy, task_loss

pytestmark = pytest.mark.xdist_group("multilabel")
NAMES = sorted(KEYWORDS)
CASES = FIXTURES / "cases/label-lists"


def tagged(count=300):
    """Each text holds the words that are its labels, which may be none."""
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        labels = [name for name in NAMES if rng.random() < 0.35]
        words = [*labels, *rng.choice(["the", "my", "a", "to", "is"], 3)]
        rows.append({"text": f"{' '.join(rng.permutation(words))} {number}", "label": labels})
    return pd.DataFrame(rows)


ROWS = tagged()
SWITCHES = pd.DataFrame([{name: int(name in row) for name in NAMES} for row in ROWS.label])


def cells(write):
    return lambda name: ROWS.assign(label=ROWS.label.map(write)).to_csv(name)


def save_with_class_names(name):
    label = datasets.List(datasets.ClassLabel(names=NAMES))
    columns = {"text": ROWS.text, "label": [[*map(NAMES.index, row)] for row in ROWS.label]}
    features = datasets.Features(text=datasets.Value("string"), label=label)
    datasets.Dataset.from_dict(columns, features).save_to_disk(name)


FORMS = {
    "lists.jsonl": lambda name: ROWS.to_json(name, orient="records", lines=True),
    "lists.parquet": ROWS.to_parquet,
    "python.csv": ROWS.to_csv,
    "numpy.csv": cells(np.array),
    "json.csv": cells(json.dumps),
    "mapping.csv": cells(lambda row: {name: name in row for name in NAMES}),
    "commas.csv": cells(", ".join),
    "bars.csv": cells("|".join),
    "semicolons.xlsx": lambda name: ROWS.assign(label=ROWS.label.map(";".join)).to_excel(name),
    "columns.csv": ROWS[["text"]].join(SWITCHES).to_csv,
    "columns-1e0.csv": partial(ROWS[["text"]].join(1.0 * SWITCHES).to_csv, float_format="%.2E"),
    "columns.xlsx": ROWS[["text"]].join(SWITCHES.astype(bool)).to_excel,
    "saved": save_with_class_names,
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_labels(rows_of, name):
    FORMS[name](name)
    flags = ["--kind=multilabel"] * (name in ("commas.csv", "bars.csv", "semicolons.xlsx"))
    rows = rows_of(
        "--data", name, *flags, "--label", ",".join(NAMES) if "columns" in name else "label"
    )
    assert {row["text"]: row["label"] for row in rows} == dict(ROWS.to_numpy())


@pytest.mark.parametrize(
    ("name", "label", "kind", "labels"),
    [
        ("export.jsonl", "label", "classification", ["bad", "good"]),
        ("cats.jsonl", "cats", "classification", ["BAD", "GOOD"]),
        ("tags.csv", "praise,damage", "multilabel", ["praise", "damage"]),
    ],
)
def test_lists_of_one_label_are_classes(cli, name, label, kind, labels):
    facts = json.loads(cli("data", "--data", CASES / name, "--label", label, "--json")[0])
    assert (facts["kind"], facts["labels"]) == (kind, labels)


def test_what_may_be_several_labels_is_never_taken_for_one_in_silence(cli):
    def data(labels, *flags, status=0):
        pd.DataFrame({"text": range(60), "label": labels * 15}).to_csv("a.csv")
        out, err = cli("data", "--data=a.csv", "--json", *flags, status=status)
        return out and json.loads(out)["labels"], err

    assert "--label-separator '+'" in data(["a", "b", "a+b", "c"], status=2)[1]
    assert data(["a", "b", "a+b", "c"], "--label-separator=+")[0] == ["a", "b", "c"]
    assert "--label-separator ','" in data(["a,b", "b,c", "a,c", "c,d"], status=2)[1]
    assert "or else --kind regression" in data(["1", "2", "1,2", "2,1"], status=2)[1]
    assert data(["1", "2", "1,2", "2,1"], "--kind=multilabel")[0] == ["1", "2"]
    assert "has 2 labels" in data(["['a', 'b']"] * 4, "--kind=classification", status=2)[1]
    assert "is a list of numbers" in data(["[0.5, 1.5]"] * 4, status=2)[1]


def target_with(*names):
    return Target(kind="multilabel", names=tuple(NAMES), metrics=names)


@pytest.fixture
def noisy():
    rng = np.random.default_rng(0)
    labels = rng.random((2000, 4)) < [0.4, 0.2, 0.1, 0.05]
    return labels, 2.0 * labels + rng.normal(size=labels.shape) - 1


def test_the_metrics_and_their_resamples_are_scikit_learns(noisy):
    def expected(labels, outputs):
        guesses = outputs > 0
        return {
            **{
                f"{mean}_f1": metrics.f1_score(labels, guesses, average=mean)
                for mean in ("macro", "micro", "weighted")
            },
            "accuracy": metrics.accuracy_score(labels, guesses),
            "roc_auc": metrics.roc_auc_score(labels, outputs),
            "average_precision": metrics.average_precision_score(labels, outputs),
            "recall:card": metrics.recall_score(labels[:, 1], guesses[:, 1]),
            "precision:card": metrics.precision_score(labels[:, 1], guesses[:, 1]),
        }

    wanted = {name: 100 * value for name, value in expected(*noisy).items()}
    target = target_with(*wanted)
    assert measure_outputs(target, *noisy) == pytest.approx(wanted)
    drawn = np.random.default_rng(1).integers(0, 2000, 2000)
    [found] = kind_of(target).statistic(*noisy)(np.bincount(drawn, minlength=2000)[None])
    assert found == pytest.approx(100 * overall(expected(*(each[drawn] for each in noisy))))


def test_the_loss_and_the_batchs_entropy_are_those_of_the_definitions(noisy):
    labels, outputs = noisy
    chances = special.expit(outputs)
    loss = task_loss(torch.tensor(outputs), torch.tensor(labels), "multilabel")
    assert loss.item() == pytest.approx(metrics.log_loss(labels.ravel(), chances.ravel()))
    entropy = np.mean([stats.bernoulli(mean).entropy() for mean in chances.mean(axis=0)])
    assert batch_binary_entropy(torch.tensor(outputs)).item() == pytest.approx(entropy)
    sure = torch.full((3, 2), -200.0, requires_grad=True)
    batch_binary_entropy(sure).backward()
    assert sure.grad.isfinite().all()


def test_thresholds_come_near_the_best_on_other_rows(noisy):
    labels, outputs = noisy
    outputs, target = outputs + np.array([3, -4, 0, 1]), target_with("macro_f1")
    offsets = label_offsets(target, outputs[:1000], labels[:1000])
    best = []
    for true, scores in zip(labels[1000:].T, outputs[1000:].T, strict=True):
        precision, recall, _ = metrics.precision_recall_curve(true, scores)
        best.append(np.max(2 * precision * recall / (precision + recall + 1e-9)))
    found = measure(target, labels[1000:], outputs[1000:] + offsets > 0)["macro_f1"]
    assert found > 100 * np.mean(best) - 4


@pytest.fixture(scope="module")
def trained(one_layer, tmp_path_factory, empty_store):
    folder = tmp_path_factory.mktemp("multilabel")
    (folder / "runs").mkdir()
    shutil.copy(empty_store, folder / "runs")
    with chdir(folder), tune_without_ray():
        return infotune.tune(
            data=ROWS,
            objective=["ce", "cifm", "spc"],
            model=one_layer.name,
            preset="smoke",
            settings={"epochs": 8, "batch_size": 32, "learning_rate": 0.01, "pooling": "mean"},
            baselines="tfidf,frozen,fasttext",
            trials=1,
            seeds=2,
            test_size=60,
            out=folder / "study",
        )


def test_each_objective_and_baseline_learns_and_is_compared(trained):
    report = read_json(trained.path / "report/report.json")
    scores = dict(zip(trained.results.objective, trained.results.test_mean, strict=True))
    assert len(scores) == 6
    assert min(scores.values()) > 60
    assert scores["tfidf-svm"] > 95
    assert all(math.isfinite(each["p_value"]) for each in report["comparisons"])
    assert len(report["comparisons"]) == 2
    assert "infotune's extension" in (trained.path / "report/report.md").read_text("utf-8")


def test_the_model_its_commands_and_its_export_repeat_the_stored_predictions(cli, trained):
    model = trained.best_model()
    about = read_json(model.path / "infotune.json")
    rows = pd.read_json(trained.path / "data/data.jsonl", lines=True).query("split == 'test'")
    stored = trained.predictions("data", about["objective"], about["seed"])
    guesses = model.predict(rows.text)
    assert guesses == list(stored.prediction)
    assert {0, 1, 2} <= set(map(len, guesses))
    true, guessed = ([[n in row for n in NAMES] for row in each] for each in (rows.label, guesses))
    score = 50 * sum(metrics.f1_score(true, guessed, average=mean) for mean in ("macro", "micro"))
    [named] = read_json(trained.path / "report/report.json")["models_to_use"]
    assert named["test_score"] == pytest.approx(score)

    for label in (rows.label, rows.label.map(",".join)):
        rows.assign(label=label).to_csv("a.csv")
        found = json.loads(cli("evaluate", trained.path, "a.csv", "--json")[0])
        assert (found["score"], found["rows"]) == (pytest.approx(score), 60)
    cli("predict", trained.path, "a.csv", "--out=out.csv")
    labelled = pd.read_csv("out.csv")
    assert list(labelled.prediction.map(json.loads)) == guesses
    found = labelled.filter(like="probability:")
    assert (found.where(np.array(guessed)).min() > found.mask(np.array(guessed)).max()).all()
    Path("lines.txt").write_text("".join(f"{json.dumps(row)}\n" for row in guesses))
    data = ["--data", trained.path / "data/data.jsonl", "--split-column=split", "--json"]
    assert json.loads(cli("score", *data, "lines.txt")[0])["score"] == pytest.approx(score)

    cli("export", trained.path, "--format=transformers", "--out=out")
    found = pipeline("text-classification", model="out", top_k=None, trust_remote_code=True)(
        list(rows.text)
    )
    assert [sorted(e["label"] for e in row if e["score"] > 0.5) for row in found] == guesses


@pytest.mark.usefixtures("no_page")
def test_what_does_not_fit_says_why_and_the_rest_runs(cli, trained, one_layer, store):
    shutil.copytree(trained.path, "study")
    ROWS.to_parquet("a.parquet")
    flags = ["--data=a.parquet", "--model", one_layer.name, "--preset=smoke"]
    for objective in ("ce-scl", "ce-cp"):
        err = cli("train", *flags, "--objective", objective, status=2)[1]
        assert "whose rows have several labels" in err
    assert "several labels" in cli("analyze", "label-noise", "study", status=2)[1]
    flags = ["--objective=ce", "--tracking-uri=runs/mlflow.db"]
    cli("analyze", "ood", "study", "--target=a.parquet", *flags)
    [result] = read_json(Path("study/analyses/ood.json"))["results"]
    assert result["mean"] > 60


def test_goemotions_keeps_all_of_its_rows(cli, benchmarks):
    facts = json.loads(cli("data", "--task=goemotions-multi", "--json")[0])
    assert facts["rows"] == {"train": 43_410, "validation": 5426, "test": 5427}
    assert (facts["kind"], len(facts["labels"])) == ("multilabel", 28)
