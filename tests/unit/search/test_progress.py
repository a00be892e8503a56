import os
import pty
import termios
import time
from contextlib import suppress

import pytest
from support import FIXTURES

from infotune.search.console.progress import Progress
from infotune.search.schedule.eta import seconds_left
from infotune.study.folder import Study


@pytest.fixture
def study():
    return Study.open(FIXTURES / "study-format-1")


def test_time_left_is_the_missing_epochs_at_the_pace_so_far_but_within_the_limit(study):
    ending = seconds_left(study)
    missing = study.runs.pop("demo/spc/seed-1")
    assert seconds_left(study) - ending == pytest.approx(missing.seconds, rel=0.5)
    study.manifest = study.manifest.model_copy(update={"ends_by": time.time() + 3})
    assert 0 < seconds_left(study) <= 3 < ending
    study.runs = {missing.key: missing.model_copy(update={"epochs": [], "status": "running"})}
    assert seconds_left(study) is None


def test_time_left_leaves_out_a_seed_that_the_limit_gives_up(study):
    for run in study.runs.values():
        run.epochs = [epoch.model_copy(update={"seconds": 100}) for epoch in run.epochs]
    ending = seconds_left(study)
    del study.runs["demo/spc/seed-1"]
    with_the_seed = seconds_left(study)
    assert with_the_seed > ending + 100
    for room, expected in ((0.9, ending), (2, with_the_seed)):
        ends_by = time.time() + room * with_the_seed
        study.manifest = study.manifest.model_copy(update={"ends_by": ends_by})
        assert seconds_left(study) == pytest.approx(expected)


def test_a_terminal_gets_a_table_that_fits_and_keeps_the_running_trial(study, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    reader, writer = pty.openpty()
    termios.tcsetwinsize(writer, (9, 100))
    running = study.runs["demo/cifm/seed-0"]
    running.status = "running"
    with os.fdopen(writer, "w") as terminal, Progress(study, terminal) as progress:
        progress.update(running)
    shown = b""
    with suppress(OSError):  # how a terminal tells its end
        while part := os.read(reader, 2**16):
            shown += part
    os.close(reader)
    screen = shown.decode()
    assert "demo/cifm/seed-0" in screen
    assert "demo/cifm/seed-1" not in screen
    assert "7 of 8 runs ended" in screen
