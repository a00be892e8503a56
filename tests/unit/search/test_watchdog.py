"""Runs that hang, and baselines and servers that do, against the time limit."""

import socket
import time
from types import SimpleNamespace

import pytest
from support import (
    ManualClock,
    finish,
    read_csv,
    read_json,
    start,
    study_with,
    survivors,
)

import infotune
from infotune.baselines.chat import ChatClient
from infotune.search.driver import baselines
from infotune.search.engine.study_dispatcher import StudyDispatcher
from infotune.search.engine.watchdog import Watchdog
from infotune.search.schedule.budget import TimeBudget
from infotune.study.plan import Endpoint
from infotune.study.runs import Epoch
from infotune.trainables.worker.job import EpochResult

HANGS = """
import time, infotune

class Hangs(infotune.Objective):
    def terms(self, encoder, batch):
        while self.settings.weight_decay:
            time.sleep(1)
        return super().terms(encoder, batch)
"""


class Watched:
    """A search whose first trial ended after an epoch of 10 s, and whose second is running."""

    def __init__(self, folder, time_limit=None):
        study = study_with(folder / "study", {"demo": {"pc": []}})
        changes = {"trials": 2, "grid": {"beta": [1, 2]}, "fixed": {"epochs": 1, "patience": 1}}
        study.update_plan(arms=[study.plan.arms[0].model_copy(update=changes)])
        jobs = SimpleNamespace(job=lambda arm, run, save_memory: run)
        callback = SimpleNamespace(changed=lambda run: None)
        dispatcher = StudyDispatcher(study, jobs, callback, TimeBudget.of(None))
        dispatcher.start("first")
        blanks = {"losses": {}, "validation_loss": 0, "metrics": {}}
        epoch = Epoch(number=1, score=1, best_epoch=1, seconds=10, **blanks)
        dispatcher.report("first", EpochResult(epoch, finished=True))
        self.run, self.clock, self.beats, self.killed = (
            dispatcher.start("second"),
            ManualClock(),
            0,
            [],
        )
        executor = SimpleNamespace(
            heartbeats=lambda: {"second": self.beats}, kill=self.killed.append
        )
        budget = TimeBudget.of(time_limit, self.clock)
        self.watchdog = Watchdog(study, dispatcher, executor, budget, pause_seconds=0)

    def seconds_until_ended(self, beating=False, most=5000):
        for seconds in range(2, most, 2):
            self.clock.sleep(2)
            self.beats += beating
            self.watchdog.tick()
            if self.killed:
                return seconds
        return None


@pytest.mark.parametrize(
    ("limit", "patience"), [(None, 120 + 10 * 10), ("15m", 90), ("1m", 20 + 20)]
)
def test_a_silent_run_is_ended_after_many_usual_epochs(tmp_path, limit, patience):
    watched = Watched(tmp_path, limit)
    assert patience < watched.seconds_until_ended() <= patience + 4
    assert (watched.killed, watched.run.status) == (["second"], "failed")
    assert "it hung" in watched.run.reason


def test_a_slow_run_is_no_hang(tmp_path):
    assert Watched(tmp_path, "15m").seconds_until_ended(beating=True) is None


def test_a_suspended_machine_is_no_hang(tmp_path):
    watched = Watched(tmp_path)
    assert watched.seconds_until_ended(most=10) is None
    watched.clock.sleep(8 * 3600)
    assert watched.seconds_until_ended(most=100) is None


@pytest.fixture
def smoke(one_layer, store):
    arguments = ["search", "--task=demo", "--preset=smoke", "--out=study", "--seeds=1"]
    return [*arguments, "--model", one_layer.name, "--gpus-per-trial=0", "--concurrency=1"]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_study_ends_its_hung_trials_and_reports(smoke, tmp_path):
    (tmp_path / "hangs.py").write_text(HANGS)
    arguments = ["--objective=hangs.py:Hangs", "--trials=2", "--time-limit=150s"]
    done = finish(start([*smoke, *arguments], tmp_path))
    assert done.returncode == 0, done.stderr
    first, second = read_csv(tmp_path / "study/trials.csv")
    assert (first["status"], second["status"]) == ("completed", "failed")
    assert "it hung" in second["reason"]
    assert read_json(tmp_path / "study/report/report.json")["results"][0]["seeds"] == [0]
    assert not survivors(tmp_path)


@pytest.mark.usefixtures("no_page")
def test_a_baseline_that_hangs_is_left_out_and_resume_adds_it(smoke, cli, monkeypatch):
    clock = ManualClock()

    def hang(*_):
        clock.sleep(400)
        while True:
            time.sleep(0.01)

    with monkeypatch.context() as patch:
        patch.setattr(baselines, "fit_tfidf", hang)
        _, err = cli(*smoke, "--objective=ce", "--trials=1", "--time-limit=10m", clock=clock)
    assert "the baseline tfidf for demo is left out" in err
    assert list(infotune.load_study("study").results.objective) == ["ce"]
    cli("resume", "study")
    assert len(infotune.load_study("study").results) == 2


def test_a_server_that_never_answers_does_not_use_up_the_limit():
    clock = SimpleNamespace(now=lambda: 100 * time.monotonic(), sleep=time.sleep)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = Endpoint(url=f"http://127.0.0.1:{silent.getsockname()[1]}", model="any")
        with pytest.raises(infotune.UsageError, match="no answer in 25 s"):
            ChatClient(endpoint, clock).check(seconds_left=100)
