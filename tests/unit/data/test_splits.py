"""Splits that can be trusted, and what a study says of its data."""

import copy
import json
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FIXTURES, in_letters, read_json, split_of

from infotune.config import Reading, Target
from infotune.data.builtin import load_task
from infotune.data.copies import hashed
from infotune.data.custom.splitting import OPEN, TEST, TRAIN, VALIDATION, Size, cut_by_hash
from infotune.scoring.metrics import resampled_scores
from infotune.study.folder import Study
from infotune.trainables.data import tokenize, tokens_and_cut

CHATS = pd.DataFrame(
    {"text": f"my order {n}", "label": "ab"[n % 3 == 0], "user": f"u{n % 40}"} for n in range(400)
)
WORDS = st.lists(st.sampled_from(["my", "card", "is", "late"]), max_size=20).map(" ".join)


def splits_by(rows, key):
    found = defaultdict(set)
    for row in rows:
        found[key(row)].add(row["split"])
    return found.values()


def test_texts_that_differ_in_case_spacing_or_unicode_form_stay_together(cli, rows_of):
    rows = rows_of("--data", FIXTURES / "cases/near-duplicates/near.csv")
    assert set(map(len, splits_by(rows, lambda row: "".join(row["text"].lower().split())))) == {1}
    forms = ["café {}", "CAFE\u0301  {}", "Café\xa0{}", "ｃａｆé {}"]
    table = pd.DataFrame(
        {"text": form.format(n), "label": "ab"[n % 2], "part": part}
        for n in range(30)
        for form, part in zip(forms, ["train", "train", "dev", "test"], strict=True)
    )
    table.to_csv("a.csv")
    rows = rows_of("--data=a.csv")
    assert set(map(len, splits_by(rows, lambda row: row["text"].split()[-1]))) == {1}
    facts = json.loads(
        cli("data", "--data=a.csv", "--split-column=part", "--keep-overlap", "--json")[0]
    )
    assert set(facts["overlap"].values()) == {30}


@pytest.mark.parametrize(("classes", "folds"), [(2, 1), (77, 1), (2, 5)])
def test_more_rows_in_another_order_move_hardly_any(rows_of, classes, folds):
    labels = np.random.default_rng(0).integers(classes, size=2300)
    table = pd.DataFrame({"text": [f"row {n}" for n in range(2300)], "label": labels})
    table = table.assign(text=table.text.map(in_letters), label="c" + table.label.astype(str))
    table[:2000].to_csv("old.csv")
    table.sample(frac=1, random_state=0).to_csv("new.csv")
    both = (rows_of(f"--data={name}.csv", f"--folds={folds}") for name in ("old", "new"))
    old, new = ({row["text"]: row["split"] for row in each} for each in both)
    moves = Counter((split, new[text]) for text, split in old.items() if new[text] != split)
    assert moves["train", "test"] == 0
    assert sum(count for move, count in moves.items() if folds == 1 or "test" in move) <= 3


def test_small_data_gets_larger_shares():
    assert [Size.of(TEST, None, n, n).share for n in (1000, 2500, 10_000, 10**6)] == [
        0.2,
        0.2,
        0.1,
        0.01,
    ]


@pytest.mark.parametrize(
    ("groups", "shares"), [(10**6, [0.005, 0.01]), (100_000, [0.05, 0.01]), (2000, [0.1, 0.1])]
)
def test_large_data_holds_out_enough_groups_and_no_more(groups, shares):
    assert [Size.of(split, None, 10**6, groups).share for split in (VALIDATION, TEST)] == shares


def test_training_rows_that_are_tested_on_are_left_out(cli, rows_of):
    flags = ["--data", FIXTURES / "cases/studies/overlap.csv", "--split-column=split"]
    assert max(map(len, splits_by(rows_of(*flags, "--keep-overlap"), lambda r: r["text"]))) == 2
    rows = rows_of(*flags)
    assert max(map(len, splits_by(rows, lambda row: row["text"]))) == 1
    assert f"left out {320 - len(rows)} of" in cli("data", *flags)[1]


