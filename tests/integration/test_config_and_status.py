"""`--config`, `list` and `status`."""

import json
import shutil

import pytest
from support import FIXTURES, study_with

from infotune.cli.parser import parse
from infotune.study.folder import Study
from infotune.study.lease import locked

CONFIG = """
task: [demo, meld]
objective: ce,spc
time_limit: 1h
--seeds: 3
dry-run: true
skip-unlabelled: false
model:
set: {normalize: false, learning_rate: [1e-4, 2.0e-5], epochs: 2}
"""


def request_of(*words):
    return parse(["search", *map(str, words)]).command()


def test_a_config_is_its_flags_and_the_command_line_wins(tmp_path):
    (file := tmp_path / "a.yaml").write_text(CONFIG, "utf-16")
    common = ["--objective=ce,spc", "--time-limit=1h", "--dry-run", "--set", "normalize=false"]
    assert request_of("--config", file) == request_of(
        *common, "learning_rate=1e-4,2e-05", "epochs=2", "--seeds=3", "--task=demo,meld"
    )
    mine = ["--seeds", 4, "--data=a.csv"]
    assert request_of(*mine, "--set", "learning-rate=1", "beta=2", f"--config={file}") == (
        request_of(*mine, *common, "learning_rate=1", "epochs=2", "beta=2")
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trails: 3", "unknown key 'trails' for a.yaml. Did you mean 'trials'?"),
        ("config: b.yaml", "unknown key 'config'"),
        ("trials: 0", "--trials cannot be 0"),
        ("dry_run: 3", "Give it true or false"),
        ("model: {a: 1}", "--model cannot be"),
        ("dry_run: true\ndry-run: false", "gives 'dry-run' twice"),
        ("- demo", "has no flags"),
        ("a: [", "Fix the YAML"),
    ],
)
def test_mistakes_in_a_config(cli, tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    assert message in cli("search", "--task=demo", "--config=a.yaml", status=2)[1]


def test_list_gives_each_result_and_names_a_damaged_study(cli, tmp_path):
    assert "There is no study" in cli("list")[0]
    study_with(tmp_path / "runs/a", {"meld": {"ce": [40, 42], "spc": [45]}}).update(status="failed")
    (tmp_path / "b").mkdir()
    (tmp_path / "b/study.json").write_text("{")
    out, err = cli("list")
    assert "41.00 ± 1.41" in out
    assert "45.00 (1 of 2 seeds)" in out
    assert "b is not listed" in err
    [found] = json.loads(cli("list", "runs", "--json")[0])
    assert (found["study"], found["status"]) == ("runs/a", "failed")


def test_status_tells_a_running_study_from_one_whose_driver_was_killed(cli, tmp_path):
    study = Study.open(shutil.copytree(FIXTURES / "study-format-3", tmp_path / "study"))
    [run] = [run for run in study.runs.values() if not run.ended]
    run.start()
    study.save(run)
    study.update(status="running")
    with locked(study.path):
        facts = json.loads(cli("status", "study", "--json")[0])
        assert f"{run.key} is running" in cli("status", "study")[0]
    assert (facts["status"], facts["running"][0]["run"]) == ("running", run.key)
    assert facts["seconds_left"] > 0
    out, _ = cli("status", "study")
    assert "is interrupted." in out
    assert "infotune resume study" in out
