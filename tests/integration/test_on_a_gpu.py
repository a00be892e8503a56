"""Whole studies on a GPU. It is simulated, except where a test can use one that is at hand."""

import copy
import gc
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from safetensors.numpy import load_file
from simulated_gpu import CUDA, MixedDevicesError, ReadBackError, SimulatedGpu
from support import demo_data, trainer_for

import infotune
from infotune import gpu
from infotune.cluster.resources import Machine
from infotune.config import Settings
from infotune.data.builtin import load_task
from infotune.predictor.predictor import Predictor
from infotune.search.plan import estimate
from infotune.search.workers import ThisProcess
from infotune.spaces.candidates import load_candidates
from infotune.study.folder import Study
from infotune.trainables.backbone import Backbone, load_backbone
from infotune.trainables.data import Examples, Tokens, tokenize
from infotune.trainables.encoders import encoder_for
from infotune.trainables.objectives import OBJECTIVES, objective_type
from infotune.trainables.training import timing
from infotune.trainables.training.inference import frozen_features
from infotune.trainables.training.states import cached_depth, frozen_states
from infotune.trainables.training.trainer import Trainer
from infotune.trainables.worker.measuring import Measurement

pytestmark = pytest.mark.slow

IS_REAL = torch.cuda.is_available()
only_simulated = pytest.mark.skipif(IS_REAL, reason="a real GPU is at hand")


def a_gpu(**simulated):
    return nullcontext(SimpleNamespace()) if IS_REAL else SimulatedGpu(**simulated)


@pytest.fixture
def search(cli, tiny, store, no_page, monkeypatch):
    monkeypatch.setattr(Machine, "detect", lambda: Machine(8, 1))

    def run(*flags, command="search", status=0):
        usual = ["--task=demo", f"--model={tiny(layers=2).name}", "--seeds=1", "--out=study"]
        return cli(command, *usual, *flags, status=status)[1]

    return run


@only_simulated
def test_the_simulation_refuses_what_a_gpu_would_and_counts_its_bytes(tiny):
    with SimulatedGpu(memory=1e7) as device:
        ones = torch.ones(1024, device="cuda")
        doubled = ones * torch.tensor(2.0)
        assert (doubled.device, doubled.cpu().is_cpu, device.used[None]) == (CUDA, True, 8192)
        del doubled
        assert device.used[None] == 4096
        for mistake in (lambda: ones + torch.ones(1024), ones.numpy):
            with pytest.raises(MixedDevicesError):
                mistake()
        with pytest.raises(torch.OutOfMemoryError):
            ones.repeat(2500)
        trainer = trainer_for(tiny(), "ce", device=CUDA)
        trainer.objective.head.register_forward_hook(lambda _, z, out: out / out.max().item())
        with pytest.raises(ReadBackError):
            trainer.run_epoch()


@pytest.mark.parametrize("trained", ["1", "all"], ids=["cached states", "every layer"])
def test_a_study_with_every_objective_and_all_that_follows_it(search, cli, tmp_path, trained):
    with a_gpu() as device:
        settings = [f"--set=trained_layers={trained}", "--set=batch_size=208", "--set=epochs=1"]
        said = search(f"--objective={','.join(OBJECTIVES)}", "--trials=2", *settings)
        study = Study.open(tmp_path / "study")
        assert f"timed on a worker's {torch.cuda.get_device_name()}" in said
        assert ("frozen layers' states" in said) == (trained == "1")
        assert {run.status for run in study.runs.values()} == {"completed"}
        assert study.baseline_file("demo", "frozen").is_file()
        assert IS_REAL or device.steps > 2 * len(study.runs)

        rows = [(f"well, {row['text']}", row["label"]) for row in load_task("demo").records()]
        pd.DataFrame(rows, columns=["text", "label"]).to_csv(tmp_path / "other.csv", index=False)
        analyses = ["low-data --levels=50", "label-noise --levels=20", "representation"]
        analyses += ["robustness --levels=1", "sensitivity --vary=beta=1", "ood --target=other.csv"]
        for analysis in [*analyses, "transfer --target=other.csv"]:
            name, *flags = analysis.split()
            cli("analyze", name, "study", *flags, "--objective=cifm")
        runs = Study.open(tmp_path / "study").analysis_runs.values()
        assert {run.status for run in runs} == {"completed"}
        assert len({run.analysis for run in runs}) == 7

        model = infotune.load_model(tmp_path / "study/models/demo/cifm", device="cuda")
        assert model.export(tmp_path / "stock", format="transformers")
    if trained == "1":  # PyTorch's tracer would start CUDA itself, which is not simulated
        cli("export", "study/models/demo/cifm", "--format=onnx", "--out=onnx")
        assert (tmp_path / "onnx/model.onnx").is_file()


