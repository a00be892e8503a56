"""Finalists, independent searches, and what the report says of them, on real small studies."""

import csv
import shlex
import shutil
import signal

import numpy as np
import pytest
from support import ROOT, history_of, read_json, signal_after_epochs, study_with

from infotune.data.builtin import load_task
from infotune.data.stored_predictions import stored_predictions
from infotune.reports.content import verdicts
from infotune.reports.data.groups import comparison_groups
from infotune.reports.data.summary import summarise
from infotune.scoring.significance import Variance
from infotune.study.folder import Study
from infotune.study.runs import best_on_validation, ranked_on_validation
from infotune.study.storage import Storage

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("store", "no_page")]


@pytest.fixture
def search(cli, one_layer, tmp_path):
    def run(out, *flags, objective="ce-cp", data="--task=demo", status=0):
        settings = ["epochs=5", "batch_size=208", "learning_rate=0.05,0.1,0.2"]
        arguments = [*data.split(), f"--objective={objective}", f"--model={one_layer.name}"]
        arguments += ["--preset=cpu", "--baselines=none", "--concurrency=1", f"--out={out}"]
        output = cli("search", *arguments, *flags, "--set", *settings, status=status)
        return Study.open(tmp_path / out), output

    return run


def finalists_of(study):
    return {key: finalist.test_score for key, finalist in study.finalists.items()}


def test_finalists_are_scored_after_the_search_from_weights_that_are_then_dropped(
    search, tmp_path, monkeypatch
):
    kept, write = [], Storage.write

    def counted(storage, name, content):
        write(storage, name, content)
        kept.append(len(list(tmp_path.glob("a/checkpoints/*/*/*-best-*"))))
        assert "-best-" not in name or not (tmp_path / "a/finalists").exists()

    monkeypatch.setattr(Storage, "write", counted)
    study, (_, err) = search("a", "--trials=9", "--seeds=1")
    trials = study.runs_of(study.plan.arms[0], "trial")
    assert set(study.finalists) == {trial.key for trial in ranked_on_validation(trials)[:4]}
    assert [trial.test_score for trial in trials] == [None] * 9
    assert (max(kept), (tmp_path / "a/checkpoints").exists()) == (4, False)
    assert "trained again" not in err
    assert any(trial.best_epoch < len(trial.epochs) for trial in ranked_on_validation(trials)[:4])

    def lossy(storage, name, content):
        write(storage, name, b"" if "-best-" in name else content)

    monkeypatch.setattr(Storage, "write", lossy)
    again, (_, err) = search("b", "--trials=9", "--seeds=1")
    assert err.count("is trained again") == 4
    assert finalists_of(again) == finalists_of(study)


def test_an_interrupted_or_extended_search_has_the_same_finalists_with_no_more_training(
    search, cli, tmp_path
):
    whole, _ = search("whole", "--trials=5", "--seeds=1")
    with signal_after_epochs(14, signal.SIGINT):
        search("cut", "--trials=5", "--seeds=1", status=130)
    assert "trained again" not in cli("resume", "cut")[1]
    assert finalists_of(Study.open(tmp_path / "cut")) == finalists_of(whole)
    assert "trained again" not in cli("resume", "cut", "--trials=8")[1]
    [result] = read_json(tmp_path / "cut/report/report.json")["results"]
    first, *others = result["search"]["finalists"]
    assert (first["trial"], len(others)) == (result["search"]["best_trial"], 3)


