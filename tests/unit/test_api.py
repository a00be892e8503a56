"""The keywords of `infotune.tune`, and the request that they make."""

import inspect
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import infotune
from infotune.api import tuning
from infotune.cli.parser import parse
from infotune.config import show
from infotune.data.selection import load_tasks
from infotune.data.spec import column_readings, tasks_of
from infotune.request.training import StudyRequest


class RequestedError(Exception):
    pass


@pytest.fixture
def request_of(monkeypatch, tmp_path):
    """The request that `tune` would run."""

    def stop(request, budget):
        raise RequestedError(request)

    def call(**keywords):
        with pytest.raises(RequestedError) as caught:
            infotune.tune(**keywords)
        return caught.value.args[0]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tuning, "run_study", stop)
    return call


def repeated(request):
    """The request that its recorded command makes."""
    return parse(shlex.split(request.command())[1:])


@pytest.mark.parametrize(
    "keywords",
    [
        {"task": "demo", "objective": "ce,spc", "trials": "3", "time_limit": "1h30m"},
        {"task": ["demo", Path("a.yaml")], "objective": ["ce"], "seeds": np.int64(2), "out": "a"},
        {"task": "demo", "objective": "spc", "settings": {"beta": np.array([1, 0.5]), "epochs": 4}},
        {
            "task": "demo",
            "objective": "spc",
            "settings": {"beta": "1,2"},
            "dry_run": False,
            "model": None,
        },
        {"task": "meld", "objective": "spc", "search": False, "published": True, "keep": "best"},
        {"data": "a.csv", "objective": "ce", "text_pair": "b", "skip_unlabelled": True},
        {"task": "demo", "objective": "ce", "gpus_per_trial": 0, "search_seed": 7.0},
    ],
)
def test_the_keywords_and_the_recorded_command_make_the_same_request(request_of, keywords):
    request = request_of(**keywords)
    again = repeated(request)
    assert again.changed(settings=None) == request.changed(settings=None)
    assert again.settings == {name: [*map(show, v)] for name, v in request.settings.items()}


def test_every_flag_is_a_documented_keyword(capsys):
    flags = set()
    for command in ("search", "train"):
        assert parse([command, "--help"]) is None
        flags |= set(re.findall(r"^\W (--[\w-]+)", capsys.readouterr().out, re.MULTILINE))
    keywords = inspect.signature(infotune.tune).parameters
    assert flags ^ {f"--{name.replace('_', '-')}" for name in keywords} == {
        *("--config", "--search", "--set", "--settings")
    }
    assert all(f"\n    {name}: " in infotune.tune.__doc__ for name in keywords)


WORDS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=8)


@given(
    text=WORDS, labels=st.lists(WORDS, min_size=1, max_size=1), out=st.sampled_from(["a=1", "-a"])
)
def test_any_value_survives_the_command_that_is_written_for_it(text, labels, out):
    request = StudyRequest.checked({"data": "a.csv", "text": text, "label": labels, "out": out})
    assert repeated(request) == request


def test_a_repeated_flag_adds_to_a_list_or_is_refused():
    assert parse(["search", "--task=demo", "--task", "meld,hate"]).task == ["demo", "meld", "hate"]
    with pytest.raises(infotune.UsageError, match="--group specified multiple times"):
        parse(["search", "--data=a.csv", "--group", "a", "--group", "b"])
    assert parse(["search", "--data=a.csv", "--text", "a", "--text", "b"]).text == ["a", "b"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize(
    ("label", "names"),
    [
        ("Price, USD", ("Price, USD",)),
        (["Price, USD"], ("Price, USD",)),
        (["Price, USD", "x"], ("Price, USD", "x")),
        ("x, y", ("x", "y")),
    ],
)
def test_a_label_with_a_comma_is_one_column_if_the_data_has_it(request_of, suffix, label, names):
    numbers = np.arange(40) / 4
    rows = pd.DataFrame({"text": [f"row {n}" for n in numbers], "Price, USD": numbers})
    rows = rows.assign(x=numbers + 1, y=numbers + 2)
    {
        "csv": lambda: rows.to_csv("a.csv", index=False),
        "jsonl": lambda: rows.to_json("a.jsonl", orient="records", lines=True),
        "parquet": lambda: rows.to_parquet("a.parquet"),
        "xlsx": lambda: rows.to_excel("a.xlsx", index=False),
    }[suffix]()
    request = request_of(data=f"a.{suffix}", label=label, objective="ce")
    for each in (request, repeated(request)):
        [dataset] = load_tasks(tasks_of(each), []).values()
        assert dataset.target.names == names
        assert tuple(dataset.source["label"]) == names


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"trails": 3}, "unknown keyword 'trails' for tune.*Did you mean 'trials'"),
        ({"trials": 0}, "trials cannot be 0: it should be greater than or equal to 1"),
        ({"trials": True}, "Give it a value"),
        ({"time_limit": 90}, "not a time such as 45m"),
        ({"preset": "gpu"}, "unknown value 'gpu' for preset"),
        ({"data": "a.csv"}, "one of task and data"),
        ({"task": None}, "one of task and data"),
        ({"label": "stars"}, "label goes with data"),
        ({"published": True}, "needs search=False"),
        ({"search": False, "trials": 2}, "trials needs search=True"),
        ({"settings": {"beta": []}}, "is not NAME=VALUE"),
        ({"settings": {"beta": {}}}, "give beta a number"),
        ({"dry_run": "yes"}, "Give it true or false"),
        ({"objective": int}, "int is no subclass"),
        ({"task": None, "data": [1]}, "data is a list. Give data= a path"),
    ],
)
def test_mistakes(keywords, message):
    with pytest.raises(infotune.UsageError, match=message):
        infotune.tune(**{"task": "demo", "objective": "spc"} | keywords)


@pytest.mark.parametrize("command", ["data --data", "evaluate MODEL"])
def test_label_means_the_same_columns_in_every_command(command):
    request = parse([*command.split(), "a.csv", "--label", '"a,b",c'])
    assert column_readings(request.label) == [['"a,b",c'], ["a,b", "c"]]
