"""Every format that a release wrote must keep opening. The fixtures are never rewritten."""

import json
import shutil

import pytest
from support import FIXTURES, read_csv, read_json

import infotune
from infotune.errors import UsageError
from infotune.reports.writing import write_report
from infotune.study.folder import Study
from infotune.tasks.builtin import load_task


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
    run = study.runs["demo/spc/seed-1"]
    run.status, run.reason = "failed", "diverged: <b>nan</b>"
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
