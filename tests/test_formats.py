"""Every format that a release wrote must keep opening. The fixtures are never rewritten."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from support import FIXTURES, read_csv, read_json, split_of

from infotune.errors import UsageError
from infotune.reports.markdown import write_report
from infotune.study.folder import Study
from infotune.tasks.builtin import load_task
from infotune.trainables.backbone import load_backbone
from infotune.trainables.batches import tokenize
from infotune.trainables.encoders import encoder_for
from infotune.trainables.objectives import objective_type


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURES / "study-format-1", tmp_path / "study")


def test_the_report_can_be_rebuilt_from_the_record(folder):
    stored = read_json(folder / "report/report.json")
    shutil.rmtree(folder / "report")
    write_report(Study.open(folder))
    rebuilt = read_json(folder / "report/report.json")
    assert len(stored["results"]) == 2
    for old, new in zip(stored["results"], rebuilt["results"], strict=True):
        assert old.items() <= new.items()


def test_the_exported_models_give_their_stored_predictions(folder):
    study = Study.open(folder)
    texts = split_of(load_task("demo").splits["test"].texts)
    for arm in study.plan.arms:
        model, target = study.model_folder(arm), study.plan.tasks[arm.task].target
        about, backbone = read_json(model / "infotune.json"), load_backbone(str(model))
        encoder = encoder_for(backbone.model)
        objective = objective_type(about["objective"], target.kind)
        head = objective(objective.settings_type(**about["settings"]), encoder.width, target).head
        head.load_state_dict(load_file(model / "head.safetensors"))
        with torch.no_grad():
            outputs = head.eval()(encoder(tokenize(backbone.tokenizer, texts, 128)))
        stored = read_csv(folder / f"predictions/{arm.key}/seed-{about['seed']}.csv")
        assert [target.names[i] for i in outputs.argmax(1)] == [row["prediction"] for row in stored]


def test_a_failed_seed_is_named_and_not_passed_over(folder):
    study = Study.open(folder)
    run = study.runs["demo/spc/seed-1"]
    run.status, run.reason = "failed", "diverged: <b>nan</b>"
    report = write_report(study)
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
