"""Sharing a GPU, unfit GPUs and buckets. The GPUs are stand-ins, and the S3 server is real."""

import os
import platform
import re
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import ray
import requests
import torch
from moto.server import create_backend_app
from ray.util import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from support import FIXTURES, prepared_for, run
from werkzeug.serving import make_server

from infotune import gpu
from infotune.cluster import resources
from infotune.cluster.local import ThisMachine
from infotune.cluster.resources import Machine, gpu_share
from infotune.errors import UsageError
from infotune.study import storage
from infotune.study.storage import Storage

GB = 1e9


@pytest.mark.parametrize(
    ("nodes", "runs", "on_one"),
    [
        pytest.param([Machine(16, 1, 128 * GB, 80 * GB)], 48, 10, id="the GPU's memory"),
        pytest.param([Machine(16, 1, 20 * GB, 80 * GB)], 48, 3, id="the host's memory"),
        pytest.param([Machine(8, 4, 128 * GB, 80 * GB)], 48, 2, id="the cores"),
        pytest.param([Machine(64, 8, 512 * GB, 80 * GB)], 16, 2, id="no GPU is left idle"),
        pytest.param(
            [Machine(0, 0), Machine(8, 1, 99 * GB, 80 * GB), Machine(8, 1, 99 * GB, 23 * GB)],
            48,
            2,
            id="the smallest GPU",
        ),
        pytest.param([Machine(16, 1, 128 * GB, 6 * GB)], 48, 1, id="too small for one"),
        pytest.param([Machine(16, 1)], 48, 1, id="unknown"),
    ],
)
def test_as_many_runs_share_a_gpu_as_fit(nodes, runs, on_one):
    share = gpu_share(nodes, cpus=1, host_bytes=6 * GB, gpu_bytes=8 * GB, runs=runs)
    assert (share * on_one <= 1, share * (on_one + 1) > 1) == (True, True)
    assert nodes[-1].slots(1, share, 6 * GB) == nodes[-1].gpus * on_one


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, (4, 0.25)),
        ({"concurrency": 6}, (6, 0.1666)),
        ({"gpus_per_trial": 1}, (1, 1)),
        ({"concurrency": 2}, (2, 0.5)),
    ],
)
def test_a_plan_shares_a_gpu_unless_told_otherwise(tiny, asked, expected):
    request = {"objective": "cifm", "model": tiny().name, "preset": "cpu", **asked}
    resources = prepared_for([Machine(8, 1, 64 * GB, 24 * GB)], **request).plan.resources
    assert (resources.concurrency, resources.gpus_per_trial) == expected


@pytest.mark.parametrize(("share", "runs"), [(0.5, 2), (0.4, 2), (0.3333, 3), (1, 0)])
def test_the_caps_and_contexts_of_a_gpus_runs_add_up_to_its_memory(monkeypatch, share, runs):
    caps = []
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda index: SimpleNamespace(total_memory=24 * GB)
    )
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", caps.append)
    gpu.cap_memory(share)
    totals = [runs * (cap * 24 * GB + gpu.CONTEXT_BYTES) for cap in caps]
    assert totals == [pytest.approx(24 * GB)] * bool(runs)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_pytorch_cannot_see_gets_a_warning(monkeypatch, tmp_path, messages):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu, "_DRIVER_FILE", tmp_path / "nvidiactl")
    ThisMachine().check(None)
    (tmp_path / "nvidiactl").touch()
    ThisMachine().check(None, wants_gpu=False)
    assert messages == []
    ThisMachine().check(None)
    assert "driver 580" in messages[0]


