"""A user's mistake ends with status 2 and a line or two, before Ray starts."""

import shutil
import sys

import pytest
import ray
from safetensors.torch import load_file, save_file
from support import run, save_tiny_model

from infotune.cli import main


@pytest.fixture
def refusal(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(ray, "init", lambda **_: pytest.fail("Ray was started"))
    monkeypatch.chdir(tmp_path)
    usual = {"--task": "demo", "--objective": "cifm", "--preset": "smoke", "--model": tiny().name}

    def refuse(command, *arguments):
        before = set(tmp_path.rglob("*"))
        capsys.readouterr()
        kept = [w for pair in usual.items() if pair[0] not in arguments for w in pair]
        assert main([command, *(kept if command != "ui" else []), *map(str, arguments)]) == 2
        out, err = capsys.readouterr()
        assert (out, set(tmp_path.rglob("*"))) == ("", before)
        assert err.startswith("error: ")
        assert len(err.splitlines()) <= 2
        return err

    return refuse


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search --task mled", "unknown task 'mled'. Did you mean 'meld'?"),
        ("search --task nowhere.yaml", "cannot read nowhere.yaml"),
        ("search --metric pearson", "unknown metric 'pearson' for classification"),
        ("search --label stars", "--label goes with --data"),
        ("search --data reviews.csv", "give one of --task and --data"),
        ("search --objective cfim", "Did you mean 'cifm'?"),
        ("search --objective cifm,", "unknown objective ''"),
        ("search --preset gpu", "unknown value 'gpu' for --preset"),
        ("search --space narrow", "unknown space 'narrow'"),
        ("search --set temperature=1", "unknown setting 'temperature' for cifm"),
        ("search --set beta", "is not NAME=VALUE"),
        ("search --set beta=1 --set beta=2", "names beta twice"),
        ("search --set beta=high", "beta=high is not allowed"),
        ("search --set beta=nan", "finite"),
        ("search --set tau=0.1,0", "tau=0 is not allowed: it should be greater than 0"),
        ("search --set rate=1.5", "less than or equal to 1"),
        ("search --set epochs=2.5", "valid integer"),
        ("search --set recipe=mine", "'paper' or 'released'"),
        ("search --set max_tokens=999", "max_tokens=130"),
        ("search --set layers=4", "more than the 3"),
        ("search --set layers=2 trained_layers=3", "more than the 2 that are kept"),
        ("search --set cpu_bf16=true", "unknown setting 'cpu_bf16'"),
        ("search --model a,b", "only --preset practical chooses"),
        ("search --objectve ce", "Did you mean --objective?"),
        ("search --trials 0", "--trials cannot be '0'"),
        ("search --seeds -1", "greater than or equal to 1"),
        ("search --cpus-per-trial 9999", "fits on no machine"),
        ("search --gpus-per-trial 99", "a trial uses one GPU"),
        ("search --model ./nowhere", "does not exist"),
        ("search --tracking-uri ./mlruns", "MLflow cannot track to './mlruns'"),
        ("train --set beta=1,2", "does not search"),
        ("train --published", "the papers give no settings for cifm on demo"),
        ("ui", "there is no MLflow store"),
        ("ui nowhere", "has no study.json"),
    ],
)
def test_mistakes(refusal, arguments, message):
    assert message in refusal(*arguments.split())


def test_an_existing_folder_is_left_alone(refusal, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/study.json").write_text("precious")
    assert "never overwritten" in refusal("search", "--out", "mine")
    assert "never overwritten" in refusal("search", "--out", "mine/study.json")
    assert "cannot create" in refusal("search", "--out", "mine/study.json/below")
    assert (tmp_path / "mine/study.json").read_text() == "precious"


def test_missing_data(refusal, monkeypatch, tmp_path):
    monkeypatch.setenv("INFOTUNE_DATA_MIRROR", str(tmp_path))
    assert "train_sent_emo.csv does not exist" in refusal("search", "--task", "meld")


def test_a_decoder_is_refused_since_its_first_token_sees_nothing(refusal, tmp_path):
    assert "decoder" in refusal("search", "--model", save_tiny_model(tmp_path / "gpt", "gpt2"))


def test_an_incomplete_model_folder(refusal, tiny, tmp_path):
    folder = shutil.copytree(tiny().name, tmp_path / "model")
    for file in folder.glob("tokenizer*"):
        file.unlink()
    assert "no tokenizer files" in refusal("search", "--model", folder)
    weights = load_file(f"{tiny().name}/model.safetensors")
    del weights["encoder.layer.1.output.dense.weight"]
    save_file(weights, folder / "model.safetensors")
    assert "lack 1 weights" in refusal("search", "--model", folder)
    (folder / "model.safetensors").write_text("not weights")
    assert "cannot use the model" in refusal("search", "--model", folder)


@pytest.mark.slow
def test_a_model_that_cannot_be_fetched(tmp_path):
    arguments = ["search", "--task", "demo", "--objective", "ce", "--model", "nobody/nothing"]
    done = run(arguments, tmp_path, status=2, HF_HUB_OFFLINE="1")
    problem, _cure = (line for line in done.stderr.splitlines() if not line.startswith("... "))
    assert problem.startswith("error: cannot use the model 'nobody/nothing'")


def test_a_dry_run_prints_the_plan_and_writes_nothing(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = ["--task=demo", "--objective=spc", f"--model={tiny().name}", "--gpus-per-trial=0"]
    assert main(["search", *arguments, "--preset=cpu", "--dry-run"]) == 0
    plan = capsys.readouterr().out
    assert "spc: 16 of 210 points" in plan
    assert "Preset   cpu, with " in plan
    assert all(f"\n{cost:<9}about " in plan for cost in ("Time", "Memory", "Disk"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "status", "answer"),
    [
        ("--help", 0, "--objective"),
        ("--task mled", 2, "'meld'?"),
        ("--task demo --objective cfim", 2, "'cifm'?"),
    ],
)
def test_help_and_a_misspelt_name_wait_for_no_large_library(tmp_path, arguments, status, answer):
    command = [sys.executable, "-X", "importtime", "-m", "infotune"]
    done = run(["search", *arguments.split()], tmp_path, status, command=command)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert answer in done.stdout + done.stderr
    assert "cyclopts" in imported
    assert not imported & {"torch", "ray", "mlflow", "transformers", "numpy"}
