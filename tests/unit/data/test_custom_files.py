"""A file as people really save it gives the same rows as a clean one, or a clear refusal."""

import csv
import io
import json
from pathlib import Path

import datasets
import openpyxl
import pandas
import pytest
from support import run

TEXTS = ["NA", "None", "007", "1.50", "café – “nice”", 'say "hi", twice; go', "two\nlines", "a\tb"]
ROWS = [(text, "pos") for text in TEXTS] + [(f"row {n}", ["neg", "pos"][n % 2]) for n in range(32)]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
FRAME = pandas.DataFrame(RECORDS)


def delimited(rows=ROWS, header=("text", "label"), delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows([header, *rows])
    return text.getvalue()


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)


CLEAN = delimited()
TEXT_FORMS = {
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16-no-mark.csv": CLEAN.encode("utf-16-be"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "no-final-newline.csv": CLEAN.rstrip(),
    "semicolons.csv": delimited(delimiter=";"),
    "sep-line.csv": "sep=;\n" + delimited(delimiter=";"),
    "title.csv": 'Reviews, "2026\nExported by the shop,,\n\n' + CLEAN,
    "empty-rows.csv": CLEAN.replace("row 5,", "\n,\n  \nrow 5,") + ",\n\n",
    "headers.CSV": delimited(header=(" TEXT ", "Label\xa0")),
    "all-quoted.csv": delimited(quoting=csv.QUOTE_ALL),
    "trailing-separator.csv": delimited([(*row, "") for row in ROWS], ("text", "label", "")),
    "index-column.csv": FRAME.to_csv(),
    "label-spellings.csv": CLEAN.replace("1,pos", "1, POS ").replace("2,neg", "2,Neg."),
    "tabs.tsv": delimited(delimiter="\t"),
    "excel-unicode.txt": delimited(delimiter="\t").replace("\n", "\r\n").encode("utf-16"),
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)).replace('"1.50"', "1.50") + "\n\n",
    "lines.json": "\r\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig"),
    "list.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps(FRAME.to_dict("list")),
    "pandas.json": FRAME.to_json(),
}
OTHER_FORMS = {
    "table.parquet": FRAME.to_parquet,
    "book.xlsx": lambda path: workbook(
        path, [["notes"]], [["Title"], [], ["Text", "label"], *ROWS]
    ),
    "saved": lambda path: datasets.Dataset.from_list(RECORDS).save_to_disk(path),
}


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize("name", [*TEXT_FORMS, *OTHER_FORMS])
def test_every_form_gives_the_clean_files_rows_and_splits(rows_of, name):
    clean = rows_of("--data", write("clean.csv", CLEAN))
    assert sorted((row["text"], row["label"]) for row in clean) == sorted(ROWS)
    OTHER_FORMS[name](name) if name in OTHER_FORMS else write(name, TEXT_FORMS[name])
    assert rows_of("--data", name) == clean


def test_a_tsv_without_quoting_is_refused_with_the_flag_that_reads_it(cli, rows_of):
    texts = ['"opens', "plain", 'closes"', '"Hi," she said', *(f"row {n}" for n in range(30))]
    for some in (texts, texts[:3] + texts[4:]):
        lines = "".join(f"{text}\t{n % 2}\n" for n, text in enumerate(some))
        file = write("raw.tsv", "text\tlabel\n" + lines)
        assert "--quoting none" in cli("data", "--data", file, status=2)[1]
        rows = rows_of("--data", file, "--quoting=none")
        assert sorted(row["text"] for row in rows) == sorted(some)


def test_decimal_commas(rows_of):
    content = "text;label\n" + "".join(f"row {n};{n},25\n" for n in range(30))
    labels = {row["text"]: row["label"] for row in rows_of("--data", write("a.csv", content))}
    assert labels == {f"row {n}": n + 0.25 for n in range(30)}


