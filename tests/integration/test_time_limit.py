"""Whole studies that the time limit or Ctrl-C stops, and those that have time to spare."""

import re
import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from support import ManualClock, history_of, keyword_rows, read_json, signal_after_epochs

import infotune
from infotune.cluster import local
from infotune.reports.content.answers import still_improving
from infotune.reports.data.groups import comparison_groups
from infotune.search.driver import baselines, run_length
from infotune.search.plan import recipe
from infotune.search.plan.probe import Tried
from infotune.search.schedule import policy
from infotune.study.folder import Study
from infotune.study.runs import SHORTENED_FOR_TIME
from infotune.trainables.training import timing
from infotune.trainables.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("store")
ROWS = pd.DataFrame(keyword_rows(), columns=["text", "label", "split"])
LABELS = {
    "classification": ROWS.label,
    "regression": ROWS.label + 0.5,
    "multilabel": [["a", "b", "a;b", "c"][label] for label in ROWS.label],
}


@pytest.fixture
def flags(tiny, tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    data = ["--data=rows.csv", "--split-column=split", f"--model={tiny().name}", "--out=study"]
    usual = ["--objective=ce", "--concurrency=1", "--gpus-per-trial=0", "--trials=2", "--steps=32"]
    return ["search", *data, *usual, "--set", "layers=3", "trained_layers=1"]


@pytest.fixture
def slowed(monkeypatch, tmp_path):
    """Give a clock on which a step takes so many seconds, once the plan has counted on none."""

    def clock_with(seconds):
        clock, step = ManualClock(), Trainer.step

        def slow_step(trainer, batch):
            clock.sleep(seconds * (tmp_path / "study").exists())
            return step(trainer, batch)

        monkeypatch.setattr(Trainer, "step", slow_step)
        return clock

    return clock_with


@pytest.mark.parametrize(
    "kind", ["classification", *(pytest.param(k, marks=pytest.mark.slow) for k in [*LABELS][1:])]
)
def test_a_study_with_no_time_for_a_network_ships_a_baseline(cli, flags, slowed, tmp_path, kind):
    ROWS.assign(label=LABELS[kind]).to_csv("rows.csv", index=False)
    more = [f"--kind={kind}", *["--label-separator=;"] * (kind == "multilabel")]
    out, _ = cli(*flags, *more, "--time-limit=5m", clock=(clock := slowed(9)))
    assert clock.now() <= 300
    assert "The study was stopped before any network had been trained." in out
    assert "resume" in out.partition("What to try next")[2]
    [model] = read_json(tmp_path / "study/report/report.json")["models_to_use"]
    assert model["test_score"] > 90
    has_backbone = (tmp_path / "study/models/rows/ensemble/model.safetensors").exists()
    assert has_backbone == ("frozen" in [member["name"] for member in model["members"]])
    ROWS.assign(label=LABELS[kind]).query("split == 'test'").to_csv("test.csv")
    assert f"{model['test_score']:.2f}" in cli("evaluate", "study", "test.csv")[0]
    assert f"{model['test_score']:.2f}" in (tmp_path / "study/report/report.html").read_text()
    loaded = infotune.load_study("study")
    assert (len(loaded.errors()) <= 64, "TF-IDF" in loaded._repr_html_()) == (True, True)
    for command in (["list"], ["status", "study"], ["report", "study"]):
        assert "study" in cli(*command)[0]
    assert (
        "--format onnx" in cli("export", "study", "--format=transformers", "--out=x", status=2)[1]
    )
    assert "seed" in cli("analyze", "robustness", "study", status=2)[1]


@pytest.mark.slow
@pytest.mark.usefixtures("no_page")
def test_a_machine_that_slows_down_gives_up_seeds_and_resume_trains_them(
    cli, flags, slowed, tmp_path
):
    cli(*flags, "--out=whole")
    out, _ = cli(*flags, "--time-limit=5m", clock=(clock := slowed(1.5)))
    cut = Study.open(tmp_path / "study")
    assert 200 <= clock.now() <= 300
    assert "The time limit left room for these seeds: ce 4 of 5." in out
    assert {len(run.epochs) for run in cut.runs.values()} == {2}
    assert (cut.manifest.status, cut.model_to_use("rows").is_provisional) == ("completed", True)
    assert re.search(r"^ce .* 5$", out := cli("resume", "study", "--trials=2")[0], re.M)
    assert "time limit" not in out
    assert history_of(Study.open(cut.path)) == history_of(Study.open(tmp_path / "whole"))


@pytest.mark.usefixtures("no_page")
def test_ctrl_c_leaves_the_best_so_far_but_never_replaces_a_finished_model(cli, flags, tmp_path):
    def seeds_in_the_model():
        return [each.name for each in Study.open(tmp_path / "study").model_to_use("rows").members]

    with signal_after_epochs(7, signal.SIGINT):
        _, err = cli(*flags, "--seeds=2", "--baselines=none", status=130)
    assert "The best model so far is in" in err
    assert seeds_in_the_model() == ["ce/seed-0"]
    assert len(infotune.load_model("study").predict(["my parcel"])) == 1
    assert read_json(tmp_path / "study/report/report.json")["results"][0]["seeds"] == [0]
    cli("resume", "study")
    finished = (tmp_path / "study/models/rows/ensemble/head.safetensors").read_bytes()
    with signal_after_epochs(3, signal.SIGINT):
        cli("resume", "study", "--seeds=4", status=130)
    assert seeds_in_the_model() == ["ce/seed-0", "ce/seed-1"]
    assert (tmp_path / "study/models/rows/ensemble/head.safetensors").read_bytes() == finished


@pytest.mark.slow
@pytest.mark.usefixtures("no_page")
def test_resume_trains_a_seed_again_that_an_older_limit_has_cut(cli, flags, tmp_path):
    cli(*flags, "--seeds=2")
    study = Study.open(tmp_path / "study")
    whole, seed = history_of(study), study.runs["rows/ce/seed-1"]
    study.save(seed.model_copy(update={"reason": SHORTENED_FOR_TIME, "epochs": seed.epochs[:1]}))
    cli("resume", "study")
    assert history_of(Study.open(study.path)) == whole
    assert len(list(study.path.glob("superseded/rows/ce/seed-1-*.json"))) == 1


@pytest.mark.slow
@pytest.mark.usefixtures("no_page")
def test_spare_time_doubles_all_runs_while_validation_gains(cli, flags, monkeypatch, tmp_path):
    real, tried = run_length.try_settings, []

    def better_up_to_four_epochs(*arguments):
        found, epochs = real(*arguments), arguments[3].epochs
        tried.append(epochs)
        score = 20 * min(epochs, 4)
        return Tried(score, np.full_like(found.resampled, score), 0 * found.losses)

    monkeypatch.setattr(run_length, "try_settings", better_up_to_four_epochs)
    monkeypatch.setattr(recipe.Recipe, "step_choices", lambda self: [32])
    free = [flag for flag in flags if not flag.startswith("--steps")]
    cli(*free, "--objective=ce,spc", "--seeds=1", "--time-limit=1h")
    study = Study.open(tmp_path / "study")
    assert (tried, study.plan.steps) == ([2, 4, 8], 64)
    assert {run.settings["epochs"] for run in study.runs.values()} == {4}
    [group] = comparison_groups([study])
    assert (study.plan.longer_did_not_pay, still_improving(group)) == (True, [])


@pytest.mark.slow
@pytest.mark.usefixtures("no_page")
def test_tfidf_learns_from_all_rows_where_the_networks_take_a_sample(
    cli, flags, monkeypatch, tmp_path
):
    monkeypatch.setattr(
        policy, "worth_trying", lambda listed, *_: [replace(listed[0], most_rows=64)]
    )
    monkeypatch.setattr(baselines, "_FIRST_ROWS", 10)
    with signal_after_epochs(3, signal.SIGINT):
        cli(*flags, "--seeds=1", status=130)
    (tmp_path / "rows.csv").unlink()
    cli("resume", "study")
    study = Study.open(tmp_path / "study")
    assert study.runs["rows/ce/seed-0"].settings["epochs"] == 32 / (64 / 16)
    assert study.baselines["rows", "frozen"].settings.get("rows", 64) == 64
    assert study.baselines["rows", "tfidf"].settings.get("rows", 256) > 100
    assert "train on 64 of the" in (study.report_folder / "report.md").read_text()


def test_states_with_no_room_stop_the_study_by_name(cli, flags, monkeypatch):
    monkeypatch.setattr(local, "_store_bytes", lambda: 1000)
    _, err = cli(*flags, status=1)
    assert re.search("states need .* MB, and the memory and the temporary disk", err)


def test_the_driver_keeps_to_a_containers_quota(monkeypatch):
    monkeypatch.setattr(timing.joblib, "cpu_count", lambda: 3)
    with timing.torch_threads(16), timing.threads_within_quota():
        assert torch.get_num_threads() == 3
