"""Odd paths, the user's own modules, closed terminals, and a program that calls infotune."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    mlflow_runs,
    read_json,
    run,
    signal_after_epochs,
    survivors,
)

from infotune.cluster.package import copy_package
from infotune.process_state import handlers_restored
from infotune.study import versions

pytestmark = pytest.mark.slow

ODD = 'My Projects/it\'s "100%20" [é] данные $HOME'

CALLER = """
import json, logging, os, random, signal, subprocess, sys, warnings
import numpy, torch, transformers
import infotune, mlflow, optuna, ray.tune

def state():
    loggers = [logging.getLogger(name) for name in ("", "transformers", "optuna", "ray", "pooch")]
    return {
        "signals": [repr(signal.getsignal(number)) for number in signal.valid_signals()],
        "mask": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "logging": [(each.level, len(each.handlers), each.propagate) for each in loggers],
        "progress bars": transformers.utils.logging.is_progress_bar_enabled(),
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "streams": [id(sys.stdout), id(sys.stderr), os.fstat(1).st_ino, os.fstat(2).st_ino],
        "random": torch.get_rng_state().sum().item(),
        "child": child.poll(),
    }

child = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
for number in (signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, lambda *_: None)
tune, load_model = infotune.tune, infotune.load_model
before = state()
study = tune(task="demo", objective="ce", preset="smoke", model=sys.argv[1], trials=1, seeds=1)
load_model(study.path).predict(["Where is my parcel?"])
with open("states.json", "w") as file:
    json.dump([before, state()], file)
child.kill()
"""


@pytest.fixture
def smoke(one_layer):
    arguments = ["search", "--task=demo", "--objective=ce", "--preset=smoke", "--seeds=1"]
    return [*arguments, "--model", one_layer.name, "--gpus-per-trial=0", "--concurrency=1"]


def test_a_study_runs_among_odd_paths_and_modules_after_its_reader_has_left(smoke, tmp_path):
    odd = tmp_path / ODD
    for folder in ("work", "tmp", "site"):
        (odd / folder).mkdir(parents=True)
    (odd / ".venv").symlink_to(sys.prefix)
    copy_package(odd / "site")
    for name in ("statistics", "tokenizers", "random", "ray"):
        (odd / f"work/{name}.py").write_text("raise SystemExit('the user\\'s module ran')")
    piped = ["bash", "-c", 'set -o pipefail; "$@" 2>&1 | head -1', "bash"]
    command = [*piped, odd / ".venv/bin/python", "-m", "infotune"]
    variables = {"TMPDIR": str(odd / "tmp"), "PYTHONPATH": str(odd / "site")}
    run(
        [*smoke, "--trials=1", "--out", odd / "the study"],
        odd / "work",
        command=command,
        **variables,
    )

    manifest = read_json(odd / "the study/study.json")
    assert manifest["status"] == "completed"
    _, parent, children = mlflow_runs(odd / "work")
    assert {each.info.status for each in (parent, *children.values())} == {"FINISHED"}
    assert list((odd / "work/runs/mlartifacts").rglob("report.html"))
    assert list(manifest["tracking"]["models"]) == ["demo/ce"]
    assert sorted(tmp_path.iterdir()) == [tmp_path / "My Projects"]
    assert list((tmp_path / "My Projects").iterdir()) == [odd]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("sys.modules['safetensors'] = None", "safetensors"),
        ("sys.stderr.write('libfoo.so is missing\\n'); os._exit(3)", "libfoo.so is missing"),
    ],
    ids=["a library is broken", "python dies"],
)
@pytest.mark.exhaustive
def test_a_worker_that_cannot_start_ends_the_study_with_its_error(
    smoke, store, tmp_path, fault, message
):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        f"import os, sys\nif 'default_worker' in ' '.join(sys.orig_argv[:2]):\n    {fault}\n"
    )
    done = run([*smoke, "--out=study"], tmp_path, status=1, PYTHONPATH=str(tmp_path / "site"))
    error = done.stderr.partition("error: ")[2]
    assert message in error
    assert "memory" not in error
    assert "Traceback (most" not in done.stderr.partition("error: ")[0]
    assert read_json(tmp_path / "study/study.json")["status"] == "interrupted"
    assert "failed" not in {read_json(f)["status"] for f in tmp_path.glob("study/records/*/*/*")}
    assert not survivors(tmp_path)


def test_a_calling_program_is_left_as_it_was(one_layer, store, tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    run(["caller.py", one_layer.name], tmp_path, command=[sys.executable])
    before, after = read_json(tmp_path / "states.json")
    assert after == before


@pytest.mark.usefixtures("no_page")
def test_a_hang_up_stops_the_study_and_its_hint_can_be_pasted(smoke, store, cli, tmp_path):
    with handlers_restored(signal.SIGHUP), signal_after_epochs(1, signal.SIGHUP):
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
        _, err = cli(*smoke, "--trials=1", "--out", ODD, status=130)
    assert read_json(tmp_path / ODD / "study.json")["status"] == "interrupted"
    hint = err.rpartition("To resume: infotune ")[2]
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {hint}"], text=True)
    cli(*words.splitlines())
    assert read_json(tmp_path / ODD / "study.json")["status"] == "completed"


@pytest.mark.usefixtures("no_page")
def test_a_study_under_nohup_goes_on_after_a_hang_up(smoke, store, cli, tmp_path):
    with handlers_restored(signal.SIGHUP), signal_after_epochs(1, signal.SIGHUP):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        cli(*smoke, "--trials=1", "--out=study")
    assert read_json(tmp_path / "study/study.json")["status"] == "completed"


def test_the_check_of_a_nodes_code_covers_all_that_a_worker_imports(tmp_path):
    code = (
        "import sys, infotune.trainables.worker.worker, infotune.analyses; "
        "[print(m.__file__) for n, m in sys.modules.items() if n.startswith('infotune')]"
    )
    imported = run(["-c", code], tmp_path, command=[sys.executable]).stdout.splitlines()
    assert any("/scoring/" in file for file in imported)
    assert {Path(file).resolve() for file in imported} <= set(versions.package_files().values())


def test_a_change_to_any_of_that_code_changes_the_version(monkeypatch, tmp_path):
    before, files = versions.worker_versions()["infotune"], versions.package_files()
    (tmp_path / "metrics.py").write_text(files["scoring/metrics.py"].read_text() + "\n")
    changed = files | {"scoring/metrics.py": tmp_path / "metrics.py"}
    monkeypatch.setattr(versions, "package_files", lambda: changed)
    assert versions.worker_versions.__wrapped__()["infotune"] != before