@pytest.mark.usefixtures("benchmarks")
def test_melds_dialogues_are_its_groups_and_its_context():
    plain, with_context = load_task("meld").splits["test"], load_task("meld", 2).splits["test"]
    assert len(set(plain.groups)) == 280
    assert with_context.texts[0] == f"speaker: Mark\ntext: {plain.texts[0]}"
    assert with_context.pairs[2] == "\n".join(["before:", *with_context.texts[1::-1]])
    assert with_context.pairs.count("before:") == 280


def test_a_group_stays_in_one_split(cli, rows_of):
    CHATS.to_csv("a.csv")

    def user(row):
        return int(row["text"].split()[-1]) % 40

    assert max(map(len, splits_by(rows_of("--data=a.csv"), user))) > 1
    rows = rows_of(*(flags := ["--data=a.csv", "--group=user", "--folds=1"]))
    assert set(map(len, splits_by(rows, user))) == {1}
    count = len({user(row) for row in rows if row["split"] == "test"})
    assert 5 <= count <= 12
    assert f"test split has only {count} groups" in cli("data", *flags)[1]
    CHATS.assign(part=["train"] * 300 + ["dev"] * 50 + ["test"] * 50).to_csv("b.csv")
    err = cli("data", "--data=b.csv", "--group=user", "--split-column=part")[1]
    assert "50 of 50 test rows share a group with train" in err


def test_sizes_and_the_seed_can_be_set(cli, rows_of):
    CHATS.to_csv("a.csv")
    flags = ["--data=a.csv", "--validation-size=0.25", "--test-size=120"]
    rows, other = rows_of(*flags), rows_of(*flags, "--split-seed=1")
    for each in (rows, other):
        counts = Counter(row["split"] for row in each)
        assert (counts["validation"], counts["test"]) == (pytest.approx(100, abs=20), 120)
    assert rows == rows_of(*flags, "--split-seed=0") != other
    assert "test split has only" not in cli("data", *flags)[1]
    assert "rows, so chance" in cli("data", "--data=a.csv", "--folds=1")[1]
    assert "leave none of the 400 rows" in cli("data", *flags, "--test-size=0.8", status=2)[1]
    assert "--test-size: 1 is no share" in cli("data", *flags, "--test-size=1", status=2)[1]


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 4)), min_size=1))
def test_any_cut_keeps_units_whole_and_gives_each_split_every_class_that_it_can(rows):
    units, labels = np.array(rows).T
    sizes, unset = {VALIDATION: Size(0.2), TEST: Size(0.3)}, np.full(len(rows), OPEN)
    chosen = cut_by_hash(unset, hashed(units, 0), sizes, labels)
    assert all(len(set(chosen[units == unit])) == 1 for unit in units)
    assert set(labels[chosen == TRAIN]) == set(labels)
    chosen = cut_by_hash(unset, hashed(range(len(rows)), 0), sizes, labels)
    assert all(len(set(chosen[labels == each])) == min(3, sum(labels == each)) for each in labels)


def test_a_groups_rows_are_resampled_together():
    """Ten copies of each of 200 rows know as much as the 200."""
    target = Target(kind="classification", names=("a", "b"), metrics=("accuracy",))
    groups = np.repeat(np.arange(200), 10)
    labels, guesses = np.zeros(2000, int), [(groups % 5 == 0).astype(int)]
    error = 100 * np.sqrt(0.8 * 0.2 / 200)
    together, apart = (resampled_scores(target, labels, guesses, g) for g in (groups, None))
    assert np.std(together) == pytest.approx(error, rel=0.12)
    assert np.std(apart) == pytest.approx(error / np.sqrt(10), rel=0.12)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_long_text_keeps_its_start_and_its_end(tiny, family):
    tokenizer = tiny(family).tokenizer
    texts = ["my order " * 20 + "is late and the card " * 20, "my card"]
    whole, short = tokenizer(texts)["input_ids"]
    split = split_of(texts)
    tokens, lost = tokens_and_cut(tokenizer, split, Reading(18, keep_tail=True))
    assert tokens.ids.tolist() == whole[:5] + whole[-13:] + short
    assert lost == (1, len(whole) - 18)
    pair = tokenize(tokenizer, split_of(texts[1:], texts[:1]), 32, keep_tail=True).ids.tolist()
    assert (len(pair), pair[: len(short)], pair[-8:]) == (32, short, whole[-8:])


