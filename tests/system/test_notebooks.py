"""Data and objectives that a program holds, and the examples that use them."""

import re
import runpy
import shutil
import signal

import datasets
import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient
from support import ROOT, signal_after_epochs, tune_without_ray
from torch.nn import functional as fn

import infotune
from infotune import Objective as Base
from infotune.api.class_source import code_of
from infotune.api.tuning import request_from
from infotune.data.builtin import load_task
from infotune.data.selection import load_tasks
from infotune.data.spec import tasks_of

ROWS = pd.DataFrame(load_task("demo").records()).drop(columns="text_pair")
TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
SHARE = 0.1
logits = np.zeros(3)  # the objective has a variable of this name too


def smoothed(logits, labels, share):
    return fn.cross_entropy(logits, labels, label_smoothing=share)


class SmoothSettings(infotune.Settings):
    share: float = SHARE


class Smooth(Base):
    settings_type = SmoothSettings

    def terms(self, encoder, batch):
        logits = self.head(encoder(batch.tokens))
        return {"smoothed": smoothed(logits, batch.labels, self.settings.share)}


class UsesAnArray(Base):
    def weights(self):
        return {"task": logits[0]}


def dataset_of(data, **keywords):
    [dataset] = load_tasks(tasks_of(request_from({"data": data} | keywords)), []).values()
    return dataset


def test_frames_and_datasets_read_as_the_file_does(tmp_path):
    ROWS.to_csv(tmp_path / "a.csv", index=False)
    whole = dataset_of(tmp_path / "a.csv").fingerprint()
    odd = ROWS.set_axis(ROWS.index[::-1] % 7).convert_dtypes().astype({"label": "category"})
    for data in (ROWS, odd, datasets.Dataset.from_pandas(ROWS), {"train": ROWS}):
        assert dataset_of(data).fingerprint() == whole
    frames = dict(list(ROWS.groupby("split")))
    encoded = {
        n: datasets.Dataset.from_pandas(f).class_encode_column("label") for n, f in frames.items()
    }
    in_splits = dataset_of(tmp_path / "a.csv", split_column="split").fingerprint()
    for data in (frames, datasets.DatasetDict(encoded), frames | {"test": encoded["test"]}):
        assert dataset_of(data).fingerprint() == in_splits != whole


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            ROWS.convert_dtypes().mask(ROWS.index.to_series() == 3, axis=0),
            "position 3: .* is empty",
        ),
        (ROWS.assign(text=[np.arange(2)] * len(ROWS)), "position 0: 'text' holds a list"),
        (ROWS.rename(columns={"label": 0}), "no column 'label'. Its columns: 'split', 'text', '0'"),
        (ROWS.rename(columns={"split": "text"}), "2 columns named 'text'"),
        (ROWS[:0], "has no rows"),
        (ROWS.text, "data is a Series"),
        ({"text": ["a"], "label": [1]}, r"data\['text'\] is a list"),
        ({"test": ROWS}, "no train split"),
    ],
)
def test_mistakes_in_a_frame(data, message):
    with pytest.raises(infotune.UsageError, match=message):
        dataset_of(data)


def test_a_class_takes_with_it_only_what_it_uses():
    source = code_of(Smooth).source
    assert "SHARE = 0.1" in source
    assert "ROWS" not in source
    with pytest.raises(infotune.UsageError, match="uses 'logits', a ndarray"):
        code_of(UsesAnArray)


@pytest.mark.usefixtures("no_page", "store")
@pytest.mark.slow
def test_a_study_of_a_frame_and_a_class_resumes_without_either(cli, one_layer, tmp_path):
    keywords = {"data": ROWS, "objective": Smooth, "model": one_layer.name, "preset": "smoke"}
    keywords |= {"search": False, "seeds": 2, "out": "study", "concurrency": 1}
    with tune_without_ray():
        assert infotune.tune(**keywords, dry_run=True) is None
        assert not (tmp_path / "study").exists()
        with signal_after_epochs(1, signal.SIGINT), pytest.raises(KeyboardInterrupt):
            infotune.tune(**keywords)
    assert "interrupted" in infotune.load_study("study")._repr_html_()
    cli("resume", "study")
    study = infotune.load_study("study")
    assert study.curves["loss:smoothed"].notna().all()
    assert study.verdict.startswith("On data, ")
    assert "The model to use is models/data/smooth" in study._repr_html_()


def test_a_summary_escapes_its_labels(custom_study):
    page = infotune.load_study(custom_study / "study")._repr_html_()
    assert "50% &amp; " in page


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_notebook_goes_from_a_frame_to_an_export(pretrained, store, tmp_path):
    pretrained(TINY_BERT)
    notebook = nbformat.read(shutil.copy(ROOT / "examples/notebook.ipynb", tmp_path), 4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    _, _, study, verdict, errors, export, labels = outputs
    assert "label-smoothing" in study[-1].data["text/html"]
    assert verdict[0].text.startswith("On data, ")
    assert "confidence" in errors[0].data["text/html"]
    assert "prediction on 100.00%" in "".join(each.text for each in export)
    assert re.findall("'label': '(.*?)'", labels[-1].data["text/plain"]) == ["delivery", "billing"]


@pytest.mark.slow
def test_cifm_learns_inside_transformers_trainer(pretrained, capsys):
    pretrained(TINY_BERT)
    runpy.run_path(ROOT / "examples/hf_trainer.py")
    assert float(capsys.readouterr().out.rpartition("accuracy: ")[2]) > 0.5  # of four classes
