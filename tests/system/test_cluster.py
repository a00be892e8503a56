"""A head and two workers that share no disk, with S3 and an MLflow server. Nothing is mocked."""

import json
import os
import re
import secrets
import shutil
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from hosts import SWITCH, Network, copy_clone, why_no_hosts
from support import ROOT, cached, read_json, trainer_for, wait_until

from infotune.data.builtin import load_task

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(why_no_hosts()), reason=why_no_hosts())]

MLFLOW = f"http://{SWITCH}:5000"
EPOCHS = 8
# Slow enough for the plug to be pulled in the middle of a trial, and otherwise `ce`.
SLOW = """
import time, infotune

class Slow(infotune.Objective):
    def terms(self, encoder, batch):
        time.sleep(0.07)
        return super().terms(encoder, batch)
"""
SEARCH = (
    "python search/run.py --data rows.jsonl --split-column split --objective slow.py:Slow "
    "--model ./model --preset cpu --seeds 1 --out study --checkpoint-every 0s "
    f"--set learning_rate=0.01 batch_size=32 warmup=1 trained_layers=1 "
    f"patience={EPOCHS} epochs={EPOCHS}"
)
LIST_MLFLOW = f"""python -c '
import json, mlflow
client = mlflow.MlflowClient("{MLFLOW}")
runs = client.search_runs([client.get_experiment_by_name("infotune").experiment_id])
print(json.dumps(sorted([run.data.tags.get("run", ""), run.info.status] for run in runs)))'"""


@pytest.fixture
def two_layers(tiny):
    """The lower one is frozen, so the workers share its states."""
    return tiny(layers=2)


def prepare_job(host, two_layers):
    folder = copy_clone(host.home / "job")
    shutil.copytree(two_layers.name, folder / "model")
    (folder / "slow.py").write_text(SLOW)
    rows = (json.dumps(row) + "\n" for row in load_task("demo").records())
    (folder / "rows.jsonl").write_text("".join(rows))
    return folder


def records(study):
    return {file.stem: read_json(file) for file in study.glob("records/*/*/*.json")}


def assert_as_if_undisturbed(runs, two_layers):
    for run in runs.values():
        trainer = trainer_for(two_layers, "ce", seed=run["seed"], data=cached(1), **run["settings"])
        expected = [trainer.run_epoch().losses for _ in range(EPOCHS)]
        assert [epoch["losses"] for epoch in run["epochs"]] == expected


def start_ray(network, workers):
    head, others = network.add("head"), [network.add(f"worker{n}") for n in range(workers)]
    start = "ray start --object-store-memory=200000000 --disable-usage-stats --node-ip-address"
    head.run(f"{start}={head.address} --head --num-cpus=0 --dashboard-host={head.address}")
    joining = [
        h.start(f"{start}={h.address} --address={head.address}:6379 --num-cpus=1") for h in others
    ]
    assert [process.wait(240) for process in joining] == [0] * workers
    return head, others


