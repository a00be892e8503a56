"""The files in cluster/, against their schemas and their promises. Nothing is started."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from importlib.metadata import version
from importlib.resources import files

import botocore.session
import kubernetes_validate
import pytest
import yaml
from botocore.validate import validate_parameters
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler._private.util import prepare_config, validate_config
from support import ROOT, run

from infotune.cluster.autoscaling import launcher_types, stated_types
from infotune.cluster.resources import Machine

FOLDER = ROOT / "cluster"


def load(name):
    return yaml.safe_load((FOLDER / name).read_text())


def node_configs(name):
    return [kind["node_config"] for kind in load(name)["available_node_types"].values()]


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml", "on-premises.yaml"])
def test_ray_accepts_the_launcher_and_adds_nothing_open_or_unpinned(name):
    launcher = prepare_config(load(name))
    validate_config(launcher)
    assert launcher["auth_mode"] == "token"
    for role in ("head", "worker"):
        assert "bash ~/infotune/cluster/install.sh" in launcher[f"{role}_setup_commands"]
    assert "--dashboard-host=127.0.0.1" in launcher["head_start_ray_commands"][-1]
    assert not re.search(r"0\.0\.0\.0|IpPermissions|pip install", json.dumps(launcher))


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml"])
def test_a_cloud_cluster_can_grow_from_a_head_without_gpus(name):
    promised = Machine(8, 1, 22e9, 23e9, is_up=False, name="gpu")
    assert launcher_types(prepare_config(load(name))).machines == [promised] * 8
    head, worker = map(json.dumps, node_configs(name))
    assert ("spot" in head.lower(), "spot" in worker.lower()) == (False, True)


def test_the_sizes_of_on_premises_workers_are_unknown_until_they_join():
    types = launcher_types(prepare_config(load("on-premises.yaml")))
    assert (types.machines, types.unknown, len(types.hosts)) == ([], 2, 2)


def test_the_aws_nodes_fit_the_schema_of_ec2():
    service = botocore.session.get_session().get_service_model("ec2")
    schema = service.operation_model("RunInstances").input_shape
    for config in node_configs("aws.yaml"):
        validate_parameters(config | {"MinCount": 1, "MaxCount": 1}, schema)
        assert config["InstanceType"] in schema.members["InstanceType"].enum


def test_the_gcp_nodes_fit_the_schema_of_compute_engine():
    document = files("googleapiclient") / "discovery_cache/documents/compute.v1.json"
    schemas = json.loads(document.read_text())["schemas"]

    def check(value, schema):
        schema = schemas.get(schema.get("$ref"), schema)
        if schema["type"] == "object":
            for name, part in value.items():
                check(part, schema["properties"][name])
        elif schema["type"] == "array":
            for item in value:
                check(item, schema["items"])
        else:
            kind = (
                int
                if schema.get("format") == "int64"
                else {"string": str, "boolean": bool}[schema["type"]]
            )
            assert isinstance(value, kind)
            assert value in schema.get("enum", [value])

    for config in node_configs("gcp.yaml"):
        check(config, schemas["Instance"])


def test_the_rayjob_fits_kubernetes_and_rays_autoscaler():
    cluster = load("kuberay.yaml")["spec"]["rayClusterSpec"]
    assert (cluster["rayVersion"], cluster["authOptions"]) == (version("ray"), {"mode": "token"})
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | group["template"]
        kubernetes_validate.validate(pod, kubernetes_validate.utils.latest_version(), strict=True)
    assert cluster["workerGroupSpecs"][0]["template"]["spec"]["restartPolicy"] == "Never"
    resource = {"metadata": {"name": "infotune", "namespace": "default"}, "spec": cluster}
    derived = launcher_types(_derive_autoscaling_config_from_ray_cr(resource))
    [head] = cluster["headGroupSpec"]["template"]["spec"]["containers"]
    stated = stated_types({v["name"]: v["value"] for v in head["env"]}["INFOTUNE_WORKERS"])
    assert stated.machines == [replace(each, memory=24e9, name="") for each in derived.machines]
    assert derived.machines[0].memory == 24 * 2**30


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml"])
def test_a_cloud_node_waits_for_its_first_boot_and_installs_no_test_tools(name):
    assert load(name)["setup_commands"][0].startswith("cloud-init status --wait")
    [target] = re.findall(r'make -C "\$root" (\S+)', (FOLDER / "install.sh").read_text())
    planned = subprocess.check_output(
        ["make", "--dry-run", "--always-make", target], cwd=ROOT, text=True
    )
    installs = [line for line in planned.splitlines() if "pip install" in line]
    assert installs
    assert all("--constraint requirements.txt" in line for line in installs)
    assert not re.search("--requirement|dev", " ".join(installs))


def test_gcps_disk_type_is_in_the_clusters_zone():
    zone = load("gcp.yaml")["provider"]["availability_zone"]
    kinds = {
        config["disks"][0]["initializeParams"]["diskType"] for config in node_configs("gcp.yaml")
    }
    assert kinds == {f"zones/{zone}/diskTypes/pd-balanced"}


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck on PATH")
def test_the_scripts_pass_shellcheck():
    done = subprocess.run(["shellcheck", *FOLDER.glob("*.sh")], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_slurm_script_refuses_a_path_from_which_ray_starts_no_worker(tmp_path):
    (tmp_path / "My Projects").mkdir()
    script = ["bash", ROOT / "cluster/slurm.sh"]
    done = run(["study"], tmp_path / "My Projects", status=2, command=script)
    assert "no spaces or quotes" in done.stderr


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml"])
def test_a_shell_on_the_head_has_the_storage_once(name, tmp_path):
    (tmp_path / ".bashrc").write_text("export INFOTUNE_STORAGE=earlier\n")
    script = "; ".join([*load(name)["head_setup_commands"], "cat ~/.bashrc"])
    [line] = run(
        [], tmp_path, command=["bash", "-c", script], HOME=str(tmp_path)
    ).stdout.splitlines()
    assert re.fullmatch(r"export INFOTUNE_STORAGE=(s3|gs)://YOUR-BUCKET/infotune", line)
