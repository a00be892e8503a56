"""Test hosts: each has its own network, processes and files, and none has a way out."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
from support import ROOT, wait_until

SWITCH = "10.77.0.1"
_UNSHARE = [
    "unshare",
    "--net",
    "--mount",
    "--uts",
    "--pid",
    "--fork",
    "--mount-proc",
    "--kill-child",
]
# The first process of a namespace must reap orphans, or `ray stop` waits for them.
_INIT = "import os, signal, time; signal.signal(signal.SIGCHLD, signal.SIG_IGN); time.sleep(7200)"
_CODE = ["infotune", "search", "trainables", "spaces", "cluster"]


def why_no_hosts():
    if shlex.quote(sys.executable) != sys.executable:
        return "`ray start` needs an environment whose path has no spaces or quotes"
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])):
        return "needs unshare, nsenter and ip"
    trial = "ip link add near type veth peer name far && ip link add hub type bridge"
    refused = subprocess.run([*_UNSHARE, "sh", "-c", trial], capture_output=True).returncode
    return "may not make namespaces" if refused else ""


class Host:
    """`folder` is its /mnt, which holds its home. It sees no other host's, and no infotune."""

    def __init__(self, network, name, address):
        self.address, self.folder = address, network.folder / name
        self.home = self.folder / "home"
        for part in (self.home, self.folder / "tmp"):
            part.mkdir(parents=True)
        (self.home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{address} {name}\n")
        self.variables = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": "/mnt/home",
            "TMPDIR": "/mnt/tmp",
            "RAY_TMPDIR": "/mnt/tmp",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "AWS_EC2_METADATA_DISABLED": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "HF_HUB_OFFLINE": "1",
            **network.variables,
        }
        hidden = [network.folder, "/dev/shm", *(ROOT / part for part in _CODE)]
        steps = [f"hostname {name}", "ip link set lo up"]
        steps += [f"mount --bind {shlex.quote(str(self.folder))} /mnt"]
        steps += ["mount --bind /mnt/hosts /etc/hosts"]
        steps += [f"mount -t tmpfs none {shlex.quote(str(path))}" for path in hidden]
        steps += ["touch /mnt/up", f"exec {shlex.join([sys.executable, '-c', _INIT])}"]
        self._holder = subprocess.Popen([*_UNSHARE, "sh", "-c", " && ".join(steps)], cwd="/")
        wait_until((self.folder / "up").exists, seconds=20)
        [self._init] = psutil.Process(self._holder.pid).children()
        self.pid = self._init.pid

    def start(self, command, log="log"):
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--pid"]
        with (self.folder / log).open("a") as output:
            return subprocess.Popen(
                [*enter, "bash", "-c", f"cd ~ && {command}"],
                env=self.variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def run(self, command, status=0, seconds=600):
        """Its output, both streams together."""
        (self.folder / "last").write_text("")
        actual = self.start(command, log="last").wait(seconds)
        output = (self.folder / "last").read_text()
        assert status is None or actual == status, output[-6000:]
        return output

    def pull_the_plug(self):
        if self._holder.poll() is None:
            self._init.kill()  # and with it, every process of its namespace
            self._holder.wait()


class Network:
    """`switch` joins the hosts, and stands for the user's own machine."""

    def __init__(self, folder, **variables):
        self.folder, self.variables, self.hosts = folder, variables, []

    def __enter__(self):
        self.switch = Host(self, "switch", SWITCH)
        self.hosts.append(self.switch)
        self.switch.run(f"ip link add hub type bridge && ip address add {SWITCH}/24 dev hub")
        # A bridge with no address of its own changes it when a host leaves, and goes silent.
        self.switch.run("ip link set hub address 02:00:00:00:00:01 up")
        return self

    def __exit__(self, *_):
        for host in self.hosts:
            host.pull_the_plug()

    def add(self, name):
        number = len(self.hosts) + 1
        self.hosts.append(host := Host(self, name, f"10.77.0.{number}"))
        on_switch = ["nsenter", f"--target={self.switch.pid}", "--net", "ip", "link"]
        cable = ["add", f"port{number}", "type", "veth", "peer", "name", "eth0", "netns"]
        subprocess.run([*on_switch, *cable, str(host.pid)], check=True)
        subprocess.run([*on_switch, "set", f"port{number}", "master", "hub", "up"], check=True)
        host.run(f"ip address add {host.address}/24 dev eth0 && ip link set eth0 up")
        return host


def copy_clone(folder):
    """The files that a user would have checked out."""
    skip = shutil.ignore_patterns("__pycache__")
    for part in _CODE:
        shutil.copytree(ROOT / part, folder / part, symlinks=True, ignore=skip)
    for name in ("Makefile", "README.md", "pyproject.toml", "requirements.txt", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder
