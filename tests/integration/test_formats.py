"""Every format that a release wrote must keep opening. The fixtures are never rewritten."""

import json
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import FIXTURES, read_csv, read_json

import infotune
from infotune.cli.parser import parse
from infotune.data.builtin import load_task
from infotune.errors import UsageError
from infotune.reports.data.commands import repeat_command
from infotune.reports.writing import write_report
from infotune.study.folder import Study


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURES / "study-format-1", tmp_path / "study")


def test_the_report_can_be_rebuilt_from_the_record(folder):
    stored = read_json(folder / "report/report.json")
    shutil.rmtree(folder / "report")
    write_report([Study.open(folder)], folder / "report")
    rebuilt = read_json(folder / "report/report.json")
    assert len(stored["results"]) == 2
    for old, new in zip(stored["results"], rebuilt["results"], strict=True):
        for part in ("search", "settings"):
            assert old.pop(part).items() <= new[part].items()
        assert old.items() <= new.items()


def test_the_exported_models_give_their_stored_predictions(folder):
    texts = load_task("demo").splits["test"].texts
    for objective in ("cifm", "spc"):
        model = infotune.load_model(folder, objective=objective)
        seed = read_json(model.path / "infotune.json")["seed"]
        stored = read_csv(folder / f"predictions/demo/{objective}/seed-{seed}.csv")
        assert model.predict(texts) == [row["prediction"] for row in stored]


def test_a_failed_seed_is_named_and_not_passed_over(folder):
    study = Study.open(folder)
    seed = study.runs["demo/spc/seed-1"]
    seed.status, seed.reason = "failed", "diverged: <b>nan</b>"
    report = write_report([study], study.report_folder)
    assert (report.results[1].seeds, report.results[1].failed_seeds) == ([0], [1])
    assert "1 of 2 seeds failed" in report.failures[0]
    text = (folder / "report/report.md").read_text("utf-8")
    assert "| 1 of 2 |" in text
    assert "<b>" not in text


def test_a_later_format_or_a_damaged_file_is_refused(folder):
    (folder / "records/demo/spc/seed-0.json").write_text("{")
    with pytest.raises(UsageError, match=r"seed-0\.json is damaged"):
        Study.open(folder)
    (folder / "study.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UsageError, match="Upgrade infotune"):
        Study.open(folder)


@pytest.fixture
def second(tmp_path):
    """Own data and objectives, ranges, floors, and a third seed that was cut off."""
    return shutil.copytree(FIXTURES / "study-format-2", tmp_path / "study")


def test_the_second_format_gives_its_report_and_its_predictions(second):
    stored = read_json(second / "report/report.json")
    rebuilt = write_report([Study.open(second)], second / "report").model_dump(mode="json")
    for part in ("comparisons", "floors"):
        assert len(rebuilt[part]) == 2
        for old, new in zip(stored[part], rebuilt[part], strict=True):
            if part == "comparisons":  # its test allowed for the seeds alone
                assert new["covers"] == ["seeds", "rows"]
                old["p_welch"] = old.pop("p_value")
                del old["interval"], old["p_adjusted"], old["seeds_needed"]
            assert all(new[name] == pytest.approx(value) for name, value in old.items())
    study = infotune.load_study(second)
    for result in stored["results"]:
        task, objective = result["task"], result["objective"]
        rows = pd.read_json(second / f"data/{task}.jsonl", lines=True).query("split == 'test'")
        model = infotune.load_model(second, task=task, objective=objective, trust_code=True)
        expected = study.predictions(task, objective, result["exported_seed"])
        if task == "topics":
            assert model.predict(rows.text) == list(expected.prediction)
        else:
            found = model.predict(rows.text, rows.text_pair)
            np.testing.assert_allclose(found, expected.filter(like="prediction"), atol=1e-3)


def test_a_study_from_before_a_setting_ran_as_its_default_does(second):
    for arm in Study.open(second).plan.arms:
        assert (arm.choices("pooling"), arm.choices("layers"), arm.margin) == (
            ["first"],
            ["all"],
            0,
        )


@pytest.mark.slow
def test_the_second_format_resumes_from_its_checkpoint(second, cli, store):
    [before] = [each for each in Study.open(second).runs.values() if not each.ended]
    flags = ["--storage=none", "--tracking-uri=runs/mlflow.db", "--concurrency=1"]
    assert "warning" not in cli("resume", "study", *flags)[1]
    after = Study.open(second).runs[before.key]
    assert (after.status, after.epochs[: len(before.epochs)]) == ("completed", before.epochs)
    assert before.epochs


def test_the_first_format_of_analyses_gives_its_figures_again(tmp_path):
    folder = shutil.copytree(FIXTURES / "analyses-format-1", tmp_path / "study")
    rebuilt = write_report([Study.open(folder)], folder / "report").analyses
    assert len(rebuilt) == 7
    for findings in rebuilt:
        stored = read_json(folder / f"analyses/{findings.analysis}.json")
        for old, new in zip(stored["results"], findings.results, strict=True):
            assert old.items() <= new.model_dump().items()
        for old, new in zip(stored["comparisons"], findings.comparisons, strict=True):
            assert new.p_welch == pytest.approx(old["p_value"])


@pytest.mark.parametrize(
    ("reason", "retried"), [("diverged: the loss term 'task' is nan", False), ("OSError: x", True)]
)
def test_an_old_records_failure_gets_its_cause_from_its_reason(second, reason, retried):
    file = second / "records/topics/vib/seed-0.json"
    file.write_text(json.dumps(read_json(file) | {"status": "failed", "reason": reason}))
    assert Study.open(second).runs["topics/vib/seed-0"].worth_retrying == retried


def test_the_third_format_of_models_keeps_its_pooling_and_its_prior_correction():
    model = infotune.load_model(FIXTURES / "model-format-3")
    expected = pd.read_csv(FIXTURES / "model-format-3.csv")
    assert model.predict(expected.text) == list(expected.prediction)
    # That release's probabilities still held the correction.
    about = read_json(model.path / "infotune.json")
    correction = np.diff(about["offsets"]) / (about.get("temperature") or 1)
    found = special.expit(special.logit(model.predict_proba(expected.text).rare) + correction)
    np.testing.assert_allclose(found, expected.rare, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "study-format-2-in-search",
        "study-format-3",
        "study-format-3-in-stages",
        "study-format-3-with-finalists",
        "study-format-2-distilbert",
        "study-format-4",
    ],
)
@pytest.mark.usefixtures("no_page")
@pytest.mark.slow
def test_a_study_that_was_cut_off_keeps_its_rows_and_runs_and_ends(name, cli, store, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "study")
    before, rows = Study.open(folder).runs, (folder / "data/rows.jsonl").read_bytes()
    assert [run.status for run in before.values()].count("interrupted") == 1

    _, err = cli("resume", "study", "--storage=none", "--tracking-uri=runs/mlflow.db")
    study = Study.open(folder)
    assert "checkpoint" not in err
    assert "trained again" not in err
    assert (study.manifest.status, (folder / "data/rows.jsonl").read_bytes()) == ("completed", rows)
    assert len(study.runs) >= len(before) + 3
    assert all(study.runs[k].epochs[: len(run.epochs)] == run.epochs for k, run in before.items())
    assert all(study.runs[key] == run for key, run in before.items() if run.ended)
    assert parse(shlex.split(repeat_command(study.manifest))[1:]).data == "rows.csv"