def test_what_is_passed_over_or_merged_is_said(cli):
    for name, note in {
        "title.csv": "passed over 3 lines above the header",
        "empty-rows.csv": "passed over 5 empty lines",
        "label-spellings.csv": "'pos', 'POS' are merged as 'pos'",
    }.items():
        assert note in cli("data", "--data", write(name, TEXT_FORMS[name]))[1]


GOOD = "".join(f"row {n},{'ab'[n % 2]}\n" for n in range(40))
HEAD = "text,label\n"
REFUSALS = {
    "column.csv": (
        "Title\nreview,stars\n" + GOOD,
        "no column 'text'. Its columns: 'review', 'stars'",
    ),
    "label.csv": (HEAD + '"two\nlines",a\nx,\n' + GOOD, "line 4: the column 'label' is empty"),
    "nan.csv": (HEAD + "x,1\ny,2\nz,NaN\n", "line 4: the column 'label' is 'NaN'"),
    "long.csv": (
        HEAD + "x, y,a\n" + GOOD,
        "line 2: the first row names 2 fields and this row has 3",
    ),
    "short.csv": (
        HEAD + GOOD + "Total\n",
        "line 42: the first row names 2 fields and this row has 1",
    ),
    "quote.csv": (HEAD + 'x,a\n"open,a\n' + GOOD, "line 3: a quote is not closed"),
    "quotes.csv": (HEAD + '"open,a\nx,b\n5 inch",b\n' + GOOD, "line 2: a quote takes in"),
    "quote.tsv": ('text\tlabel\n"a ""b"""\ta\n"open\tb\n', "line 3: a quote is not closed"),
    "header.csv": (HEAD + GOOD + HEAD + GOOD, "line 42: the header is repeated"),
    "one.csv": (HEAD + GOOD.replace(",b", ",A"), "line 2: 'a' in 'label' is the only class"),
    "few.csv": (HEAD + "x,a\ny,b\n", "too few"),
    "typo.csv": (HEAD + "x,1.5\ny,2\n" * 20 + "z,3.5x\n", "line 42: '3.5x' in 'label' is not a"),
    "commas.csv": ("text;label\nx;1,250\ny;980\n", "line 2: '1,250' in 'label' may have a mark"),
    "dots.csv": ("text;label\nx;1.250\ny;980\n", "line 2: '1.250' in 'label' may have a mark"),
    "total.csv": (HEAD + "x,1.5\ny,2\n" * 20 + "All,70\n", "line 42: '70' in 'label' is the sum"),
    "textless.csv": (HEAD + ",a\n,b\n", "'text' is empty throughout"),
    "ids.csv": (HEAD + "".join(f"x,id{n}\n" for n in range(99)), "99 different labels"),
    "huge.csv": (HEAD + "x" * 1_000_001 + ",a\n", "line 2: 'text' is over the limit"),
    "huger.csv": (HEAD + "x" * 3_000_000 + ",a\n", "line 2: a field is over the limit"),
    "classes.csv": (HEAD + "".join(f"x,c{n}\n" * 3 for n in range(10_001)), "10,000 classes"),
    "mixed.csv": ((HEAD + "café,a\n").encode() + b"caf\xe9,b\n", "only partly UTF-8"),
    "windows.csv": (CLEAN.encode("cp1252"), "says 'café – “nice”,pos', pass --encoding Windows"),
    "binary.csv": (b"PK\3\4\0\0", "binary data"),
    "empty.csv": ("", "no column 'text'"),
    "bare.csv": (HEAD, "has no rows"),
    "broken.jsonl": ('{"text": "x", "label": 1}\n{"text": oops}\n', "line 2: not valid JSON"),
    "key.jsonl": ('{"text": "x", "label": 1}\n{"text": "y"}\n', "line 2 has no column 'label'"),
    "texts.json": ('[{"text": ["x"], "label": 1}]', "record 1: 'text' holds a list"),
    "damaged.parquet": ("nonsense", "cannot read"),
    "damaged.xlsx": ("nonsense", "cannot read"),
    "old.xls": ("nonsense", "Save it as one of"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_what_is_wrong_is_refused_with_its_place(cli, name):
    content, message = REFUSALS[name]
    out, err = cli("data", "--data", write(name, content), status=2)
    error = err.splitlines()[-1]
    assert (out, error[:7]) == ("", "error: ")
    assert name in error
    assert message in error


def test_a_file_over_the_limit_is_refused_unread(cli):
    with Path("vast.csv").open("wb") as file:
        file.truncate(3 * 2**30)
    assert "over the limit of 2 GiB" in cli("data", "--data", "vast.csv", status=2)[1]


def test_a_workbook_with_two_fitting_sheets_is_ambiguous(cli):
    workbook("two.xlsx", *[[["text", "label"], *ROWS]] * 2)
    assert "several sheets" in cli("data", "--data", "two.xlsx", status=2)[1]


def test_a_folder_of_splits(cli, rows_of):
    write("d/reviews_train.csv", CLEAN)
    write("d/dev.jsonl", "\n".join(map(json.dumps, RECORDS[-4:])))
    write("d/notes.txt", "about")
    for shard in (0, 1):
        write(f"d/test-{shard}-of-2.tsv", f"text\tlabel\nnew {shard}\tNEG\n")
    out, err = cli("data", "--data=d", "--json")
    assert json.loads(out)["rows"] == {"train": 36, "validation": 4, "test": 2}
    assert "is not read (1): notes.txt" in err
    assert "left out 4 of 40 training rows" in err
    assert "no test row: pos (0)" in err

    write("d/test-1-of-2.tsv", "text\tlabel\nnew\tmaybe\n")
    message = "test-1-of-2.tsv, line 2: the label 'maybe' is not in the train split"
    assert message in cli("data", "--data=d", status=2)[1]
    write("d/train.csv", CLEAN)
    assert "are both the train split" in cli("data", "--data=d", status=2)[1]


@pytest.mark.parametrize("declared", [True, False])
def test_an_unlabelled_test_split_is_refused_or_replaced(cli, rows_of, declared):
    label = datasets.ClassLabel(names=["pos", "neg"]) if declared else datasets.Value("int64")
    features = datasets.Features(text=datasets.Value("string"), label=label)
    parts = {
        split: datasets.Dataset.from_dict(
            {"text": [f"{split} {n}" for n in range(len(labels))], "label": labels}, features
        )
        for split, labels in {"train": [0, 1] * 20, "validation": [0, 1], "test": [-1] * 3}.items()
    }
    datasets.DatasetDict(parts).save_to_disk("glue")
    assert "row 1: the test split is unlabelled" in cli("data", "--data=glue", status=2)[1]

    out, err = cli("data", "--data=glue", "--skip-unlabelled", "--json")
    assert sum(json.loads(out)["rows"].values()) == 42
    assert json.loads(out)["labels"] == (["pos", "neg"] if declared else ["0", "1"])
    assert "skipped 3 rows" in err


def test_a_hub_dataset_with_a_config(tmp_path):
    """`datasets` reads a folder laid out as a Hub repository just as it reads the Hub."""
    card = "---\nconfigs:\n- config_name: en\n  data_files: en.parquet\n"
    write(tmp_path / "repo/README.md", card + "- config_name: de\n  data_files: de.parquet\n---\n")
    FRAME.to_parquet(tmp_path / "repo/en.parquet")
    FRAME[:30].to_parquet(tmp_path / "repo/de.parquet")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "cache")}
    facts = json.loads(run(["data", "--data=hf:repo:de", "--json"], tmp_path, **offline).stdout)
    assert (facts["task"], sum(facts["rows"].values())) == ("repo-de", 30)
    done = run(["data", "--data=hf:nobody/nothing"], tmp_path, status=2, **offline)
    assert "cannot load hf:nobody/nothing" in done.stderr