@pytest.mark.parametrize("trained", ["1", "all"], ids=["cached states", "every layer"])
def test_what_a_gpu_has_trained_repeats_its_test_outputs_anywhere(search, tmp_path, trained):
    """So the reported score is that of the model which is shipped."""
    with a_gpu():
        flags = f"--set=trained_layers={trained}", "--set=epochs=1", "--baselines=frozen"
        search("--objective=ce", *flags, command="train")
        study, test = Study.open(tmp_path / "study"), load_task("demo").splits["test"]
        for device in ("cuda", "cpu"):
            model = Predictor(study.model_folder("demo", "ce"), device, trust_code=False)
            stored = study.outputs("demo/ce/seed-0")["test"]
            np.testing.assert_allclose(model.ensemble.outputs(test).outputs, stored, atol=2e-5)
    weights = load_file(study.baseline_weights_file("demo", "frozen"))
    backbone = load_backbone(study.plan.model)
    encoder = encoder_for(backbone.model).configure(Settings(pooling="mean"))
    z = frozen_features(encoder, tokenize(backbone.tokenizer, test, 128))
    wanted = z @ weights["weight"].T + weights["bias"]
    np.testing.assert_allclose(study.outputs("demo/frozen")["test"], wanted, atol=1e-3)


@only_simulated
def test_cifm_recovers_from_running_out_of_memory(search, monkeypatch, tmp_path):
    flags = ["--objective=cifm", "--preset=cpu", "--set=epochs=2", "--seeds=4", "--baselines=none"]
    monkeypatch.setattr(gpu, "CONTEXT_BYTES", 0)
    monkeypatch.setattr(estimate, "CONTEXT_BYTES", 0)
    with SimulatedGpu():
        search(*flags, "--out=roomy", command="train")
    roomy = Study.open(tmp_path / "roomy")
    with SimulatedGpu(memory=1.1 * roomy.plan.resources.gpu_bytes):
        said = search(*flags, "--gpus-per-trial=0.25", command="train")
    study = Study.open(tmp_path / "study")
    assert "outgrew its share of a GPU's memory" in said
    assert study.plan.resources.gpus_per_trial > 0.25
    assert [r.test_score for r in study.runs.values()] == [
        r.test_score for r in roomy.runs.values()
    ]

    with SimulatedGpu(memory=0.2 * roomy.plan.resources.gpu_bytes):
        said = search(*flags, "--out=none", command="train", status=2)
    assert "error: cifm runs out of memory, even with activation checkpointing" in said


@only_simulated
def test_the_driver_plans_from_free_memory_and_gives_an_exclusive_gpu_to_one_run(monkeypatch):
    with SimulatedGpu(memory=80e9):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (30e9, 80e9))
        assert gpu.examine(1).memory == 30e9 + gpu.CONTEXT_BYTES
        monkeypatch.setattr(gpu, "_is_exclusive", lambda: True)
        assert gpu.examine(1).memory == 0
        monkeypatch.undo()


@pytest.mark.parametrize("optimizer", ["adamw", "adamax"])
def test_without_bfloat16_a_run_learns_in_float16_and_skips_what_overflows(
    tiny, monkeypatch, optimizer
):
    with a_gpu() as device, monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
        device.allows_reads = optimizer == "adamax"  # which has no fused step to skip by itself
        trainer = trainer_for(tiny(layers=1), "cifm", device=CUDA, optimizer=optimizer, radius=0.1)
        trainer.objective._scaler._init_scale = 2.0**24
        kinds = set()
        trainer.encoder.first_layer().output.dense.register_forward_hook(
            lambda _, given, out: kinds.add(out.dtype)
        )
        losses = [trainer.run_epoch().losses["task"] for _ in range(4)]
        assert 1 < trainer.objective._scaler.get_scale() < 2.0**24
    assert kinds == {torch.float16, torch.float32}  # scores are exact
    assert losses[-1] < 0.95 * losses[0]


@pytest.mark.parametrize("scale", [1, 1e8], ids=["in range", "too large"])
def test_without_bfloat16_the_states_are_computed_in_float16_unless_they_overflow(
    tiny, monkeypatch, scale
):
    model, tokens = copy.deepcopy(tiny().model), demo_data(tiny()).train.tokens
    model.encoder.layer[0].intermediate.dense.weight.data *= scale
    exact = frozen_states(model, tokens, 2, torch.device("cpu"), exact=True)
    with a_gpu(), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
        error = abs(frozen_states(model, tokens, 2, CUDA, exact=True) - exact).max()
    assert (error > 1e-5, error < 0.02) == (scale == 1, True)


