"""Files that could lose rows, garble texts or hide data are read whole, or refused with a cure."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIXTURES, read_csv

from infotune.data import text_files
from infotune.data.custom.files import read_file
from infotune.data.custom.table import Table
from infotune.errors import UsageError
from infotune.request.data import ReadOptions

CASES = FIXTURES / "cases"
MODEL = FIXTURES / "model-format-3"
FORTY = "text,label\n" + "".join(f"row {n},{'ab'[n % 2]}\n" for n in range(40))


def written(rows, delimiter, **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def zipped(content, name="rows.csv"):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return stream.getvalue()


def sheet_of(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def frame(rows):
    return pd.DataFrame(rows[1:], columns=rows[0])


WRITERS = {
    "commas.csv": lambda rows: written(rows, ",").encode(),
    "semicolons.csv": lambda rows: written(rows, ";").encode("utf-16"),
    "quoted.csv": lambda rows: written(rows, "|", quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "tabs.tsv": lambda rows: written(rows, "\t").encode(),
    "a.csv.gz": lambda rows: gzip.compress(written(rows, ",").encode()),
    "a.tsv.bz2": lambda rows: bz2.compress(written(rows, "\t").encode()),
    "a.jsonl.xz": lambda rows: lzma.compress(WRITERS["a.jsonl"](rows)),
    "a.zip": lambda rows: zipped(written(rows, ",")),
    "a.jsonl": lambda rows: frame(rows).to_json(orient="records", lines=True).encode(),
    "a.json": lambda rows: frame(rows).to_json(force_ascii=False).encode(),
    "a.parquet": lambda rows: frame(rows).to_parquet(),
    "a.xlsx": sheet_of,
}
PIECES = ["a", "b", " ", ",", ";", "\t", "|", '"', '""', "\n", "'", "é", "\u2028", ",a\n", "\tb\n"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


def table_in(file, content, **options):
    file.write_bytes(content)
    table = Table(str(file), ["text", "label"], ReadOptions(**options))
    return table.fill(lambda table: read_file(file, table))


def with_labels(texts, order):
    rows = [{"id": str(n), "text": text, "label": "ab"[n % 2]} for n, text in enumerate(texts)]
    return [order, *([row[name] for name in order] for row in rows)]


ORDERS = st.sampled_from([["text", "label"], ["label", "text"], ["id", "text", "label"]])


@pytest.mark.parametrize("name", WRITERS)
@given(texts=st.lists(TEXTS, min_size=1, max_size=8), order=ORDERS)
@settings(max_examples=60)
def test_a_random_table_gives_every_row_or_a_refusal(tmp_path_factory, name, texts, order):
    file = tmp_path_factory.getbasetemp() / name
    content = WRITERS[name](with_labels(texts, order))
    try:
        table = table_in(file, content)
    except UsageError as refusal:  # a text that looks like several rows is ambiguous
        if "--quoting csv" not in str(refusal):
            raise
        table = table_in(file, content, quoting="csv")
    assert table.columns["text"] == [text.strip() for text in texts]
    assert table.columns["label"] == ["ab"[n % 2] for n in range(len(texts))]


@pytest.mark.parametrize("mark", ",\t")
@given(
    texts=st.lists(st.text('ab "', max_size=5), min_size=3, max_size=9).map(
        lambda texts: ["first", "second", *texts]
    ),
    order=ORDERS,
)
@settings(max_examples=200)
def test_a_table_joined_without_quoting_loses_no_row(tmp_path_factory, mark, texts, order):
    content = "".join(mark.join(row) + "\n" for row in with_labels(texts, order)).encode()
    file = tmp_path_factory.getbasetemp() / "joined.csv"
    try:
        table = table_in(file, content)
    except UsageError:
        table = table_in(file, content, quoting="none")
        assert table.columns["text"] == [text.strip() for text in texts]
    assert table.columns["label"] == ["ab"[n % 2] for n in range(len(texts))]


def test_stray_quotes_take_no_rows(cli, rows_of):
    tweets = CASES / "stray-quotes/tweets.tsv"
    assert "--quoting none" in cli("data", "--data", tweets, status=2)[1]
    rows = rows_of("--data", tweets, "--quoting=none")
    assert len(rows) == 40
    assert {'"Best ever, he said', 'the screen is 15"'} < {row["text"] for row in rows}
    scores = CASES / "stray-quotes/scores.csv"
    err = cli("data", "--data", scores, status=2)[1]
    assert "line 7: a quote takes in the rows up to line 10" in err
    assert len(rows_of("--data", scores, "--quoting=none")) == 40
    predict = ["predict", MODEL, CASES / "stray-quotes/one-column.csv", "--out=out.csv"]
    assert "line 3: a quote takes in" in cli(*predict, status=2)[1]
    cli(*predict, "--quoting=none")
    assert len(read_csv(Path("out.csv"))) == 5


def test_a_text_that_is_a_columns_name_is_no_header(cli):
    predict = ["predict", MODEL, CASES / "false-header/messages.csv", "--out=out.csv"]
    assert "no column 'text'. Its columns: 'id', 'message'" in cli(*predict, status=2)[1]
    cli(*predict, "--text=message")
    assert len(read_csv(Path("out.csv"))) == 22


@pytest.mark.parametrize("encoding", ["cp1250", "cp1251", "gbk", "shift_jis"])
def test_a_code_page_gives_the_right_text(cli, rows_of, encoding):
    file = CASES / f"code-pages/{encoding}.csv"
    Path("clean.csv").write_text(file.read_text(encoding), "utf-8")
    clean = rows_of("--data=clean.csv")
    [guess] = re.findall(r"pass --encoding (\S+)\. ", cli("data", "--data", file, status=2)[1])
    for name in (guess, encoding):
        assert rows_of("--data", file, "--encoding", name) == clean
    assert "not valid utf-8" in cli("data", "--data", file, "--encoding=utf-8", status=2)[1]


@pytest.mark.parametrize(("label", "encoding"), [("да", "cp1251"), ("şikayet", "cp1254")])
def test_a_few_words_in_a_code_page_are_never_guessed_at(cli, rows_of, label, encoding):
    Path("a.csv").write_text(FORTY.replace(",b", f",{label}"), encoding)
    assert "line 3: not valid utf-8. If it says" in cli("data", "--data=a.csv", status=2)[1]
    assert {row["label"] for row in rows_of("--data=a.csv", "--encoding", encoding)} == {"a", label}
    assert "--encoding" in cli("data", "--data", CASES / "code-pages/gbk-euro.csv", status=2)[1]


@pytest.mark.parametrize("text", ["\x1b[31mred\x1b[0m é", "~{ é", "+AGEA- é", "\x07\x08 é", "😀"])
def test_utf_8_is_never_taken_for_something_else(tmp_path, monkeypatch, text):
    content = (FORTY + f"{text},a\n" * 3).encode()
    for seen in [99, *range(len(content) - 8, len(content) + 1)]:  # it may end inside a character
        monkeypatch.setattr(text_files, "_BYTES_TO_DETECT", seen)
        assert table_in(tmp_path / "a.csv", content).columns["text"][-1] == text


def test_every_file_of_a_folder_is_read_or_named(cli):
    facts = json.loads(cli("data", "--data", CASES / "unread-split", "--json")[0])
    with gzip.open(CASES / "unread-split/test.csv.gz", "rt") as lines:
        assert facts["rows"]["test"] == len(list(lines)) - 1
    Path("d/more").mkdir(parents=True)
    for name in ("train.csv", "test.xls", "extra.csv"):
        Path("d", name).write_text(FORTY)
    err = cli("data", "--data=d")[1]
    assert "is not read (3): extra.csv, more, test.xls" in err


def test_an_archive_with_several_files_or_a_damaged_one(cli):
    with zipfile.ZipFile("two.zip", "w") as archive:
        archive.writestr("train.csv", FORTY)
        archive.writestr("test.csv", FORTY)
    assert "holds 2 files" in cli("data", "--data=two.zip", status=2)[1]
    Path("cut.csv.gz").write_bytes(gzip.compress(FORTY.encode())[:-9])
    assert "cannot unpack cut.csv.gz" in cli("data", "--data=cut.csv.gz", status=2)[1]


def test_a_sheet_that_is_left_out_is_named_and_an_error_cell_is_refused(cli):
    assert "only the sheet" in cli("data", "--data", CASES / "workbooks/two.xlsx")[1]
    err = cli("data", "--data", CASES / "workbooks/errors.xlsx", status=2)[1]
    assert "row 3: the cell A3 holds #NAME?" in err
    Path("a.xlsx").write_bytes(sheet_of([["text", "label"], ["x", "a"], ["y", "#REF!"]]))
    assert "the cell B3 holds #REF!" in cli("data", "--data=a.xlsx", status=2)[1]


@pytest.mark.parametrize(
    ("name", "text", "label", "labels"),
    [("news.csv", 2, 1, {1, 2}), ("claims.tsv", 3, 2, {"good", "bad"})],
)
def test_a_file_with_no_header(cli, rows_of, name, text, label, labels):
    file, quoting = CASES / "no-header" / name, f"--quoting={'none' if 'tsv' in name else 'csv'}"
    assert "pass --no-header" in cli("data", "--data", file, status=2)[1]
    rows = rows_of(
        "--data",
        file,
        "--no-header",
        quoting,
        "--text",
        text,
        "--label",
        label,
    )
    assert (len(rows), {row["label"] for row in rows}) == (40, labels)
    first = "1" if 1 in labels else "good"
    err = cli("data", "--data", file, "--text=the kettle was great", "--label", first, quoting)[1]
    assert "If the first row is no header, pass --no-header" in err


def test_a_test_file_with_no_labels(cli):
    data = ["data", "--data", CASES / "unlabelled-test", "--label=target", "--json"]
    assert "Pass --skip-unlabelled to cut a new test split" in cli(*data, status=2)[1]
    out, err = cli(*data, "--skip-unlabelled")
    assert sum(json.loads(out)["rows"].values()) == 40
    assert "test.csv is not used" in err


def test_fields_in_unnamed_columns(cli):
    flags = ["--data", CASES / "unnamed-columns/sms.csv", "--text=v2", "--label=v1"]
    assert "line 9: the first row names 2 fields" in cli("data", *flags, status=2)[1]


def test_fasttext_and_a_folder_for_each_class_give_a_tables_rows(cli, rows_of):
    lines = (CASES / "fasttext/train.txt").read_text().splitlines()
    wanted = sorted(tuple(line.removeprefix("__label__").split(" ", 1)) for line in lines)
    for number, (label, text) in enumerate(wanted):
        Path("classes", label).mkdir(parents=True, exist_ok=True)
        Path("classes", label, f"{number}.txt").write_text(text)
    Path("classes/good/photo.png").write_bytes(b"\0")
    for data in (CASES / "fasttext", CASES / "fasttext/train.txt", "classes"):
        assert sorted((row["label"], row["text"]) for row in rows_of("--data", data)) == wanted
    assert "is not read (1): good/photo.png" in cli("data", "--data=classes")[1]


def test_class_ids_with_a_gap_need_the_kind(cli):
    data = ["data", "--data", CASES / "class-ids/gap.csv", "--json"]
    assert "Pass --kind classification" in cli(*data, status=2)[1]
    facts = json.loads(cli(*data, "--kind=classification")[0])
    assert (facts["kind"], len(facts["labels"])) == ("classification", 76)


def test_a_class_with_no_test_row_counts_only_where_a_metric_names_it(cli):
    data = ["--data", CASES / "class-absent/d.csv", "--split-column=part"]
    assert "macro_f1: 100.00" in cli("score", *data, CASES / "class-absent/perfect.txt")[0]
