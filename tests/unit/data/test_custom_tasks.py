"""From a user's rows to a task: its kind, splits, task file, score and study."""

import json
from pathlib import Path

import numpy as np
import pandas
import pytest
from scipy import stats
from support import mlflow_runs, read_csv, read_json

from infotune.data.builtin import load_task


def save(name, **columns):
    rows = len(next(iter(columns.values())))
    pandas.DataFrame({"text": [f"row {n}" for n in range(rows)]} | columns).to_csv(
        name, index=False
    )
    return name


@pytest.mark.parametrize(
    ("labels", "flags", "kind", "names"),
    [
        ("5 4 3 2 1 1.0", [], "classification", ["1", "2", "3", "4", "5"]),
        ("10 9 -1", [], "classification", ["-1", "9", "10"]),
        ("None mild severe", [], "classification", ["mild", "None", "severe"]),
        (
            " ".join(map(str, range(77))),
            ["--kind=classification"],
            "classification",
            list(map(str, range(77))),
        ),
        ("5 4 3 2 1", ["--kind=regression"], "regression", ["label"]),
        ("0.5 1 1.5", [], "regression", ["label"]),
        ("0.5 1", ["--kind=classification"], "classification", ["0.5", "1"]),
        (" ".join(str(n * n) for n in range(30)), ["--kind=regression"], "regression", ["label"]),
    ],
)
def test_the_kind_is_inferred_and_said(cli, labels, flags, kind, names):
    out, err = cli("data", "--json", "--data", save("a.csv", label=labels.split() * 20), *flags)
    assert (json.loads(out)["kind"], json.loads(out)["labels"]) == (kind, names)
    assert (f"inferred {kind}" in err) == (not flags)


def test_a_split_column_is_followed(cli):
    parts = ["Train"] * 30 + ["dev"] * 4 + ["test"] * 6
    flags = ["data", "--json", "--split-column=part", "--data"]
    out, _ = cli(*flags, save("a.csv", label=[0, 1] * 20, part=parts))
    assert json.loads(out)["rows"] == {"train": 30, "validation": 4, "test": 6}
    _, err = cli(*flags, save("a.csv", label=[0, 1] * 20, part=["holdout", *parts[1:]]), status=2)
    assert "a.csv, line 2: 'holdout' in 'part' is no split" in err


def test_a_task_file_equals_the_flags_and_finds_its_data_beside_itself(cli):
    Path("tasks").mkdir()
    save("tasks/a.csv", other=["b"] * 40, x=np.arange(40) / 4, y=np.arange(40) % 7)
    Path("tasks/meld.yaml").write_text("data: a.csv\ntext-pair: other\nlabel: [x, y]\n")
    rows = cli("data", "--rows", "--task=tasks/meld.yaml")[0]
    assert (
        rows == cli("data", "--rows", "--data=tasks/a.csv", "--text-pair=other", "--label=x,y")[0]
    )
    assert '"text": "row 9", "text_pair": "b", "label": [2.25, 2.0]' in rows
    assert json.loads(cli("data", "--json", "--task=tasks/meld.yaml")[0])["task"] == "own-meld"
    Path("tasks/meld.yaml").write_text("data: a.csv\nlabels: x\n")
    assert "Did you mean 'label'?" in cli("data", "--task=tasks/meld.yaml", status=2)[1]


def test_score_takes_names_or_ids_and_refuses_the_rest(cli):
    demo = load_task("demo")
    names = [demo.target.names[label].upper() for label in demo.splits["test"].labels]
    for lines, accuracy in ((names, 100), (demo.splits["test"].labels, 100), ([0] * 64, 25)):
        Path("p.txt").write_text("\r\n".join(map(str, lines)), "utf-16", newline="")
        out, _ = cli("score", "--task=demo", "--metric=accuracy", "p.txt")
        assert out == f"accuracy: {accuracy}.00\n"
    for text, message in (
        ("0\n" * 63, "63 predictions"),
        ("0\n4\n", "line 2"),
        ("0\n\n0", "line 2"),
    ):
        Path("p.txt").write_text(text)
        assert message in cli("score", "--task=demo", "p.txt", status=2)[1]


