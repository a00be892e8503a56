"""The fixtures that all tests share, and the settings of a process that runs tests."""

import functools
import gc
import json
import os
import shutil
import sys
from contextlib import chdir

import pytest
import torch
from custom_study import write_study
from hypothesis import settings
from support import ROOT, overridden, run, save_tiny_model, tune_without_ray

from infotune.cli import main
from infotune.clock import SYSTEM_CLOCK
from infotune.errors import UsageError
from infotune.messages import as_line, messages_to
from infotune.reports import writing
from infotune.tracking.client import import_mlflow
from infotune.trainables.backbone import load_backbone

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# Several processes share the cores, and threads that wait for each other would only spin.
torch.set_num_threads(1)
gc.set_threshold(100_000)  # as the command does


def unset_stores_and_clusters():
    mlflow = ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID")
    for name in (*mlflow, "RAY_ADDRESS", "INFOTUNE_STORAGE"):
        os.environ.pop(name, None)


# Tests must never write to the user's own store, or join the user's cluster.
unset_stores_and_clusters()


@pytest.fixture(autouse=True)
def no_store_passed_on():
    """`mlflow.set_tracking_uri`, which Ray's MLflow callback calls, also sets a variable."""
    yield
    unset_stores_and_clusters()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A tiny random backbone of the given family. Its `name` is its folder."""

    @functools.cache
    def build(family="bert", layers=3):
        folder = tmp_path_factory.mktemp(family)
        return load_backbone(str(save_tiny_model(folder, family, layers=layers)))

    return build


@pytest.fixture(scope="session")
def one_layer(tiny):
    """The cheapest backbone, for tests of what happens around training."""
    return tiny(layers=1)


@pytest.fixture(scope="session")
def pretrained():
    @functools.cache
    def load(name):
        try:
            return load_backbone(name)
        except UsageError as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(f"needs the Hugging Face Hub: {error}")

    return load


@pytest.fixture
def benchmarks():
    if not os.environ.get("INFOTUNE_DATA_MIRROR"):
        pytest.skip("needs the benchmarks: set INFOTUNE_DATA_MIRROR")


@pytest.fixture(scope="session")
def searched(tiny, tmp_path_factory):
    """A working folder in which `search/run.py` has written the study `study`, and its output."""
    folder = tmp_path_factory.mktemp("searched")
    arguments = ["--task", "demo", "--objective", "ce,cifm", "--preset", "cpu", "--out", "study"]
    arguments += ["--model", tiny().name, "--trials", 8, "--gpus-per-trial", 0]
    arguments += ["--set", "batch_size=104", "learning_rate=0.01"]
    return folder, run(arguments, folder, command=[sys.executable, ROOT / "search" / "run.py"])


@pytest.fixture(scope="session")
def custom_study(one_layer, tmp_path_factory):
    """A working folder in which `custom_study.py` has written the study `study`."""
    folder = tmp_path_factory.mktemp("own")
    with chdir(folder), tune_without_ray():
        results = write_study(one_layer.name).results
    assert len(results.query("task == 'pairs' and objective == 'tfidf-ridge'")) == 1
    return folder


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    import_mlflow()
    from mlflow import MlflowClient

    file = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{file}").search_experiments()
    return file


@pytest.fixture
def store(empty_store, tmp_path):
    """The default MLflow store with its tables, which take seconds to create."""
    (tmp_path / "runs").mkdir()
    shutil.copy(empty_store, tmp_path / "runs")


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Run a command in this process and in `tmp_path`; gives its output and its messages.

    It trains without Ray, unless `ray` is true.
    """
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0, ray=False, clock=SYSTEM_CLOCK):
        capfd.readouterr()
        actual = main(overridden(arguments), in_process=not ray, clock=clock)
        out, err = capfd.readouterr()
        assert actual == status, err
        return out, err

    return call


@pytest.fixture
def rows_of(cli):
    """The rows that `infotune data` reads with the given flags."""

    def read(*arguments):
        return [json.loads(line) for line in cli("data", "--rows", *arguments)[0].splitlines()]

    return read


@pytest.fixture
def messages():
    """The notes and warnings that the test gives rise to, as the terminal would show them."""
    lines = []
    with messages_to(lambda record: lines.append(as_line(record))):
        yield lines


@pytest.fixture
def no_page(monkeypatch):
    """Leave report.html empty, since its plots take longer than a small study's training."""
    monkeypatch.setattr(writing, "render_page", lambda report, groups: "")
