"""Copies of a text share a split and count once, and a frequent text rules no score."""

import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import in_letters, read_json, split_of

from infotune.config import Joining, Target
from infotune.data.builtin import load_task
from infotune.data.copies import text_keys, units_of
from infotune.data.dataset import Dataset
from infotune.data.inputs import InputBuilder, values_in
from infotune.data.resemblance import resembling_rows
from infotune.data.selection import load_tasks
from infotune.data.spec import DataSpec
from infotune.scoring.decision import DecisionRule

DEMO = pd.DataFrame(load_task("demo").records())[["text", "label"]]
TWO = Target(kind="classification", names=("a", "b"), metrics=("accuracy",))


def keys_of(*texts):
    return text_keys([split_of(texts), split_of(DEMO.text.tolist())], None, TWO)[0]


def thrice(**columns):
    rows = DEMO.loc[DEMO.index.repeat(3)].reset_index(names="source")
    return rows.assign(id=rows.source, **columns)


def most_splits_of_an_id(rows):
    splits = defaultdict(set)
    for row in rows:
        splits[row["id"]].add(row["split"])
    return max(map(len, splits.values()))


@pytest.mark.parametrize(
    "texts",
    [
        ["It broke https://t.co/Td3nnt", "it broke! www.example.org/a?b=c", "“It broke…”"],
        ["It broke (ticket 1000)", "It broke, ticket #T-0042", "It broke. Ticket ٤٢"],
        ["@amy it broke", "@bob_2 It broke", "it broke - amy.b@example.org"],
        ["订单123还没到。", "订单98还没到！"],
    ],
)
def test_what_copies_may_differ_in(texts):
    assert len(set(keys_of(*texts))) == 1


@pytest.mark.parametrize(
    "texts",
    [
        ["so 😀", "so 😡"],
        ["काम", "कम", "कमी"],
        ["https://a.example", "https://b.example", "12", "13", "?", "!"],
        ["订单1还没到", "订单1已经到"],
    ],
)
def test_what_they_may_not(texts):
    assert len(set(keys_of(*texts))) == len(texts)


def test_a_long_word_takes_no_backtracking():
    assert len(set(keys_of("a" * 300_000 + " @ 1", "a-" * 150_000 + " @ 1"))) == 2


def test_copies_with_other_links_share_a_split_and_are_one_group(rows_of):
    rows = thrice()
    rows.assign(text=rows.text + " https://t.co/x" + rows.index.astype(str)).to_csv("a.csv")
    found = rows_of("--data=a.csv", "--id=id")
    assert (len(found), most_splits_of_an_id(found)) == (960, 1)
    assert len({row["group"] for row in found}) == 320


def test_the_long_column_decides_even_if_it_is_short_in_a_row(rows_of):
    thrice(channel=["email", "a web form on the shop's help page", "chat"] * 320).to_csv("a.csv")
    assert most_splits_of_an_id(rows_of("--data=a.csv", "--text=channel,text", "--id=id")) == 1
    rows = thrice()[:90].sample(900, replace=True, random_state=0)
    rows.assign(ticket=[f"TICKET-{n:06}" for n in range(900)]).to_csv("b.csv")
    assert most_splits_of_an_id(rows_of("--data=b.csv", "--text=ticket,text", "--id=id")) == 1


@given(
    st.lists(st.sampled_from(["", "chat", "two\nlines", "x\n" * 60 + "y"]), min_size=3, max_size=3)
)
def test_a_value_comes_back_out_of_the_joined_text(values):
    row = dict(zip("abc", values, strict=True)) | {"c": "chat"}
    row["a"] = row["a"].replace("\n", " ")
    texts, _ = InputBuilder(Joining(text=("a", "b", "c")))({n: [v] for n, v in row.items()})
    assert values_in(texts, "b", "abc") == [row["b"]]


def test_texts_that_are_all_alike_are_told_apart_by_their_numbers(rows_of):
    pd.DataFrame({"text": [f"error {n}" for n in range(200)], "label": [*"ab"] * 100}).to_csv(
        "a.csv"
    )
    assert Counter(row["split"] for row in rows_of("--data=a.csv", "--folds=1"))["test"] > 20