def test_score_never_takes_a_rating_for_an_id(cli):
    Path("p.txt").write_text("0\n" * 4)
    flags = ["--data", save("a.csv", label=[1, 2] * 20), "p.txt"]
    assert "Give one of: 1, 2." in cli("score", *flags, "--folds=1", status=2)[1]
    assert "has no test split to score" in cli("score", *flags, status=2)[1]


@pytest.mark.parametrize("separator", [" ", "\t", ",", ", "])
def test_score_takes_several_numbers_a_line(cli, separator):
    data = ["--data", save("a.csv", x=np.arange(60) / 4, y=np.arange(60) / 8), "--label=x,y"]
    data.append("--test-size=0.2")
    rows = map(json.loads, cli("data", "--rows", *data)[0].splitlines())
    labels = [row["label"] for row in rows if row["split"] == "test"]
    Path("p.txt").write_text("".join(f"{x}{separator}{-y}\n" for x, y in labels))
    scores = json.loads(cli("score", *data, "--metric=pearson", "--json", "p.txt")[0])["metrics"]
    assert scores == pytest.approx({"pearson:x": 100, "pearson:y": -100})


def test_rows_that_are_cut_are_counted(cli, one_layer):
    texts = ["my " * 7, "my " * 6] + [f"{n}" for n in range(38)]  # with 2 special tokens: 9 and 8
    data = save("a.csv", text=texts, label=[0, 1] * 20, part=["train"] * 36 + ["dev", "test"] * 2)
    flags = ["--objective=ce", "--model", one_layer.name, "--set=max_tokens=8", "--dry-run"]
    out, _ = cli("train", "--data", data, "--split-column=part", *flags)
    assert "rows cut at 8 tokens: 1 in train." in out


@pytest.mark.slow
def test_one_study_of_a_regression_on_pairs_and_of_awkward_class_names(
    one_layer, cli, store, tmp_path
):
    texts = [row["text"] for row in load_task("demo").records()]
    asks = np.array(["?" in text for text in texts])
    prices = 50_000 + 9_000 * asks + np.arange(320)
    save(tmp_path / "a.csv", second=texts, price=prices, kind=np.where(asks, "<a/../b?>", "c"))
    common = "data: a.csv\ntext_pair: second\n"
    (tmp_path / "price.yaml").write_text(common + "label: price\n")
    (tmp_path / "kind.yaml").write_text(common + "label: kind\nmetric: 'f1:<a/../b?>'\n")
    arguments = ["search", "--task=price.yaml,kind.yaml", "--objective=spc", "--preset=cpu"]
    arguments += ["--model", one_layer.name, "--trials=1", "--seeds=1", "--out=study"]
    arguments += ["--concurrency=1", "--set"]
    arguments += ["beta=0.001", "normalize=false", "batch_size=16", "learning_rate=0.004"]

    _, err = cli(*arguments, "epochs=12", "patience=12", "weight_decay=0")

    study = tmp_path / "study"
    price, kind = read_json(study / "report/report.json")["results"]
    assert kind["metrics"] == ["f1:<a/../b?>"]
    assert "cannot log" not in err
    assert len(mlflow_runs(tmp_path)[2]) == 4
    stored = [json.loads(line) for line in (study / "data/price.jsonl").read_text().splitlines()]
    rows = read_csv(study / "predictions/price/spc/seed-0.csv")
    labels, guesses = (
        np.array([float(row[key]) for row in rows]) for key in ("label", "prediction")
    )
    assert (len(stored), labels.tolist()) == (
        320,
        [r["label"] for r in stored if r["split"] == "test"],
    )
    pearson = 100 * stats.pearsonr(labels, guesses).statistic
    assert price["test_metrics"]["pearson"]["mean"] == pytest.approx(pearson)
    assert np.abs(labels - guesses).mean() < 0.5 * np.abs(labels - labels.mean()).mean()
