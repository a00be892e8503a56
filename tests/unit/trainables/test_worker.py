"""When a worker saves its run, what it reports, and which time it counts."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ManualClock, demo_data, trainer_for, wait_until, weights_of

from infotune.heartbeat import beats
from infotune.scoring.decision import STORED
from infotune.study.storage import Storage, StorageError
from infotune.study.versions import worker_versions
from infotune.trainables.training.checkpoint import Checkpoint, safetensors_parts
from infotune.trainables.training.trainer import Trainer
from infotune.trainables.worker import job as jobs
from infotune.trainables.worker.worker import Worker

EPOCHS = 12
SETTINGS = {"epochs": EPOCHS, "patience": EPOCHS, "batch_size": 208, "learning_rate": 0.05}
SETTINGS |= {"weight_decay": 0.01, "prior_correction": True}


class HeldStorage:
    """A folder whose writes of checkpoints wait while `open` is clear."""

    def __init__(self, folder):
        self.folder, self.open, self.saved = Storage(str(folder)), threading.Event(), []
        self.read, self.delete = self.folder.read, self.folder.delete
        self.folder.write("study.json", b"")
        self.open.set()

    def write(self, name, parts):
        if name == "checkpoint":
            assert self.open.wait(60)
            self.saved.append(len(Checkpoint.from_bytes(b"".join(parts)).epochs))
        self.folder.write(name, parts)


@pytest.fixture
def clock(monkeypatch):
    """A clock on which each step, and so each epoch, takes a second."""
    clock, step = ManualClock(), Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *both: clock.sleep(1) or step(*both))
    return clock


@pytest.fixture
def job(one_layer, tmp_path):
    def shared(value):
        return SimpleNamespace(get=lambda: value)

    data = demo_data(one_layer)
    return jobs.TrainJob(
        model=shared(one_layer.model),
        data=shared(data),
        objective="spc",
        code=None,
        settings=SETTINGS,
        seed=0,
        threads=1,
        device="cpu",
        test=shared(data.validation.tokens),
        weights="weights",
        files=HeldStorage(tmp_path),
        checkpoint="checkpoint",
        identity="this run",
        recorded_epochs=0,
        save_memory=False,
        versions=worker_versions(),
        checkpoint_seconds=4,
    )


def started(job, clock):
    worker = Worker("here", clock)
    worker.start(job)
    return worker


def take(worker, count):
    """Take steps, each after the writes that the one before began."""
    results = []
    for _ in range(count):
        results.append(worker.step())
        worker._writer.wait()
    return results


def test_checkpoints_follow_the_time_and_not_the_epochs(job, clock):
    assert take(started(job, clock), EPOCHS)[-1].finished
    assert job.files.saved == [4, 8]


def test_training_goes_on_during_a_write_which_holds_the_state_of_its_own_epoch(
    job, clock, one_layer
):
    job.files.open.clear()
    worker = started(job, clock)
    assert [worker.step().epoch.number for _ in range(10)] == list(range(1, 11))
    job.files.open.set()
    worker.close()
    assert job.files.saved == [4]
    trainer = trainer_for(one_layer, "spc", **SETTINGS)
    for _ in range(4):
        trainer.run_epoch()
    saved = Checkpoint.from_bytes(job.files.read("checkpoint")).state
    torch.testing.assert_close(saved, trainer.state(), atol=0, rtol=0)


@pytest.mark.parametrize(("trained", "recorded"), [(3, 3), (7, 7), (9, 5), (11, 11)])
def test_a_lost_worker_ends_as_an_undisturbed_one_wherever_the_record_stands(
    job, clock, one_layer, trained, recorded
):
    trainer, best = trainer_for(one_layer, "spc", **SETTINGS), None
    for _ in range(EPOCHS):
        trainer.run_epoch()
        best = weights_of(trainer) if trainer.improved else best
    assert not trainer.improved
    trainer.weights.load(best)
    trainer.decide()
    best |= {n: torch.tensor(v) for n, v in trainer.rule.model_dump(include=STORED).items() if v}

    take(started(job, clock), trained)
    first = min(recorded, trained // 4 * 4) + 1
    results = take(started(replace(job, recorded_epochs=recorded), clock), EPOCHS + 1 - first)

    assert [r.epoch.losses for r in results] == [e.losses for e in trainer.epochs[first - 1 :]]
    assert (results[-1].outputs["test"] == trainer.outputs(trainer.data.validation.tokens)).all()
    weights = safetensors.torch.load(job.files.read("weights"))
    torch.testing.assert_close(weights, best, atol=0, rtol=0)


def test_a_slow_fetch_of_the_states_is_no_hang(job, clock):
    class Slow:
        def get(self):
            before = beats()
            wait_until(lambda: beats() > before, seconds=20)
            return job.data.get()

    assert take(started(replace(job, data=Slow()), clock), 1)[0].epoch


def test_a_pause_saves_the_latest_epoch_once(job, clock):
    for epochs, saved in ((2, [2]), (4, [2, 6])):
        worker = started(replace(job, recorded_epochs=max(job.files.saved, default=0)), clock)
        take(worker, epochs)
        worker.pause()
        assert (worker.step().paused, job.files.saved) == (True, saved)


def test_a_checkpoint_that_lands_after_its_run_has_ended_is_deleted(job, clock):
    job.files.open.clear()
    worker = started(job, clock)
    for _ in range(5):
        worker.step()
    worker.start(replace(job, checkpoint="another"))
    job.files.open.set()
    worker.close()
    assert (job.files.saved, job.files.read("checkpoint")) == ([4], None)


def test_a_failed_write_stops_the_study(job, clock):
    def refuse(name, parts):
        raise StorageError("the bucket is away")

    job.files.write = refuse
    worker = started(replace(job, checkpoint_seconds=0), clock)
    assert "the bucket is away" in [worker.step() for _ in range(2)][-1].fatal_error


def test_short_epochs_are_reported_together_but_never_beyond_a_rung(job, clock):
    worker = started(replace(job, rungs=(2,), checkpoint_seconds=60), clock)
    reports = [[result.epoch.number for result in worker.steps()] for _ in range(4)]
    assert reports == [[1, 2], [3, 4, 5, 6], [7, 8, 9, 10], [11, 12]]


def test_all_of_a_runs_time_is_counted_and_loading_is_kept_out_of_its_pace(job, clock, monkeypatch):
    state, model = Trainer.state, job.model.get()
    monkeypatch.setattr(Trainer, "state", lambda trainer: clock.sleep(0.5) or state(trainer))
    job = replace(job, model=SimpleNamespace(get=lambda: clock.sleep(30) or model))
    worker, epochs = started(job, clock), []
    for _ in range(EPOCHS):
        clock.sleep(0.25)  # for the driver's answer
        epochs.append(take(worker, 1)[0].epoch)
    assert sum(epoch.seconds + epoch.other_seconds for epoch in epochs) == clock.now()
    assert [epoch.other_seconds for epoch in epochs] == [30] + [0] * (EPOCHS - 1)
    assert {epoch.seconds for epoch in epochs} == {1.25, 1.75}


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "CUDA error: out of memory",
    ],
)
def test_each_way_of_running_out_of_memory_is_retried(job, clock, monkeypatch, message):
    step = Trainer.step

    def needing_little(trainer, batch):
        if not trainer.encoder.recomputes:
            raise RuntimeError(message)
        return step(trainer, batch)

    monkeypatch.setattr(Trainer, "step", needing_little)
    result = started(job, clock).step()
    assert (result.epoch.number, "activation checkpointing" in result.warnings[0]) == (1, True)


TYPES = [
    torch.float32,
    torch.float64,
    torch.bfloat16,
    torch.float16,
    torch.int64,
    torch.int8,
    torch.uint8,
    torch.bool,
]


@given(
    st.lists(st.tuples(st.sampled_from(TYPES), st.lists(st.integers(0, 3), max_size=3)), max_size=6)
)
def test_safetensors_reads_the_parts_and_they_copy_nothing(kinds):
    tensors = {f"é{n}": (3 * torch.rand(shape)).to(kind) for n, (kind, shape) in enumerate(kinds)}
    parts = safetensors_parts(tensors)
    torch.testing.assert_close(safetensors.torch.load(b"".join(parts)), tensors, atol=0, rtol=0)
    addresses = {part.ctypes.data for part in parts}
    assert all(tensor.data_ptr() in addresses for tensor in tensors.values() if tensor.numel())