@pytest.mark.parametrize("family", ["bert", "roberta"])
@given(st.lists(st.tuples(WORDS, WORDS), min_size=1), st.integers(8, 30), st.booleans())
def test_rows_are_cut_as_the_tokenizer_would_cut_them(tiny, family, rows, limit, paired):
    tokenizer, (texts, pairs) = copy.deepcopy(tiny(family).tokenizer), zip(*rows, strict=True)
    split = split_of(texts, list(pairs) if paired else None)
    found = tokenize(tokenizer, split, limit)
    wanted = tokenizer(split.texts, split.pairs, truncation=True, max_length=limit)["input_ids"]
    assert found.ids.tolist() == [token for row in wanted for token in row]


def test_a_study_keeps_what_was_said_of_its_data_and_reads_long_texts_ends(cli, one_layer, store):
    """The label is a text's last word, which only `keep_tail` lets a model see."""
    start = [" ".join(np.random.default_rng(n).choice(["my", "the", "a"], 30)) for n in range(200)]
    words = ["card", "parcel"] * 100
    table = pd.DataFrame({"text": [f"{a} {b}" for a, b in zip(start, words, strict=True)]})
    table = table.assign(label=words, user=np.arange(200) // 2)
    table.loc[200] = [table.text[0], "PARCEL", 0]
    Path("a.csv").write_text("Exported on Monday\n" + table.to_csv(index=False))
    flags = ["--preset=smoke", "--model", one_layer.name, "--seeds=1", "--out=s", "--set"]
    flags += ["max_tokens=12", "keep_tail=true", "epochs=12", "batch_size=16", "learning_rate=0.01"]
    cli("train", "--data=a.csv", "--group=user", "--objective=ce", *flags, "patience=12")
    Path("a.csv").unlink()
    cli("report", "s")
    for name in ("report.md", "report.html"):
        report = Path("s/report", name).read_text("utf-8")
        for said in (
            "passed over 1 line above the header",
            "are merged as",
            "1 text occurs with different labels, in 2 rows",
            "the test split has only",
            "They lose 4,221 tokens, which is 63.6% of the data",
        ):
            assert said in report.replace("\\", "")
    table[:200].to_csv("b.csv")
    assert json.loads(cli("evaluate", "s", "b.csv", "--json")[0])["score"] > 95
    assert "on 100.00% of" in cli("export", "s", "--format=transformers", "--out=out")[0]


@pytest.mark.usefixtures("no_page")
def test_a_released_study_resumes_with_the_splits_that_it_cut(cli, rows_of, store):
    """Its file has texts that differ in case alone, which that release cut apart."""
    folder = Path(shutil.copytree(FIXTURES / "study-format-2-own-splits", "study"))
    manifest = read_json(folder / "study.json")
    manifest["plan"]["tasks"]["rows"]["source"]["data"] = str(folder.resolve() / "rows.csv")
    (folder / "study.json").write_text(json.dumps(manifest))
    stored = (folder / "data/rows.jsonl").read_text()
    old = {row["text"]: row["split"] for row in map(json.loads, stored.splitlines())}
    assert old != {row["text"]: row["split"] for row in rows_of("--data=study/rows.csv")}
    assert Study.open(folder).manifest.status == "interrupted"

    cli("resume", "study", "--storage=none", "--tracking-uri=runs/mlflow.db")

    assert (folder / "data/rows.jsonl").read_text() == stored
    runs, expected = Study.open(folder).runs, read_json(folder / "undisturbed.json")
    assert runs.keys() == expected.keys()
    for key, losses in expected.items():
        assert [each.validation_loss for each in runs[key].epochs] == pytest.approx(losses, 1e-3)
