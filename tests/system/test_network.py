"""A local run uses no address but loopback."""

import ipaddress
import os
import re
import shutil
import subprocess

import pytest
from huggingface_hub.constants import HF_HUB_CACHE
from support import INFOTUNE, run

# A namespace of our own with no way out, but with a routable address for Ray to be tempted by.
SEALED = """
ip link set lo up && ip link add near type veth peer name far &&
ip address add 192.0.2.2/24 dev near && ip link set near up && ip link set far up &&
ip route add default dev near && exec "$@"
"""
IN_NAMESPACE = ["unshare", "--net", "sh", "-c", SEALED, "sh"]


def addresses_in(trace):
    found = re.findall(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"', trace)
    addresses = {ipaddress.ip_address(four or six) for four, six in found}
    return {getattr(address, "ipv4_mapped", None) or address for address in addresses}


@pytest.mark.slow
def test_a_run_with_a_cached_model_stays_on_loopback(pretrained, tmp_path):
    if not all(map(shutil.which, ["strace", "unshare", "ip"])):
        pytest.skip("needs strace, unshare and ip")
    if subprocess.run([*IN_NAMESPACE, "true"], capture_output=True).returncode:
        pytest.skip("may not make a network namespace")
    pretrained("google/bert_uncased_L-2_H-128_A-2")
    trace = tmp_path / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", trace]
    strace += ["-e", "trace=bind,connect,sendto,sendmsg,sendmmsg", "-e", "signal=none"]
    arguments = ["search", "--task=demo", "--objective=cifm", "--preset=smoke", "--seeds=1"]

    # A new user's environment: libraries turn their telemetry off when they see a test or CI.
    bare = ["env", "-i", f"PATH={os.environ['PATH']}", f"HOME={tmp_path}"]
    bare += [f"HF_HUB_CACHE={HF_HUB_CACHE}"]

    run(arguments, tmp_path, command=[*IN_NAMESPACE, *bare, *strace, *INFOTUNE])

    calls = trace.read_text(errors="replace")
    addresses = addresses_in(calls)
    assert addresses
    assert [address for address in addresses if not address.is_loopback] == []
    assert "htons(53)" not in calls  # a resolver on loopback would pass a look-up on
