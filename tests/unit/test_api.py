"""The keywords of `infotune.tune`, and the request that they make."""

import inspect
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import infotune
from infotune.api import tuning
from infotune.cli.commands import request_from
from infotune.cli.parser import build_parser
from infotune.data.selection import load_tasks


class RequestedError(Exception):
    pass


@pytest.fixture
def request_of(monkeypatch, tmp_path):
    """The request that `tune` would run."""

    def stop(request):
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
    options = build_parser().parse_args(shlex.split(request.command)[1:])
    return request_from(options, request.command)


@pytest.mark.parametrize(
    "keywords",
    [
        {"task": "demo", "objective": "ce,spc", "trials": "3", "time_limit": "1h30m"},
        {"task": ["demo", Path("a.yaml")], "objective": ["ce"], "seeds": np.int64(2), "out": "a"},
        {"task": "demo", "objective": "spc", "settings": {"beta": np.array([1, 0.5]), "epochs": 4}},
        {"task": "demo", "objective": "spc", "set": "beta=1,2", "dry_run": False, "model": None},
        {"task": "meld", "objective": "spc", "search": False, "published": True, "keep": "best"},
        {"data": "a.csv", "objective": "ce", "text_pair": "b", "skip_unlabelled": True},
        {"task": "demo", "objective": "ce", "gpus_per_trial": 0, "search_seed": 7.0},
    ],
)
def test_the_keywords_and_the_recorded_command_make_the_same_request(request_of, keywords):
    request = request_of(**keywords)
    assert vars(request) | {"started": 0} == vars(repeated(request)) | {"started": 0}


def test_every_flag_is_a_keyword():
    flags = set()
    for command in ("search", "train"):
        flags |= vars(build_parser().parse_args([command, "--task=a", "--objective=b"])).keys()
    assert flags - inspect.signature(infotune.tune).parameters.keys() == {
        "subcommand",
        "set",
    }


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
        [dataset] = load_tasks(each.tasks, []).values()
        assert dataset.target.names == names
        assert tuple(dataset.source["label"]) == names


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"trails": 3}, "unknown keyword 'trails' for tune.*Did you mean 'trials'"),
        ({"trials": 0}, "trials: '0' is not a whole number of at least 1"),
        ({"trials": True}, "Give it a value"),
        ({"time_limit": 90}, "not a time such as 45m"),
        ({"preset": "gpu"}, "unknown preset 'gpu'"),
        ({"data": "a.csv"}, "one of task= and data="),
        ({"task": None}, "one of task= and data="),
        ({"label": "stars"}, "goes with --data"),
        ({"published": True}, "needs search=False"),
        ({"search": False, "trials": 2}, "trials is for a search"),
        ({"settings": {"beta": []}}, "is not NAME=VALUE"),
        ({"settings": {"beta": {}}}, "beta is a dict"),
        ({"dry_run": "yes"}, "Give it True or False"),
        ({"objective": int}, "int is no subclass"),
        ({"task": None, "data": [1]}, "data is a list. Give data= a path"),
    ],
)
def test_mistakes(keywords, message):
    with pytest.raises(infotune.UsageError, match=message):
        infotune.tune(**{"task": "demo", "objective": "spc"} | keywords)
