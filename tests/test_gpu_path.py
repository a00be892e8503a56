"""The form of training that a GPU runs. All but the last tests run it without one."""

import threading

import numpy as np
import pytest
import torch
from support import trainer_for, without_dropout
from torch.utils._python_dispatch import TorchDispatchMode

from infotune.trainables.encoders import Encoder, PackedEncoder
from infotune.trainables.objectives import OBJECTIVES

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    return lambda: monkeypatch.setattr(Encoder, "prefers_few_kernels", lambda self: True)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.names.append(function.overloadpacket.__name__)
        return function(*arguments, **(options or {}))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_step_never_reads_a_value_on_the_host(tiny, objective):
    """A meta tensor has no values, so whatever would wait for a GPU raises."""
    trainer = trainer_for(tiny(), objective, device=torch.device("meta"), weight_decay=0.01)
    total = trainer.step(next(trainer.batches(seed=0)))["total"]
    with pytest.raises(RuntimeError, match="meta"):
        total.item()


def test_a_gpu_needs_no_kernel_from_the_hub(tiny):
    assert not tiny().model.use_kernels


def test_a_step_has_fused_attention_and_a_multi_tensor_optimiser(tiny, as_on_a_gpu):
    as_on_a_gpu()
    trainer = trainer_for(tiny(), "spc")
    without_dropout(trainer.encoder)  # a CPU's fused kernel has none
    with Operations() as operations:
        trainer.step(next(trainer.batches(seed=0)))
    assert operations.names.count("_scaled_dot_product_flash_attention_for_cpu") == 2
    assert operations.names.count("_foreach_addcdiv_") == 1
    assert "addcdiv_" not in operations.names


def test_batches_are_laid_out_ahead_and_once(tiny, as_on_a_gpu, monkeypatch):
    as_on_a_gpu()
    trainer, threads, lay_out = trainer_for(tiny(), "cifm"), [], PackedEncoder.lay_out
    trainer.step(next(trainer.batches(seed=0)))  # shows how many views the objective takes

    def noting_the_thread(*arguments):
        threads.append(threading.current_thread())
        return lay_out(*arguments)

    monkeypatch.setattr(PackedEncoder, "lay_out", noting_the_thread)
    steps = [trainer.step(batch) for batch in trainer.batches(seed=1)]
    assert len(threads) == len(steps) == 7
    assert threading.main_thread() not in threads


@pytest.mark.parametrize("objective", ["cifm", "spc"])
def test_an_epoch_gives_the_losses_of_the_cpu_form(tiny, as_on_a_gpu, objective):
    def losses():
        trainer = trainer_for(tiny(), objective, learning_rate=1e-3, weight_decay=0.01)
        without_dropout(trainer.encoder)
        return trainer.run_epoch().losses

    expected = losses()
    as_on_a_gpu()
    assert losses() == pytest.approx(expected, rel=1e-3)


def test_training_in_bfloat16_learns(tiny, as_on_a_gpu, monkeypatch):
    as_on_a_gpu()
    monkeypatch.setattr(Encoder, "uses_bfloat16", lambda self: True)
    trainer = trainer_for(tiny(), "ce", epochs=8)
    losses = [trainer.run_epoch().losses["task"] for _ in range(8)]
    assert losses[-1] < 0.8 * losses[0]
    assert {tensor.dtype for tensor in trainer.weights().values()} == {torch.float32}


@needs_gpu
@pytest.mark.parametrize("objective", ["cifm", "spc"])
def test_a_gpu_agrees_with_the_cpu_and_learns(tiny, objective):
    on_cpu = trainer_for(tiny(), objective, epochs=10)
    on_gpu = trainer_for(tiny(), objective, epochs=10, device=torch.device("cuda"))
    tokens = on_cpu.data.validation.tokens
    np.testing.assert_allclose(on_gpu.outputs(tokens), on_cpu.outputs(tokens), atol=0.1)
    assert max(on_gpu.run_epoch().score for _ in range(10)) > 40


@needs_gpu
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_step_never_waits_for_the_gpu(tiny, objective):
    trainer = trainer_for(tiny(), objective, device=torch.device("cuda"), weight_decay=0.01)
    torch.cuda.set_sync_debug_mode("error")
    try:
        totals = [trainer.step(batch)["total"] for batch in trainer.batches(seed=0)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(totals).isfinite().all()