@pytest.mark.longest
def test_a_submitted_search_outlives_a_worker_and_then_its_head(tmp_path, two_layers):
    credentials = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    credentials |= {"AWS_ENDPOINT_URL": f"http://{SWITCH}:9000", "AWS_DEFAULT_REGION": "us-east-1"}
    with Network(tmp_path, RAY_AUTH_TOKEN=secrets.token_hex(16), **credentials) as network:
        laptop = network.switch
        laptop.start(f"moto_server --host {SWITCH} --port 9000")
        laptop.start(
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false mlflow server --workers 1 "
            f"--host {SWITCH} --port 5000 --backend-store-uri sqlite:///mlflow.db"
        )
        head, (doomed, other) = start_ray(network, workers=2)
        laptop.run('python -c \'import boto3; boto3.client("s3").create_bucket(Bucket="bucket")\'')
        prepare_job(laptop, two_layers)
        submit = f"cd job && ray job submit --address http://{head.address}:8265 --working-dir . --"
        assert "AuthenticationError" in laptop.run(
            f"export RAY_AUTH_TOKEN=; {submit} true", status=1
        )

        job = laptop.start(
            f"{submit} {SEARCH} --storage s3://bucket/x --tracking-uri {MLFLOW}", "job"
        )
        study = head.home / "study"

        def on(host):
            """List the runs that have a checkpoint from there; an epoch's lands in the next."""
            assert job.poll() is None, (laptop.folder / "job").read_text()
            runs = records(study).values()
            return [r for r in runs if host.address in r["nodes"] and 2 <= len(r["epochs"]) <= 5]

        wait_until(lambda: on(doomed), seconds=480)
        doomed.pull_the_plug()
        assert job.wait(600) == 0, (laptop.folder / "job").read_text()

        runs = records(study)
        assert {name: run["status"] for name, run in runs.items()} == dict.fromkeys(
            ["trial-1", "trial-2", "trial-3", "seed-0"], "completed"
        )
        assert [doomed.address, other.address] in [run["nodes"] for run in runs.values()]
        assert "lost its node, and goes on after epoch" in (laptop.folder / "job").read_text()
        assert "repeats its epochs from 1 on" not in (laptop.folder / "job").read_text()

        # The head dies too, in an extension. The next has the code, and neither data nor model.
        laptop.start(f"{submit} python -m infotune resume study --seeds 2", "job")
        wait_until(lambda: len(records(study).get("seed-1", {}).get("epochs", [])) > 4, seconds=480)
        head.pull_the_plug()
        other.pull_the_plug()
        fresh = network.add("fresh")
        copy_clone(fresh.home / "clone")
        output = fresh.run("cd clone && python -m infotune resume s3://bucket/x/study")

        assert "waiting 30 s to see whether the driver on head still runs" in output
        assert "seed-1 running, epoch 1/" not in output
        resumed = records(fresh.home / "clone/runs/study")
        assert runs.items() < resumed.items()
        assert_as_if_undisturbed(resumed, two_layers)
        [result] = read_json(fresh.home / "clone/runs/study/report/report.json")["results"]
        assert result["seeds"] == [0, 1]
        assert len(list(fresh.home.glob("clone/runs/study/weights/*/*/*"))) == 2
        expected = sorted([key, "FINISHED"] for key in ["", *(f"rows/slow/{n}" for n in resumed)])
        assert json.loads(laptop.run(LIST_MLFLOW).splitlines()[-1]) == expected


@pytest.mark.longest
@pytest.mark.exhaustive
def test_an_address_with_no_storage_and_what_is_refused_before_training(tmp_path, two_layers):
    promised = {"INFOTUNE_WORKERS": "count=2 cpus=8 gpus=1"}
    with Network(tmp_path, RAY_AUTH_TOKEN=secrets.token_hex(16), **promised) as network:
        head, [worker] = start_ray(network, workers=1)
        prepare_job(head, two_layers)
        search = f"cd job && {SEARCH} weight_decay=0 --address {head.address}:6379"
        search += " --gpus-per-trial 0"

        refusal = head.run(f"{search} --storage /mnt/unshared", status=2)
        assert f"the node {worker.address} does not share /mnt/unshared" in refusal
        assert not (head.home / "job/study").exists()

        head.run(search)
        runs = records(head.home / "job/study")
        assert [run["nodes"] for run in runs.values()] == [[worker.address]] * 2
        assert (head.home / "job/study/models/rows/slow/model.safetensors").is_file()
        assert not list(worker.folder.rglob("*.safetensors"))

        other = head.home / "job/transformers-0.1.dist-info"  # found first, on the driver alone
        other.mkdir()
        (other / "METADATA").write_text("Name: transformers\nVersion: 0.1\n")
        check = "from infotune.cluster.connection import connect\n"
        check += "with connect('auto') as c: print([n.gpus for n in c.nodes()]); c.check(None)"
        refusal = head.run(f'cd job && python -c "{check}"', status=1)
        # Both differ from the driver, and Ray lists them in any order.
        assert any(f"the node {n.address} has transformers 5" in refusal for n in (head, worker))
        assert "[0, 0, 1, 1]" in refusal