def test_a_gpu_that_cannot_run_a_kernel_is_refused_before_any_trial(monkeypatch):
    def no_kernel(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(Machine, "detect", lambda: Machine(8, 1))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    monkeypatch.setattr(gpu, "examine_from_outside", gpu.examine)
    with pytest.raises(UsageError, match=r"no kernel image.*Turing.*--gpus-per-trial 0"):
        ThisMachine().check(None)
    ThisMachine().check(None, wants_gpu=False)


@pytest.fixture
def four_gpus(monkeypatch):
    """The second is full, and other programs have most of the third."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    free = [70 * GB, 0, 9 * GB, 60 * GB]
    monkeypatch.setattr(gpu, "fault", lambda index: "" if free[index] else gpu.FULL)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (free[index], 80 * GB))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "H100")
    monkeypatch.setattr(gpu, "examine_from_outside", gpu.examine)
    return free


def test_full_gpus_are_left_out_unless_all_are_full(four_gpus):
    (machine := ThisMachine(Machine(2, 4))).check(None)
    assert [(n.gpus, n.gpu_memory) for n in machine.nodes()] == [(2, 60 * GB + gpu.CONTEXT_BYTES)]
    four_gpus[:] = [0] * 4
    with pytest.raises(UsageError, match="memory is full"):
        machine.check(None)


@pytest.mark.slow
def test_ray_gives_no_run_a_gpu_that_is_left_out(four_gpus):
    (machine := ThisMachine(Machine(2, 4))).check(None)
    try:
        machine.start()
        group = placement_group([{"GPU": 1}] * 2)
        ask = ray.remote(num_cpus=0, num_gpus=1)(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
        places = (PlacementGroupSchedulingStrategy(group, n) for n in range(2))
        given = ray.get([ask.options(scheduling_strategy=p).remote() for p in places], timeout=120)
        assert not placement_group([{"GPU": 1}]).wait(2)
    finally:
        machine.stop()
    assert sorted(given) == ["4", "7"]


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_another_process_examines_the_gpus():
    assert re.match("has no GPU that PyTorch can use.*CUDA 12.6", gpu.examine_from_outside(1).fault)


@pytest.mark.parametrize(
    ("own", "file"),
    [
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("4:memory:/job", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_a_jobs_memory_limit_is_seen(monkeypatch, tmp_path, own, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("123000\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(f"3:cpu,cpuacct:/\n{own}\n")
    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    assert Machine.detect().memory == 123_000


OBJECTIVE = """
import torch, infotune

class Mine(infotune.Objective):
    def terms(self, encoder, batch):
        logits = self.head(encoder(batch.tokens))
        return {{"task": self.task_loss({}, batch.labels)}}
"""


@pytest.mark.parametrize(
    ("logits", "refused", "noted"),
    [
        ("logits @ torch.eye(4)", True, False),
        ("logits + torch.zeros(4)", True, False),
        ("logits @ torch.eye(4, device=encoder.device) * torch.tensor(2.0)", False, False),
        ("logits[torch.arange(len(logits))]", False, False),
        ("logits / logits.abs().max().item()", False, True),
    ],
)
def test_a_users_stray_cpu_tensor_is_found_without_a_gpu(
    tiny, tmp_path, messages, logits, refused, noted
):
    (tmp_path / "mine.py").write_text(OBJECTIVE.format(logits))
    request = {"objective": f"{tmp_path}/mine.py:Mine", "model": tiny().name, "preset": "cpu"}
    prepared_for([Machine(4, 0)], **request)
    if refused:
        with pytest.raises(UsageError, match=r"mine.py, line 7: .* is on the CPU"):
            prepared_for([Machine(4, 1)], **request)
    else:
        prepared_for([Machine(4, 1)], **request)
    assert any("could not be checked" in line for line in messages) == noted


@pytest.mark.parametrize(
    ("family", "objectives", "overrides", "expected"),
    [
        ("modernbert", ["ce", "cifm"], {}, 0.1),
        ("albert", ["ifm"], {}, 0.1),
        ("modernbert", ["cifm"], {"backbone_dropout": ["0.05"]}, 0.05),
        ("modernbert", ["ce", "spc"], {}, "pretrained"),
        ("distilbert", ["cifm"], {}, "pretrained"),
    ],
)
def test_a_backbone_with_no_dropout_gets_some_for_two_views(
    tiny, messages, family, objectives, overrides, expected
):
    request = {"objective": objectives, "model": tiny(family).name, "settings": overrides}
    arms = prepared_for(preset="cpu", **request).plan.arms
    assert {arm.fixed["backbone_dropout"] for arm in arms} == {expected}
    assert any("has no dropout" in line for line in messages) == (expected == 0.1)


def test_windows_is_refused_before_anything_is_written(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    assert "WSL" in cli("search", "--task=demo", "--out=study", status=2)[1]
    assert "WSL" in cli("ui", status=2)[1]
    assert not list(tmp_path.iterdir())


AS_ON_WINDOWS = """
import os, platform, signal, sys
import infotune.cli, pandas, ray.tune, sklearn.metrics, torch, transformers.modeling_utils
from transformers import AutoModel, AutoTokenizer, BertModel
del os.register_at_fork, os.killpg, signal.SIGHUP, signal.SIGUSR1, signal.pthread_sigmask
sys.modules["fcntl"], platform.system = None, lambda: "Windows"
print(infotune.cli.main(["predict", sys.argv[1], "rows.csv", "--out=out.csv"]))
print(infotune.cli.main(["search", "--task=demo"]))
"""


@pytest.mark.slow
def test_without_what_windows_lacks_a_model_predicts_and_a_search_names_wsl(tmp_path):
    (tmp_path / "rows.csv").write_text("text\nIs it late?\n")
    command = [sys.executable, "-c", AS_ON_WINDOWS, FIXTURES / "model-format-4"]
    done = run([], tmp_path, command=command)
    assert (done.stdout.split()[-2:], "WSL" in done.stderr) == (["0", "2"], True)


@pytest.fixture
def s3(monkeypatch):
    """A bucket on loopback, and the methods of the requests that it has served."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    moto, methods = create_backend_app("s3"), []

    def counted(request, respond):
        methods.append(request["REQUEST_METHOD"])
        return moto(request, respond)

    server = make_server("127.0.0.1", 0, counted, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"127.0.0.1:{server.port}"
    requests.put(f"http://{address}/bucket", timeout=60).raise_for_status()
    uri = f"s3://bucket/x?endpoint_override={address}&scheme=http&region=us-east-1"
    yield Storage.parse(uri), methods
    server.shutdown()


def test_a_large_file_goes_to_a_bucket_in_parts_and_comes_back_in_one_request(monkeypatch, s3):
    bucket, methods = s3
    monkeypatch.setattr(storage, "_MOST_BYTES_UNSENT", 6e6)
    parts = list(np.random.default_rng(0).integers(256, size=(6, 4_000_000), dtype=np.uint8))
    methods.clear()
    bucket.write("large", parts)
    assert methods.count("PUT") > 1
    bucket.write("empty", b"")
    methods.clear()
    assert bucket.read("large") == b"".join(parts)
    assert methods.count("GET") == 1
    assert (bucket.read("empty"), bucket.read("missing")) == (b"", None)


def test_gcs_gives_up_after_seconds_unless_told_otherwise():
    def limit(options):
        system, _ = storage._system_of(
            f"gs://anonymous@bucket/x?endpoint_override=127.0.0.1:9{options}"
        )
        return system.__reduce__()[1][0]["retry_time_limit"].total_seconds()

    assert (limit(""), limit("&retry_limit_seconds=99")) == (10, 99)
