"""The form of training that a GPU runs. All but the last tests run it without one."""

import re
import sys
import threading

import numpy as np
import pytest
import torch
from support import ROOT, run, trainer_for, weights_of, without_dropout
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from infotune.trainables.encoders import Encoder, PackedEncoder
from infotune.trainables.objectives import OBJECTIVES
from infotune.trainables.objectives.adversarial import perturbed
from infotune.trainables.training import timing, vocabulary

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
    assert operations.names.count("_foreach_addcdiv_") == 2  # for the encoder and the head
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


@pytest.mark.parametrize("first_on_gpu", [False, True])
def test_a_checkpoint_moves_between_a_cpu_and_a_gpu(tiny, monkeypatch, first_on_gpu):
    monkeypatch.setattr(vocabulary, "_ELEMENTS_PER_PIECE", 50)

    def trainer(on_gpu):
        monkeypatch.setattr(Encoder, "prefers_few_kernels", lambda self: on_gpu)
        settings = {"learning_rate": 1e-3, "weight_decay": 0.1, "backbone_dropout": 0}
        return trainer_for(tiny("roberta"), "ce", **settings)

    first = trainer(first_on_gpu)
    first.run_epoch()
    state, epochs = first.state(), list(first.epochs)
    first.run_epoch()
    second = trainer(not first_on_gpu)
    second.restore(state, epochs)
    second.run_epoch()
    name = "encoder.embeddings.word_embeddings.weight"
    torch.testing.assert_close(weights_of(second)[name], weights_of(first)[name], atol=1e-4, rtol=0)


def test_cudnns_attention_is_off_in_a_step_and_only_there(tiny, monkeypatch):
    trainer, seen = trainer_for(tiny(), "ce"), []
    layer = trainer.encoder.first_layer().output.LayerNorm
    layer.register_forward_hook(lambda *_: seen.append(torch.backends.cuda.cudnn_sdp_enabled()))
    trainer.encoder.save_memory()
    trainer.run_epoch()
    assert (set(seen), torch.backends.cuda.cudnn_sdp_enabled()) == ({False}, True)


@pytest.mark.slow
def test_the_gpu_benchmark_runs_in_its_short_form_with_few_packages(tmp_path):
    blocked = ["ray", "mlflow", "optuna", "datasets", "pooch", "accelerate", "rich", "matplotlib"]
    script = ROOT / "benchmarks/gpu.py"
    program = f"import runpy, sys; sys.modules.update(dict.fromkeys({blocked})); "
    program += f"sys.path[0] = '{script.parent}'; runpy.run_path('{script}', run_name='__main__')"
    out = run(
        ["-c", program, "--device=cpu"],
        tmp_path,
        command=[sys.executable],
        HF_HUB_OFFLINE="1",
        OMP_NUM_THREADS="1",
    ).stdout
    assert all(re.search(f"roberta +{name} ", out) for name in OBJECTIVES)
    assert len(re.findall(r"^(infotune|padded|grouped loop) +\d.*%$", out, re.MULTILINE)) == 6
    shares = [float(share) for share in re.findall(r"spent ([\d.]+)% of its time training", out)]
    assert [0 < share < 100 for share in shares] == [True] * 2


def test_the_gpu_benchmarks_check_notices_a_wrong_kernel(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import agreement

    attend = functional.scaled_dot_product_attention
    monkeypatch.setattr(
        functional, "scaled_dot_product_attention", lambda q, k, v, mask, rate: attend(q, k, v)
    )
    monkeypatch.setattr(agreement, "OBJECTIVES", {"ce": OBJECTIVES["ce"]})
    monkeypatch.setattr(agreement, "_OTHER_FAMILIES", ())
    assert not agreement.check_against_cpu(torch.device("cpu"))
    assert "WRONG" in capsys.readouterr().out


def test_training_in_bfloat16_learns(tiny, as_on_a_gpu, monkeypatch):
    as_on_a_gpu()
    monkeypatch.setattr(Encoder, "uses_bfloat16", lambda self: True)
    trainer = trainer_for(tiny(), "ce", epochs=8)
    losses = [trainer.run_epoch().losses["task"] for _ in range(8)]
    assert losses[-1] < 0.8 * losses[0]
    assert {tensor.dtype for tensor in weights_of(trainer).values()} == {torch.float32}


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


@needs_gpu
def test_a_tiny_model_leaves_the_gpu_mostly_idle(tiny):
    trainer = trainer_for(tiny(), "ce", device=torch.device("cuda"))
    assert 0 < timing.time_epoch(trainer).busy_share < 1


@pytest.mark.parametrize("few_kernels", [False, True])
def test_a_tensor_whose_gradient_overflowed_is_not_moved(few_kernels):
    tensor = torch.nn.Parameter(torch.tensor([1.0, 2.0]))
    tensor.grad = torch.tensor([torch.inf, 1.0])
    with perturbed([tensor], 1.0, True, few_kernels):
        assert tensor.tolist() == [1, 2]