def test_the_third_format_keeps_several_labels_groups_and_the_ends_of_texts(tmp_path):
    folder = shutil.copytree(FIXTURES / "study-format-3-multilabel", tmp_path / "study")
    stored = read_json(folder / "report/report.json")
    rebuilt = write_report([Study.open(folder)], folder / "report").model_dump(mode="json")
    assert rebuilt["results"][0]["test"] == stored["results"][0]["test"]
    rows = pd.read_json(folder / "data/rows.jsonl", lines=True).query("split == 'test'")
    seed = stored["results"][0]["exported_seed"]
    expected = infotune.load_study(folder).predictions("rows", "ce", seed).prediction
    assert infotune.load_model(folder).predict(rows.text) == list(expected)
    assert len(set(map(tuple, expected))) > 2


def test_the_fourth_format_of_models_keeps_its_layers_its_head_and_its_prefix():
    model = infotune.load_model(FIXTURES / "model-format-4")
    expected = pd.read_csv(FIXTURES / "model-format-4.csv")
    assert model.predict(expected.text) == list(expected.prediction)
    np.testing.assert_allclose(model.predict_proba(expected.text).rare, expected.rare, atol=1e-4)


@pytest.mark.usefixtures("store", "no_page")
@pytest.mark.slow
def test_the_fourth_format_keeps_its_model_to_use_its_request_and_its_settings(cli, tmp_path):
    folder = shutil.copytree(FIXTURES / "study-format-4-finished", tmp_path / "study")
    manifest, [stored] = read_json(folder / "study.json"), models_in(folder)
    settings = read_json(folder / "models/rows/shrink/infotune.json")["settings"]
    rows = pd.read_json(folder / "data/rows.jsonl", lines=True).query("split == 'test'")
    wanted = [row["prediction"] for row in read_csv(folder / "predictions/rows/shrink/seed-0.csv")]
    resume = ["resume", "study", "--storage=none", "--tracking-uri=runs/mlflow.db"]
    for command in (["report", "study"], resume):
        cli(*command)
        assert stored.items() <= models_in(folder)[0].items()
        model = infotune.load_model(folder)
        assert (model.path.name, model.predict(rows.text)) == ("shrink", wanted)
        assert model._predictor.about.settings == settings
        assert Study.open(folder).manifest.request == manifest["request"]
    cli(*resume, "--seeds=3")
    [extended] = models_in(folder)
    assert infotune.load_model(folder).path == folder / extended["folder"]


