"""A model answers alike everywhere, and no command loses a user's file or leaks a row."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import keyword_rows, read_csv, run, untrained_model

import infotune
from infotune.cli import main
from infotune.data.builtin import load_task

pytestmark = pytest.mark.xdist_group("safe")

TEXTS = load_task("demo").splits["test"].texts
MARKER = "zebrafinch"
MODEL = Path("study/models/rows/ce")
FORKED = """
import os, signal, sys, torch, infotune
torch.set_num_threads(2)
model, texts = infotune.load_model(sys.argv[1]), ["where is my parcel " * 30] * 64
before = model.predict(texts)
if not os.fork():
    signal.alarm(60)
    os._exit(model.predict(texts) != before)
sys.exit(os.wait()[1] != 0)
"""


@pytest.fixture(scope="module")
def trained(one_layer, empty_store, tmp_path_factory):
    """A working folder with a study of whole-number labels, whose every text has a marker."""
    folder = tmp_path_factory.mktemp("safe")
    (folder / "runs").mkdir()
    shutil.copy(empty_store, folder / "runs")
    rows = pd.DataFrame(keyword_rows(), columns=["text", "label", "split"])
    rows.text = [f"{MARKER} {text} {n // 2}" for n, text in enumerate(rows.text)]
    rows.loc[1, "text"] = rows.text[0]  # which gives a note
    rows.loc[rows.index % 9 == 0, "label"] = 0  # so that there are mistakes to list
    rows.to_csv(folder / "rows.csv")
    flags = ["--data=rows.csv", "--split-column=split", "--objective=ce", "--preset=smoke"]
    with chdir(folder):
        flags += ["--seeds=1", "--out=study", "--model", one_layer.name]
        assert main(["train", *flags], in_process=True) == 0
    return folder


@pytest.fixture
def copied(trained, cli, tmp_path):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("keep_tail", [False, True])
def test_threads_get_the_answers_that_they_get_alone(tiny, keep_tail, tmp_path):
    model = untrained_model(tmp_path, tiny(), max_tokens=24, keep_tail=keep_tail)
    texts = [[" ".join(TEXTS[n : n + 1 + 9 * (n % 2)])] for n in range(40)]
    alone = pd.concat(map(model.predict_proba, texts))
    with ThreadPoolExecutor(8) as pool:
        together = pd.concat(pool.map(model.predict_proba, 5 * texts))
    np.testing.assert_array_equal(together, np.tile(alone, (5, 1)))


@pytest.mark.slow
def test_a_forked_child_answers(trained):
    assert run([MODEL], trained, command=[sys.executable, "-c", FORKED]).returncode == 0


def test_labels_keep_their_type_and_rows_their_index(trained):
    model = infotune.load_model(trained / "study")
    rows = pd.read_csv(trained / "rows.csv").sample(50, random_state=0)
    assert model.labels == [0, 1, 2, 3]
    assert {type(label) for label in model.predict(rows.text)} == {int}
    rows["p"] = model.predict_proba(rows.text)[2]
    assert list(rows.p) == list(model.predict_proba(list(rows.text))[2])
    stored = infotune.load_study(trained / "study").predictions("rows", "ce", 0)
    assert set(stored.label) == {0, 1, 2, 3}


def test_no_rows_text_reaches_mlflow(trained):
    assert MARKER in (trained / "study/report/report.html").read_text("utf-8")
    logged = [file for file in (trained / "runs").rglob("*") if file.is_file()]
    assert {"mlflow.db", "report.html", "head.safetensors"} <= {file.name for file in logged}
    assert [file for file in logged if MARKER.encode() in file.read_bytes()] == []
    for file in (
        file for file in logged if file.name in ("report.html", "report.md", "report.json")
    ):
        assert "1 text occurs with different labels" in file.read_text("utf-8")


@pytest.mark.usefixtures("copied", "no_page")
def test_weights_that_have_changed_are_found_and_made_again(cli):
    whole = (file := MODEL / "model.safetensors").read_bytes()
    file.write_bytes(whole[:-400] + bytes(400))
    with pytest.raises(infotune.UsageError, match=r"model\.safetensors is damaged"):
        infotune.load_model("study")
    cli("resume", "study")
    assert file.read_bytes() == whole


@pytest.mark.usefixtures("copied", "no_page")
def test_a_users_files_outlast_more_seeds_and_a_repair(cli):
    mine = {file: f"Mine: {file.name}" for file in (MODEL / "README.md", MODEL / "LICENSE")}
    mine[Path("study/report/report.tex")] = "My table"
    for file, text in mine.items():
        file.write_text(text)
    assert "has been edited, and stays" in cli("resume", "study", "--seeds=3")[1]
    (MODEL / "head.safetensors").unlink()
    cli("resume", "study")
    assert {file: file.read_text() for file in mine} == mine
    assert (MODEL / "README.new.md").read_text().startswith("---")
    assert len(infotune.load_model("study").predict(TEXTS)) == len(TEXTS)


@pytest.mark.usefixtures("copied", "no_page")
def test_a_report_elsewhere_replaces_only_its_own_files(cli):
    for _ in range(2):
        cli("report", "study", "--out=paper")
    assert len(read_csv(Path("paper/report.csv"))) >= 1
    Path("paper/report.tex").write_text("My paper")
    assert "never overwritten" in cli("report", "study", "--out=paper", status=2)[1]
    assert Path("paper/report.tex").read_text() == "My paper"
