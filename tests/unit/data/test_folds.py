"""Which data gets folds, what a fold keeps together, and how corrected labels come back."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import in_letters

from infotune.config import Target
from infotune.data.builtin import load_task
from infotune.data.custom import held_out
from infotune.data.dataset import NO_FOLD
from infotune.data.folds import benchmark_in_folds, cut_folds


def table(rows, classes="ab"):
    numbers = np.arange(rows)
    texts = [f"text {in_letters(n)}" for n in numbers]
    labels = np.array([*classes])[numbers % len(classes)]
    return pd.DataFrame({"text": texts, "label": labels, "at": numbers, "user": numbers // 3})


@pytest.fixture
def facts(cli):
    return lambda *flags: json.loads(cli("data", "--json", *flags)[0])


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_units_whole_and_leave_every_class_to_train_on(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(12, 200, p=(shares := 0.6 ** np.arange(12)) / shares.sum())
    units = rng.integers(rng.choice([40, 150, 10_000]), size=200)
    target = Target(kind="classification", names=(*"abcdefghijkl",), metrics=("accuracy",))
    folds = cut_folds(labels, units, 5, target)
    assert pd.Series(folds).groupby(units).nunique().max() == 1
    for fold in range(5):
        assert set(labels[folds != fold]) == set(labels)
    assert np.ptp(np.bincount(folds[folds != NO_FOLD])) <= 2 * np.bincount(units).max()


def test_single_rows_are_spread_as_evenly_as_can_be():
    labels = np.repeat(range(77), 8)
    target = Target(kind="classification", names=(*map(str, range(77)),), metrics=("accuracy",))
    folds = cut_folds(labels, np.random.default_rng(0).permutation(616), 5, target)
    assert set(pd.crosstab(labels, folds).to_numpy().ravel()) == {1, 2}
    assert set(np.bincount(folds)) == {123, 124}


@pytest.mark.parametrize(
    ("rows", "flags", "folds", "has_test"),
    [
        (64, [], 5, False),
        (8, [], 4, False),
        (1200, [], 5, True),
        (64, ["--folds=1"], 1, True),
        (64, ["--folds=3"], 3, False),
        (64, ["--test-size=0.2"], 5, True),
        (64, ["--validation-size=0.2"], 1, True),
        (64, ["--time=at"], 1, True),
        (1200, ["--test-size=0"], 5, False),
        (held_out.MOST_ROWS_FOR_FOLDS + 1, [], 1, True),
        (held_out.MOST_ROWS_FOR_FOLDS + 1, ["--test-size=0"], 5, False),
    ],
)
def test_the_size_and_the_flags_decide(facts, rows, flags, folds, has_test):
    table(rows).to_csv("a.csv")
    found = facts("--data=a.csv", *flags)
    assert (found["folds"], bool(found["rows"]["test"])) == (folds, has_test)
    assert sum(found["rows"].values()) == rows


def test_a_handful_of_rows_in_each_of_many_classes_are_all_trained_on(facts):
    table(640, [f"class {in_letters(n)}" for n in range(80)]).to_csv("a.csv")
    assert facts("--data=a.csv")["rows"]["test"] == 0


def test_splits_that_were_given_stay_unless_folds_are_asked_for(facts):
    table(100).assign(part=["train"] * 70 + ["dev"] * 10 + ["test"] * 20).to_csv("a.csv")
    for source in (["--data=a.csv", "--split-column=part"], ["--task=demo"]):
        before, after = facts(*source), facts(*source, "--folds=4")
        assert (before["folds"], after["folds"]) == (1, 4)
        assert after["rows"]["test"] == before["rows"]["test"]
        assert after["rows"]["train"] == pytest.approx(3 * after["rows"]["validation"], abs=4)


def test_a_benchmarks_folds_never_change():
    """A study has no copy of them."""
    pool = benchmark_in_folds(load_task("demo"), 5).pool
    assert "".join(map(str, pool.folds[np.argsort(pool.rows)][:24])) == "341241103300243433222044"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--time=at", "--folds=5"], "--time keeps a single split"),
        (["--time=at", "--test-size=0"], "--time keeps a single split"),
        (["--validation-size=0.2", "--folds=2"], "--validation-size keeps a single split"),
        (["--folds=1", "--test-size=0"], "scores need folds"),
        (["--folds=40"], "Give --folds 20"),
        (["--folds=0"], "--folds cannot be"),
        (["--validation-size=0"], "no share"),
    ],
)
def test_what_cannot_be_cut_is_refused(cli, flags, complaint):
    table(40).to_csv("a.csv")
    assert complaint in cli("data", "--data=a.csv", *flags, status=2)[1]


def test_copies_and_groups_share_a_fold_in_any_order_of_the_rows(rows_of, cli):
    rows = table(90)
    rows.loc[60:, "text"] = rows.text[:30].str.upper().to_numpy() + " #12"
    rows.to_csv("a.csv")
    rows[::-1].to_csv("b.csv")
    folds = {row["text"]: row["fold"] for row in rows_of("--data=a.csv")}
    assert folds == {row["text"]: row["fold"] for row in rows_of("--data=b.csv")}
    assert all(folds[text] == folds[f"{text.upper()} #12"] for text in rows.text[:30])

    found = pd.DataFrame(rows_of("--data=a.csv", "--group=user")).merge(rows, on="text")
    assert found.groupby("user").fold.nunique().max() == 1
    assert found.groupby(found.text.str.lower().str.removesuffix(" #12")).fold.nunique().max() == 1
    assert f"left out {90 - len(found)} of 90" in cli("data", "--data=a.csv", "--group=user")[1]


def test_a_lone_class_and_a_very_frequent_text_are_learnt_by_every_run(rows_of):
    more = pd.DataFrame({"text": ["alone", *["thanks"] * 30], "label": ["c", *"a" * 30]})
    pd.concat([table(100), more]).to_csv("a.csv")
    kept = Counter(row["text"] for row in rows_of("--data=a.csv") if row["fold"] == NO_FOLD)
    assert kept == {"alone": 1, "thanks": 30}


def suspects(*lines, **options):
    columns = ["id"] * (len(lines[0]) > 3) + ["text", "label", "suggested"]
    pd.DataFrame(lines, columns=columns).assign(confidence=0.9).to_csv(
        "s.csv", index=False, **options
    )


@pytest.fixture
def labels_of(rows_of):
    def read(*flags):
        return Counter((r["text"], r["label"]) for r in rows_of("--data=a.csv,s.csv", *flags))

    return read


def test_a_corrected_list_changes_only_its_own_rows(labels_of, cli):
    rows = table(40).rename(columns={"label": "topic"})
    more = pd.DataFrame({"text": ["ok", "ok", "ok", "fine", "fine"], "topic": [*"aabab"]})
    pd.concat([rows, more]).to_csv("a.csv")
    suspects(("text a", "B", "b"), ("text b", "b", "a"), ("ok", "b", "a"), ("fine", "a", "a"))
    expected = Counter(zip(rows.text[1:], rows.topic[1:], strict=True))
    expected |= {("text a", "b"): 1, ("ok", "a"): 2, ("ok", "b"): 1, ("fine", "a"): 2}
    assert labels_of("--label=topic") == expected
    assert "s.csv corrects 2 labels" in cli("data", "--data=a.csv,s.csv", "--label=topic")[1]


def test_an_id_finds_a_row_and_a_class_that_loses_its_rows_is_gone(facts):
    rows = table(40)
    rows.loc[7, "label"] = "ab"
    rows.to_csv("a.csv")
    suspects((7, "as a spreadsheet has changed it", "b", "b"))
    found = facts("--data=a.csv,s.csv", "--id=at")
    assert found["labels"] == ["a", "b"]
    assert np.sum([*found["label_counts"].values()], axis=0).tolist() == [20, 20]


@pytest.mark.parametrize("options", [{}, {"encoding": "cp1252", "sep": ";"}])
def test_a_list_need_not_be_saved_like_the_data(labels_of, options):
    table(40).replace("text a", '=café, "noir"').to_csv("a.csv", encoding="cp1252")
    suspects(('\'=café, "noir"', "b", "b"), **options)
    assert labels_of("--encoding=cp1252")['=café, "noir"', "b"] == 1


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (("text a", "c", "b"), "line 2: 'c' is no class"),
        (("text a", "", "b"), "line 2: '' is no class"),
        (("another text", "a", "b"), "line 2: no row of the data has this text"),
    ],
)
def test_a_line_that_corrects_nothing_is_refused(cli, line, complaint):
    table(40).to_csv("a.csv")
    suspects(line)
    assert complaint in cli("data", "--data=a.csv,s.csv", status=2)[1]


def test_a_fault_in_a_list_is_named_as_its_own(cli):
    table(40).rename(columns={"label": "topic"}).to_csv("a.csv")
    Path("s.csv").write_text("text,label,suggested,confidence\ntext a,b,b,1\ntext b,a\n")
    assert "s.csv, line 3: " in cli("data", "--data=a.csv,s.csv", "--label=topic", status=2)[1]


def test_a_list_alone_is_data_like_any_other(facts):
    table(40).assign(suggested="a", confidence=0.9).to_csv(Path("s.csv"))
    assert sum(facts("--data=s.csv")["rows"].values()) == 40