@only_simulated
def test_states_that_fit_stay_on_the_gpu_and_change_no_result(search, tmp_path, monkeypatch):
    flags = ["--objective=cifm", "--set=trained_layers=1", "--set=epochs=1", "--baselines=none"]
    kinds, step = [], Trainer.step

    def noted(trainer, batch):
        kinds.append(type(batch.tokens.states[0]))
        return step(trainer, batch)

    monkeypatch.setattr(Trainer, "step", noted)
    with SimulatedGpu():
        search(*flags, "--out=roomy", command="train")
        assert kinds[-1] is torch.Tensor
        monkeypatch.setattr(gpu, "spare_bytes", lambda share, needed: 1000)
        search(*flags, command="train")
        assert kinds[-1] is np.ndarray
    stored = (Study.open(tmp_path / n).outputs("demo/cifm/seed-0") for n in ("roomy", "study"))
    np.testing.assert_array_equal(*(each["test"] for each in stored))


@pytest.fixture(autouse=True)
def no_cap_left():
    yield
    if IS_REAL:
        torch.cuda.set_per_process_memory_fraction(1.0)


def planned_over_peak(backbone, lengths, name, **point):
    """Plan a run's memory as a study does, and then take the peak of a whole run."""
    rng, data = np.random.default_rng(0), demo_data(backbone)

    def rows(count):
        own = np.minimum(rng.lognormal(np.log(lengths[0]), 0.5, count).astype(int) + 3, lengths[1])
        ids = rng.integers(5, backbone.model.config.vocab_size // 4, own.sum())
        return Examples(Tokens(ids, np.zeros_like(ids), own), rng.integers(4, size=count))

    point = {"layers": "all", "trained_layers": "all", "epochs": 2} | point
    data = replace(data, train=rows(3 * point["batch_size"]), validation=rows(point["batch_size"]))
    model, shared = ThisProcess().share(backbone.model), ThisProcess().share(data)
    about = model, shared, name, None, point, point, shared, "cuda", 1, (9, 9), ()
    planned = estimate.Timings({"": [Measurement(*about)()]}, 0, "").gpu_bytes - gpu.CONTEXT_BYTES
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    if IS_REAL and planned > 1e8:  # the allocator's gaps must fit too, where its blocks are small
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(planned / total)
    depth, width = cached_depth(backbone.model, point), backbone.model.config.hidden_size
    data = timing.with_any_states(data, depth, width)
    scored = timing.with_any_states(replace(data, train=data.validation), depth, width).train
    objective = objective_type(name, "classification")
    settings = objective.settings_type(**point)
    trainer = Trainer(
        backbone.model, replace(data, validation=scored), objective, settings, 1, CUDA
    )
    while not trainer.finished:
        trainer.run_epoch()
        trainer.weights.keep_as_best()
    trainer.weights.for_a_file(trainer.rule)
    return planned / torch.cuda.max_memory_allocated()


@pytest.mark.parametrize("trained", [1, "all"])
def test_the_planned_memory_is_a_little_above_a_runs_peak(tiny, trained):
    with a_gpu():
        ratio = planned_over_peak(tiny(), (30, 128), "cifm", batch_size=32, trained_layers=trained)
    assert 1 <= ratio <= 1.5


_LISTS = load_candidates()
_BACKBONES = {e.model for e in _LISTS.english + _LISTS.pairs + _LISTS.multilingual}


@pytest.mark.exhaustive
@pytest.mark.parametrize("lengths", [(12, 128), (250, 512)], ids=["short", "long"])
@pytest.mark.parametrize("name", sorted({*_BACKBONES, "FacebookAI/roberta-base"}))
def test_the_planned_memory_of_real_backbones(pretrained, name, lengths):
    if (
        "multilingual" in name
    ):  # it has an e5's shape but for its vocabulary, and is a large download
        [width] = (each.width for each in _LISTS.multilingual if each.model == name)
        like = pretrained(next(each.model for each in _LISTS.english if each.width == width))
        config = transformers.BertConfig(**like.model.config.to_dict() | {"vocab_size": 250_037})
        backbone = Backbone(name, transformers.BertModel(config).eval(), like.tokenizer)
    else:
        backbone = pretrained(name)
    practical = {"batch_size": 32, "optimizer": "adamw"}
    # The host holds the simulated card's weights, which for the largest take too much of it.
    most = "all" if backbone.model.num_parameters() < 2e8 else 4
    points = [practical | {"trained_layers": count} for count in (most, 1)]
    if "roberta" in name:
        points = [{"batch_size": 128 if lengths[0] < 100 else 32, "weight_decay": 0.01}]
    for point in points:
        with a_gpu(memory=80e9, hollow=True):
            ratio = planned_over_peak(backbone, lengths, "cifm", **point)
        print(f"{name} {lengths} {point}: {ratio:.2f}")
        assert 1 <= ratio <= 1.5
