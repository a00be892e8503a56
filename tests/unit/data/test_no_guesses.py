"""What labelling tools write is read, and what a file leaves open is refused with a cure."""

import json
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from support import FIXTURES, read_csv

from infotune.data.custom import table

FILES = FIXTURES / "cases/files"
MODEL = FIXTURES / "model-format-3"


def labels_of(rows):
    return Counter(json.dumps(row["label"]) for row in rows)


@pytest.mark.parametrize(
    ("name", "flags", "count"),
    [
        ("tabs.txt", [], 24),
        ("quoted.tsv", ["--copy=id"], 25),
        ("stray-quote.csv", ["--quoting=none"], 5),
    ],
)
def test_predict_reads_the_rows_that_a_file_has(cli, name, flags, count):
    _, err = cli("predict", MODEL, FILES / name, "--out=out.csv", *flags)
    rows = read_csv(Path("out.csv"))
    assert (len(rows), "warning" in err) == (count, False)
    assert not any(row["text"].endswith("\tbilling") for row in rows)


def test_line_breaks_in_texts_need_no_flag(cli):
    texts = ["Hello,\nwhere is it", "Hi,\n\nit broke", "thanks"]
    pd.DataFrame({"text": texts}).to_csv("a.csv")
    assert "warning" not in cli("predict", MODEL, "a.csv", "--out=out.csv")[1]
    assert [row["text"] for row in read_csv(Path("out.csv"))] == texts


def test_an_id_comes_back_as_it_was_and_a_formula_does_not(cli):
    Path("a.csv").write_text((FILES / "ids.csv").read_text() + "-cmd|'/c calc'!A0,-x\n")
    cli("predict", MODEL, "a.csv", "--out=out.csv", "--copy=id")
    rows = read_csv(Path("out.csv"))
    assert [row["id"] for row in rows] == ["-aX9_k2", "+4915112345 x", "'-cmd|'/c calc'!A0"]
    assert [row["text"][:2] for row in rows] == ["'@", "I ", "'-"]


@pytest.mark.parametrize(
    ("arguments", "said", "cure"),
    [
        ("stray-quote.csv --label=user", "line 2: a quote takes in the rows up to line 5", None),
        ("spill.csv", "line 26: the first row names 2 fields and this row has 4", None),
        ("one-comma.csv", "line 2: 'billing,account' in 'label' may be", "--label-separator=,"),
        ("codes.csv", "--kind classification or --kind regression", "--kind=classification"),
        ("not-available.csv", "line 4: the column 'label' is '#N/A'", "--skip-unlabelled"),
        ("formulas.xlsx", "the formula in A2 has no value", None),
        ("no-delimiter.txt --no-header --text=2 --label=1", "name the --delimiter", None),
        ("label-studio.json --text=body", "'data.text'", None),
    ],
)
def test_what_is_left_open_is_refused(cli, arguments, said, cure):
    name, *flags = arguments.split()
    err = cli("data", "--data", FILES / name, *flags, status=2)[1]
    assert said in err
    assert "--no-header" not in err
    if cure:
        cli("data", "--data", FILES / name, *flags, cure)


def test_an_empty_cell_among_joined_labels_is_not_guessed_at(cli, rows_of):
    pd.DataFrame({"text": range(40), "label": ["a", "b", "a,b", ""] * 10}).to_csv("a.csv")
    assert "line 5: this row's labels are empty" in cli("data", "--data=a.csv", status=2)[1]
    assert labels_of(rows_of("--data=a.csv", "--kind=multilabel"))["[]"] == 10
    assert len(rows_of("--data=a.csv", "--skip-unlabelled")) == 30


def test_a_folder_of_unlabelled_texts_is_no_class(cli, rows_of):
    for folder in ("train/pos", "train/neg", "train/unsup", "test/pos", "test/neg"):
        Path("d", folder).mkdir(parents=True)
        for number in range(6):
            Path("d", folder, f"{number}.txt").write_text(f"{folder} {number}")
    assert "train/unsup/0.txt" in cli("data", "--data=d", status=2)[1]
    assert labels_of(rows_of("--data=d", "--skip-unlabelled")) == {'"pos"': 12, '"neg"': 12}


def test_prodigys_rejected_labels_are_no_examples(rows_of):
    records = map(json.loads, (FILES / "prodigy.jsonl").read_text().splitlines())
    wanted = {(each["text"], each["label"]) for each in records if each["answer"] == "accept"}
    rows = rows_of("--data", FILES / "prodigy.jsonl")
    assert (len(rows), {(row["text"], row["label"]) for row in rows}) == (20, wanted)


def test_label_studios_json(cli, rows_of):
    file = FILES / "label-studio.json"
    rows = rows_of("--data", file)
    assert {(row["text"].split()[0], row["label"]) for row in rows} == {
        ("broken", "bad"),
        ("lovely", "good"),
    }
    for label in ("mood", "annotations.0.result.0.value.choices"):
        assert rows_of("--data", file, "--text=data.text", "--label", label) == rows
    tasks = json.loads(file.read_text())
    tasks[0]["annotations"][0]["was_cancelled"] = True
    Path("a.json").write_text(json.dumps(tasks))
    assert "record 1: the column 'label' is empty" in cli("data", "--data=a.json", status=2)[1]
    tasks[2]["annotations"] += tasks[1]["annotations"]
    Path("a.json").write_text(json.dumps(tasks))
    assert "record 3: its annotations differ" in cli("data", "--data=a.json", status=2)[1]


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ("label-studio.csv", ["delivery", "price"]),
        ("label-studio.csv --label-separator=,", ["delivery", "price"]),
        ("jira.csv --text=Summary --label=Labels", ["design", "speed"]),
    ],
)
def test_several_labels_as_tools_write_them(rows_of, arguments, names):
    name, *flags = arguments.split()
    wanted = {json.dumps(each): 10 for each in (names[:1], names[1:], names)}
    assert labels_of(rows_of("--data", FILES / name, *flags)) == wanted


@pytest.mark.parametrize("values", [[0, 1], ["0", "1"], [True, False], [0.5, 1.5]])
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_label_keeps_the_type_that_its_file_gives_it(rows_of, values, suffix):
    rows, file = pd.DataFrame({"text": range(40), "label": values * 20}), f"a.{suffix}"
    rows.to_parquet(file) if suffix == "parquet" else rows.to_json(
        file, orient="records", lines=True
    )
    found = labels_of(rows_of("--data", file, "--kind=classification"))
    assert found == dict.fromkeys(map(json.dumps, values), 20)


def test_too_many_rows_or_characters_are_refused(cli, monkeypatch):
    assert (
        "limit of 1,000,000,000 characters"
        in cli("data", "--data", FILES / "repeated-text.xlsx", status=2)[1]
    )
    monkeypatch.setattr(table, "MAX_ROWS", 320)
    cli("data", "--data", FILES / "codes.csv", "--kind=regression")
    monkeypatch.setattr(table, "MAX_ROWS", 319)
    assert "over the limit of 319 rows" in cli("data", "--data", FILES / "codes.csv", status=2)[1]