@pytest.mark.alone
@pytest.mark.exhaustive
def test_a_study_names_the_nodes_that_never_come_and_keeps_its_time(tmp_path, two_layers):
    promised = {"INFOTUNE_WORKERS": "count=3 cpus=1 gpus=0"}
    with Network(tmp_path, RAY_AUTH_TOKEN=secrets.token_hex(16), **promised) as network:
        head, _ = start_ray(network, workers=2)
        prepare_job(head, two_layers)
        search = "cd job && python search/run.py --task demo --objective slow.py:Slow --out study "
        search += f"--model ./model --time-limit 5m --address {head.address}:6379"
        began = time.time()
        output = head.run(search)
        ended = time.time()
    assert ended - began < 300
    assert "timed on a worker's CPU" in output
    assert "1 of the promised nodes did not come: workers with 1 CPU and 0 GPU" in output
    assert (head.home / "job/study/floors/frozen/demo.json").is_file()
    clock = r"(\d+):(\d\d):(\d\d)"
    found = np.array(re.findall(rf"\[{clock}, about {clock} left", output), int)
    now, left = found[:, :3] @ [3600, 60, 1], found[:, 3:] @ [3600, 60, 1]
    created = read_json(head.home / "job/study/study.json")["created"]
    end = ended - datetime.fromisoformat(created).timestamp()
    judged = (now > end / 2) & (end - now > 15)  # the last seconds are the export's
    ratios = left[judged] / (end - now[judged])
    print(f"ETA over the time left: {ratios.min():.2f} to {ratios.max():.2f}, in {end:.0f} s")
    assert 0.5 <= ratios.min() <= ratios.max() <= 2


@pytest.mark.skipif(
    not (os.environ.get("INFOTUNE_WHEELS") and shutil.which("sshd") and shutil.which("rsync")),
    reason="needs sshd, rsync, and in INFOTUNE_WHEELS a folder with the requirements' wheels",
)
def test_ray_up_brings_up_the_on_premises_file(tmp_path, two_layers):
    with Network(tmp_path) as network:
        laptop = network.switch
        hosts = [network.add(name) for name in ("head", "first", "second")]
        laptop.run("mkdir .ssh && ssh-keygen -q -t ed25519 -N '' -f .ssh/infotune")
        for host in [laptop, *hosts]:
            (host.folder / "passwd").write_text(
                Path("/etc/passwd").read_text().replace(":/root:", ":/mnt/home:")
            )
            host.run("mount --bind /mnt/passwd /etc/passwd")
        for host in hosts:
            # A bare machine, with Python and a package index.
            variables = host.variables | {"PIP_NO_INDEX": "1"}
            variables |= {"PIP_FIND_LINKS": os.environ["INFOTUNE_WHEELS"]}
            variables |= {"PATH": f"{Path(os.__file__).parents[2]}/bin:/usr/bin:/bin"}
            lines = "".join(f"export {name}='{value}'\n" for name, value in variables.items())
            (host.home / ".bashrc").write_text(lines)
            shutil.copy(laptop.home / ".ssh/infotune.pub", host.folder / "keys")
            host.run(
                "ssh-keygen -q -t ed25519 -N '' -f /mnt/key && mount -t tmpfs none /run && "
                f"mkdir /run/sshd && {shutil.which('sshd')} -f /dev/null -h /mnt/key "
                "-o AuthorizedKeysFile=/mnt/keys -o StrictModes=no -o PasswordAuthentication=no"
            )
        job = prepare_job(laptop, two_layers)
        launcher = (ROOT / "cluster/on-premises.yaml").read_text().replace("YOUR-USER", "root")
        for name, host in zip(["HEAD", "FIRST-WORKER", "SECOND-WORKER"], hosts, strict=True):
            launcher = launcher.replace(f"YOUR-{name}", host.address)
        (job / "cluster/on-premises.yaml").write_text(launcher)

        def ray(command, more=""):
            return f"cd job && ray {command} cluster/on-premises.yaml {more}"

        laptop.run(ray("up", "--yes"), seconds=1200)
        for worker in hosts[1:]:
            wait_until(
                lambda w=worker: list(w.folder.glob("tmp/ray/*/logs/raylet.out")), seconds=900
            )
        laptop.start(ray("dashboard"))
        wait_until(lambda: "LISTEN" in laptop.run("ss -ltn 'sport = 8265'"))
        submit = "ray job submit --address http://127.0.0.1:8265 --working-dir ."
        laptop.run(f"cd job && {submit} -- {SEARCH}", seconds=600)

        runs = records(hosts[0].home / "study")
        assert {node for run in runs.values() for node in run["nodes"]} == {
            h.address for h in hosts[1:]
        }
        laptop.run(ray("rsync-down", "'~/study/report' ."))
        assert (job / "report/report.html").is_file()
        laptop.start(ray("exec", "--port-forward 5000 'infotune ui --port 5000'"))
        wait_until(lambda: "OK" in laptop.run("curl -s http://127.0.0.1:5000/health", status=None))
        laptop.run(ray("down", "--yes"))
        assert "gcs_server" not in hosts[0].run("ps -e")