def test_scrambled_test_labels_change_no_choice_and_no_prediction(search, tmp_path):
    rows, studies = list(load_task("demo").records()), []
    for name in ("true", "scrambled"):
        (tmp_path / name).mkdir()
        with (tmp_path / name / "rows.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, ["text", "label", "split"], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)
        data = f"--data={name}/rows.csv --split-column=split"
        studies.append(search(f"{name}/study", "--trials=5", "--seeds=2", data=data)[0])
        test = [row for row in rows if row["split"] == "test"]
        labels = np.random.default_rng(0).permutation([row["label"] for row in test])
        for row, label in zip(test, labels, strict=True):
            row["label"] = label
    true, scrambled = studies
    assert true.finalists.keys() == scrambled.finalists.keys()
    assert finalists_of(true) != finalists_of(scrambled)
    for ours, theirs in zip(true.runs.values(), scrambled.runs.values(), strict=True):
        assert (ours.settings, ours.validation_score) == (theirs.settings, theirs.validation_score)
        if ours.stage == "seed":
            assert (
                stored_predictions(true, ours)[2].tolist()
                == stored_predictions(scrambled, theirs)[2].tolist()
            )


def test_each_search_has_its_own_seed_and_winner_also_when_it_is_added_later(search, cli, tmp_path):
    study, (out, _) = search("three", "--trials=2", "--searches=3", objective="ce,ce-cp")
    for arm in study.plan.arms:
        for seed in study.runs_of(arm, "seed"):
            own = [t for t in study.runs_of(arm, "trial") if t.search == seed.seed]
            assert [trial.seed for trial in own] == [10_000 + seed.seed] * 2
            assert seed.settings == best_on_validation(own).settings
    assert (study.plan.seeds, study.finalists) == ([0, 1, 2], {})
    [found] = read_json(tmp_path / "three/report/report.json")["comparisons"]
    assert (found["variance"]["search"], found["covers"]) == (0, ["seeds", "rows", "search"])
    assert "from the seeds with their searches" in out
    assert "--searches" in cli("resume", "three", "--seeds=4", status=2)[1]

    search("one", "--trials=2", "--seeds=2", objective="ce,ce-cp")
    cli("resume", "one", "--searches=3")
    seeds = [
        {key: run for key, run in history_of(each).items() if "seed" in key}
        for each in (study, Study.open(tmp_path / "one"))
    ]
    for runs in seeds:
        for run in runs.values():
            del run["search"]  # a seed that the single search began may be kept
    assert seeds[0] == seeds[1]
    [source] = read_json(tmp_path / "one/report/report.json")["studies"]
    assert "in each of 3 searches" in cli(*shlex.split(source["command"])[1:], "--dry-run")[0]


def test_searches_that_have_not_run_yet_claim_nothing(search, cli):
    search("study", "--trials=2", "--seeds=2", objective="ce,ce-cp")
    with signal_after_epochs(1, signal.SIGINT):
        cli("resume", "study", "--searches=2", status=130)
    assert "This study cannot say" in cli("report", "study")[0]
    assert (
        "2 searches gives one seed"
        in cli("search", "--task=demo", "--searches=2", "--seeds=5", status=2)[1]
    )


def test_a_study_without_finalists_gets_the_verdict_on_its_settings(search, cli, tmp_path):
    search("study", "--trials=2", "--seeds=2", objective="ce,ce-cp")
    shutil.rmtree(tmp_path / "study/finalists")
    out, _ = cli("report", "study")
    [found] = read_json(tmp_path / "study/report/report.json")["comparisons"]
    assert (found["covers"], found["interval"]) == (
        ["seeds", "rows"],
        found["interval_for_settings"],
    )
    assert "ith these settings, " in out
    assert "This study cannot say, since it has no test scores of the best trials" in out


@pytest.mark.parametrize(
    ("largest", "words", "commands"),
    [
        ("seeds", "takes about 16 each", ["infotune resume runs/study --seeds 12"]),
        ("search", "Independent searches", ["infotune resume runs/study --searches 5"]),
        ("rows", "More seeds or searches would not lessen it", []),
    ],
)
def test_the_advice_is_for_the_largest_part_of_the_doubt(tmp_path, largest, words, commands):
    study = study_with(tmp_path / "study", {"meld": {"ce": [40, 41, 42], "spc": [41, 42, 43]}})
    study.update_plan(arms=[a.model_copy(update={"trials": 1}) for a in study.plan.arms])
    [group] = groups = comparison_groups([study])
    report = summarise([study], groups)
    variance = Variance(**{"seeds": 1, "rows": 1, "search": 1} | {largest: 2})
    report.comparisons[0] = report.comparisons[0].model_copy(
        update={"variance": variance, "seeds_needed": 16}
    )
    [advice] = verdicts.advice(report, group)
    assert (words in advice.text, advice.commands) == (True, commands)
    report.comparisons[0] = report.comparisons[0].model_copy(update={"verdict": "better"})
    assert verdicts.advice(report, group) == []


def test_two_searches_of_one_objective_seldom_get_a_verdict_where_welchs_test_gives_one(
    monkeypatch,
):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from verdicts import verdict_rates

    rates = verdict_rates("spc", trials=16, seeds=5, rows=0.16, searches=40, studies=200)
    assert rates["false"] < 0.15 < 0.2 < rates["false by Welch"]
