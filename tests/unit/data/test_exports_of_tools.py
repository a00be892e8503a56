"""What other tools write gives the right rows, or advice that works."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FIXTURES, read_csv

from infotune.config import Joining
from infotune.data.builtin import load_task
from infotune.data.custom.arrow import read_frame
from infotune.data.custom.files import read_file
from infotune.data.custom.table import Table
from infotune.data.inputs import InputBuilder, joining_code
from infotune.study.files import write_csv

EXPORTS = FIXTURES / "cases/exports"
DEMO = pd.DataFrame(load_task("demo").records())[["text", "label"]]
SURVEY = ["--text=What went wrong?", "--label=Which team should answer?"]
CHAT = ["--text=messages.1.content", "--label=messages.2.content"]


def facts_of(cli, *flags):
    facts = json.loads(cli("data", "--json", *flags)[0])
    return sum(facts["rows"].values()), facts["kind"], len(facts["labels"])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("numpy-bools.csv", "multilabel"),
        ("merged-labels.xlsx", "classification"),
        ("orient-index.json", "classification"),
    ],
)
def test_it_reads_as_it_is(cli, name, kind):
    assert facts_of(cli, "--data", EXPORTS / name) == (180, kind, 3)


@pytest.mark.parametrize("orient", ["index", "split", "columns", "table", "records"])
def test_every_json_of_pandas(cli, rows_of, orient):
    DEMO.to_csv("a.csv")
    DEMO.rename(columns={"text": "body"}).to_json("a.json", orient=orient)
    assert "'body'" in cli("data", "--data=a.json", status=2)[1]
    assert rows_of("--data=a.json", "--text=body") == rows_of("--data=a.csv")


@pytest.mark.parametrize(
    ("name", "flags", "said", "cure", "facts"),
    [
        (
            "doccano-partly-done.jsonl",
            [],
            "--skip-unlabelled",
            ["--skip-unlabelled"],
            (120, "classification", 3),
        ),
        ("votes.jsonl", [], "as votes would", ["--kind=multilabel"], (180, "multilabel", 3)),
        ("openai-chat.jsonl", [], "'messages.1.content'", CHAT, (180, "classification", 3)),
        (
            "two-coded-columns.csv",
            ["--label=topic,channel"],
            "--kind regression",
            ["--label=topic,channel", "--kind=regression"],
            (180, "regression", 2),
        ),
        (
            "two-label-columns.csv",
            ["--label=team,topic"],
            "give --label only one",
            ["--label=topic"],
            (180, "classification", 3),
        ),
    ],
)
def test_the_advice_works(cli, name, flags, said, cure, facts):
    assert said in cli("data", "--data", EXPORTS / name, *flags, status=2)[1]
    assert facts_of(cli, "--data", EXPORTS / name, *cure) == facts


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("surveymonkey.csv", SURVEY),
        ("surveymonkey-wide.csv", SURVEY),
        ("qualtrics.csv", ["--text=Q1", "--label=Q2"]),
    ],
)
def test_a_second_header_is_named(cli, name, flags):
    err = cli("data", "--data", EXPORTS / name, *flags, status=2)[1]
    assert "line 2: " in err
    assert "second header" in err


def test_an_empty_list_is_no_label_unless_labelling_may_have_stopped(cli):
    lists = [json.dumps(each) for each in (["a"], ["a", "b"], [], ["b"])] * 80
    DEMO.assign(label=lists).to_csv("a.csv")
    assert facts_of(cli, "--data=a.csv") == (320, "multilabel", 2)
    DEMO.assign(label=sorted(lists)).to_csv("a.csv")
    assert "line 242: this row's labels are empty" in cli("data", "--data=a.csv", status=2)[1]
    assert facts_of(cli, "--data=a.csv", "--skip-unlabelled") == (240, "multilabel", 2)
    assert facts_of(cli, "--data=a.csv", "--kind=multilabel") == (320, "multilabel", 2)


@pytest.mark.parametrize(
    "labels", [np.arange(320) // 4, np.arange(320) // 2 * 7, np.arange(320) % 30]
)
def test_whole_numbers_that_repeat_need_the_kind(cli, labels):
    DEMO.assign(label=labels).to_csv("a.csv")
    assert "--kind classification or --kind regression" in cli("data", "--data=a.csv", status=2)[1]


@pytest.mark.parametrize("marks", [",.", ".,"])
def test_numbers_with_marks_for_thousands(cli, rows_of, marks):
    prices = 624.22 + 25 * np.arange(320)
    cells = [f"{each:,.2f}".translate(str.maketrans(",.", marks)) for each in prices]
    DEMO.assign(label=cells).to_csv("a.csv")
    assert sorted(row["label"] for row in rows_of("--data=a.csv")) == pytest.approx(prices)
    DEMO.assign(label=[f"${n % 50}" for n in range(320)]).to_csv("a.csv")
    assert "Write all numbers like 1234.5" in cli("data", "--data=a.csv", status=2)[1]


@given(st.lists(st.text("'@-=+ a1", min_size=1).map(str.strip).filter(bool), min_size=1))
def test_what_infotune_writes_it_reads_back(tmp_path_factory, texts):
    write_csv(
        file := tmp_path_factory.getbasetemp() / "out.csv", ["text", "n"], [[t, 1] for t in texts]
    )
    table = Table("out.csv", ["text", "n"])
    assert table.fill(lambda table: read_file(file, table)).columns["text"] == texts


def test_a_guarded_label_is_the_same_class(cli, rows_of):
    rows = DEMO.assign(label=["'@sales", "@sales", "'-spam", "ok"] * 80)
    rows.to_csv("a.csv")
    assert Counter(row["label"] for row in rows_of("--data=a.csv")) == {
        "@sales": 160,
        "-spam": 80,
        "ok": 80,
    }
    rows.to_parquet("a.parquet")
    assert facts_of(cli, "--data=a.parquet") == (320, "classification", 3)
    Path("b.csv").write_text("text\n@amy hello\n")
    cli("predict", FIXTURES / "model-format-3", "b.csv", "--out=c.csv")
    cli("predict", FIXTURES / "model-format-3", "c.csv", "--out=d.csv")
    assert read_csv(Path("c.csv")) == read_csv(Path("d.csv"))


def test_an_empty_cell_changes_no_other_rows_input(rows_of):
    joining = Joining(text=("stars", "text"), whole_numbers=True)
    rows = DEMO.assign(stars=[3, None] * 160)
    table = Table("frame", joining.columns).fill(lambda table: read_frame(rows, table))
    [text, *_], _ = InputBuilder(joining)(table.columns)
    exec(joining_code(joining), names := {"row": {"stars": "3.0", "text": DEMO.text[0]}})
    rows.to_csv("a.csv")
    assert text == names["text"] == f"stars: 3\ntext: {DEMO.text[0]}"
    assert text in [row["text"] for row in rows_of("--data=a.csv", "--text=stars,text")]


@pytest.mark.parametrize("rare", ["fraud", "spam"])
def test_two_classes_rank_by_the_rarer(cli, rare):
    DEMO.assign(label=np.where(DEMO.index % 10, "normal", rare)).to_csv("a.csv")

    def metrics(*flags):
        flags = ["--data=a.csv", "--json", "--metric=average_precision,f1", *flags]
        return json.loads(cli("data", *flags)[0])["metrics"]

    assert metrics() == [f"average_precision:{rare}", f"f1:{rare}"]
    assert metrics("--positive=Normal") == ["average_precision:normal", "f1:normal"]
    assert "'normal'" in cli("data", "--data=a.csv", "--positive=norml", status=2)[1]
    assert "needs two classes" in cli("data", "--task=demo", "--positive=billing", status=2)[1]


def test_a_small_split_asks_for_more_rows(cli):
    DEMO.to_csv("a.csv")
    assert "the test split has only" in cli("data", "--data=a.csv", "--folds=1")[1]
    DEMO[::5].to_csv("a.csv")
    assert "the data has only 64 rows" in cli("data", "--data=a.csv")[1]