def test_the_fifth_format_keeps_an_ensemble_with_every_kind_of_member(tmp_path):
    folder = shutil.copytree(FIXTURES / "study-format-5", tmp_path / "study")
    [stored] = models_in(folder)
    assert len(stored["members"]) == 5
    write_report([Study.open(folder)], folder / "report")
    [rebuilt] = models_in(folder)
    assert rebuilt.pop("interval") == pytest.approx(stored.pop("interval"))
    assert stored.items() <= rebuilt.items()
    model, expected = infotune.load_model(folder), pd.read_csv(FIXTURES / "model-format-5.csv")
    assert model.predict(expected) == list(expected.prediction)
    np.testing.assert_allclose(model.predict_proba(expected).rare, expected.rare, atol=1e-4)


def test_the_fifth_format_keeps_its_folds_and_its_suspects(tmp_path):
    folder = shutil.copytree(FIXTURES / "study-format-5-in-folds", tmp_path / "study")
    [stored], suspects = models_in(folder), pd.read_csv(folder / "report/suspect_labels.csv")
    shutil.rmtree(folder / "report")
    write_report([Study.open(folder)], folder / "report")
    [rebuilt], study = models_in(folder), infotune.load_study(folder)
    assert rebuilt.pop("interval") == pytest.approx(stored.pop("interval"))
    assert stored.items() <= rebuilt.items()
    pd.testing.assert_frame_equal(study.suspect_labels(), suspects)
    assert [len(study.predictions("rows", "ce", seed)) for seed in (0, 1)] == [30, 30]


def models_in(study):
    return read_json(study / "report/report.json")["models_to_use"]


def test_reading_a_study_writes_nothing_in_it(cli, second, tmp_path):
    def files():
        return {file: file.stat().st_mtime_ns for file in second.rglob("*")}

    before = files()
    for command in (["status", second], ["list", tmp_path], ["report", second, "--out=elsewhere"]):
        cli(*command)
    infotune.load_model(second, task="topics", objective="vib")
    assert files() == before


OLDER_OBJECTIVE = """
import infotune
from torch import nn

class OlderSettings(infotune.Settings):
    layers: int = 2
    optimizer: int = 3
    shrink: float = 0.01

class DeepHead(infotune.Objective):
    settings_type = OlderSettings

    def make_head(self, width, outputs):
        assert (self.settings.layers, self.settings.optimizer) == (8, 7)
        return nn.Sequential(nn.Linear(width, 8), nn.Tanh(), nn.Linear(8, outputs))
"""


@pytest.mark.usefixtures("store", "no_page")
@pytest.mark.slow
def test_an_old_objective_keeps_its_own_settings_whose_names_are_now_shared(second, cli):
    def rewrite(content):
        if isinstance(content, dict):
            if "shrink" in content and "epochs" in content:
                content |= {"layers": 8, "optimizer": 7, "cpu_bf16": True}
            if "source" in content and "file" in content:
                content["source"] = OLDER_OBJECTIVE
            if content.get("objective") == "deep-head" and "fixed" in content:
                content["fixed"] |= {"layers": 8, "optimizer": 7, "cpu_bf16": True}
        for each in content.values() if isinstance(content, dict) else content:
            if isinstance(each, dict | list):
                rewrite(each)
        return content

    def predicted():
        model = infotune.load_model(second, task="topics", objective="deep-head", trust_code=True)
        return model.predict_proba(["where is my parcel"])

    before = predicted()
    for file in [second / "study.json", *second.glob("records/*/deep-head/*")]:
        file.write_text(json.dumps(rewrite(read_json(file))))
    file = second / "models/topics/deep-head/infotune.json"
    file.write_text(json.dumps(rewrite(read_json(file))))
    pd.testing.assert_frame_equal(predicted(), before)
    cli("resume", "study", "--storage=none", "--tracking-uri=runs/mlflow.db", "--concurrency=1")
    settings = Study.open(second).runs["pairs/deep-head/seed-2"].settings
    names = ("layers", "own_layers", "optimizer", "own_optimizer", "precision")
    assert [settings[name] for name in names] == ["all", 8, "adamax", 7, "bfloat16"]


def test_a_new_objective_may_not_redefine_a_shared_setting(cli, tmp_path):
    (tmp_path / "older.py").write_text(OLDER_OBJECTIVE)
    _, err = cli("train", "--task=demo", "--objective=older.py:DeepHead", status=2)
    assert "is one of infotune's own settings" in err