@pytest.mark.parametrize("how", [[], ["--time=at"], ["--group=user"], ["--split-column=part"]])
@pytest.mark.parametrize("seed", range(3))
def test_a_very_frequent_text_is_learnt_and_not_scored(cli, rows_of, how, seed):
    canned = pd.DataFrame({"text": [f"Call me back, #{n}" for n in range(80)], "label": "account"})
    rows = pd.concat([DEMO, canned]).sample(frac=1, random_state=seed)
    parts = ["train"] * 280 + ["dev"] * 40 + ["test"] * 80
    rows.assign(at=range(400), user=np.arange(400) // 2, part=parts).to_csv("a.csv")
    flags = ["--data=a.csv", f"--split-seed={seed}", "--folds=1", *how]
    found = rows_of(*flags)
    splits = Counter(row["split"] for row in found if row["text"].startswith("Call me back"))
    assert splits.keys() == {"train"}
    assert len(found) == 320 + splits["train"] > 350
    assert (f"left out {400 - len(found)} of" in cli("data", *flags)[1]) == bool(how)


@pytest.mark.usefixtures("cli")
def test_a_copy_takes_the_split_that_its_text_had_in_an_earlier_study():
    DEMO[:240].to_csv("old.csv")
    pd.concat([DEMO, DEMO[:240].assign(text=DEMO.text + " #7")]).to_csv("new.csv")
    [old] = load_tasks([DataSpec(data="old.csv", split_seed=1)], []).values()
    [new] = load_tasks([DataSpec(data="new.csv")], [], old=old).values()
    for name, split in old.splits.items():
        assert {*split.texts, *(f"{text} #7" for text in split.texts)} < {*new.splits[name].texts}


def test_a_copy_joins_the_group_of_the_first():
    assert units_of(np.array([0, 1, 0, 2, 1]), np.array([7, 7, 8, 8, 9])).tolist() == [
        7,
        7,
        7,
        8,
        7,
    ]


def test_repeated_texts_break_the_promise_of_an_accuracy_no_more_often():
    """A row is right as often as its confidence, from 0.5 to 1, so 0.9 needs one of 0.8."""
    broken, rng = Counter(), np.random.default_rng(0)
    for _ in range(100):
        chance = rng.uniform(0.5, 1, 150)
        logits = np.column_stack([np.zeros(150), np.log(chance / (1 - chance))])
        labels = (rng.random(150) < chance).astype(int)
        for name, copies in {"distinct": 1, "known copies": 8, "unknown copies": 8}.items():
            rows = np.repeat(np.arange(150), copies)
            groups = rows if name == "known copies" else None
            rule = DecisionRule().calibrated(TWO, labels, logits[rows], labels[rows], groups)
            levels = [level for level, sure in rule.assured_accuracies().items() if sure >= 0.9]
            kept = rule.confidences(TWO, rule.apply(logits)) >= min(levels, default=2)
            broken[name] += bool(kept.any() and chance[kept].min() < 0.78)
    assert broken["known copies"] <= broken["distinct"] + 2 <= 15 < broken["unknown copies"]


def test_lookalikes_are_found_as_the_exact_similarity_finds_them():
    texts = DEMO.text.tolist()
    test = [f"{text} Thanks, Amy" for text in texts[:100]] + texts[220:]
    splits = {"train": split_of(texts[:220]), "test": split_of(test)}
    found = np.isin(range(200), resembling_rows(Dataset("rows", TWO, splits)))
    known, asked = (
        [{key[n : n + 4] for n in range(len(key) - 3)} for key in keys]
        for keys in text_keys([*splits.values()], None, TWO)
    )
    nearest = np.array([max(len(a & b) / len(a | b) for b in known) for a in asked])
    assert found[nearest > 0.8].all()
    assert not found[nearest < 0.4].any()
    assert min(np.sum(nearest > 0.8), np.sum(nearest < 0.4)) > 30


@pytest.mark.parametrize("labels", ["complaint", "one of several", "number"])
def test_a_column_that_gives_the_label_away_is_named(cli, labels):
    is_billing = DEMO.label == "billing"
    label = {
        "complaint": DEMO.label,
        "one of several": [
            json.dumps([each, "mail"][: 1 + n % 2]) for n, each in enumerate(DEMO.label)
        ],
        "number": 5 * is_billing + DEMO.index / 320,
    }[labels]
    reason = np.where(is_billing, [f"reason {n % 50}" for n in DEMO.index], "")
    DEMO.assign(label=label, reason=reason, channel=DEMO.index % 7).to_csv("a.csv")
    err = cli("data", "--data=a.csv", "--text=channel,reason,text")[1]
    assert "the column 'reason' alone all but gives away the label" in err
    assert "gives away" not in cli("data", "--data=a.csv", "--text=channel,text")[1]


def test_a_perfect_score_on_a_few_texts_has_a_wide_interval(cli, one_layer, store):
    words = [("card", "parcel")[n % 2] for n in range(60)]
    rows = [(f"my {w} {in_letters(n)} #{c}", w) for n, w in enumerate(words) for c in range(3)]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv("a.csv")
    flags = ["--model", one_layer.name, "--objective=ce", "--seeds=1", "--steps=20", "--out=s"]
    cli("train", "--data=a.csv", "--folds=1", *flags)
    report = read_json(Path("s/report/report.json"))
    texts = report["studies"][0]["tasks"]["a"]["rows"]["test"] // 3
    exact = stats.binomtest(texts, texts).proportion_ci()
    assert report["models_to_use"][0]["interval"] == pytest.approx([100 * exact.low, 100])


def test_the_report_gives_the_score_without_lookalikes_and_names_a_giveaway(cli, one_layer, store):
    """The labels are random, so only a copy can be got right."""
    rng = np.random.default_rng(0)
    rows = DEMO.assign(label=rng.choice([*"abcd"], 320))
    rows = pd.concat([rows, *(rows[:160].assign(text=rows.text + e) for e in (" Ta", " Bye"))])
    rows.assign(why=np.where(rows.label == "a", "late", "")).to_csv("a.csv")
    flags = ["--model", one_layer.name, "--objective=ce", "--seeds=1", "--steps=20", "--out=s"]
    out, _ = cli("train", "--data=a.csv", "--text=why,text", *flags)
    [model] = read_json(Path("s/report/report.json"))["models_to_use"]
    others = model["without_lookalikes"]
    assert others["score"] < 65 < model["test_score"]
    for text in (out, Path("s/report/report.md").read_text("utf-8")):
        said = " ".join(text.split())
        assert f"and on the others it is {others['score']:.2f}" in said
        assert "The column 'why' alone all but gives away the label 'a'" in said
