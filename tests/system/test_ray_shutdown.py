"""The driver outlives the end of its Ray."""

import sys

import pytest
from support import run

pytestmark = pytest.mark.slow

PROGRAM = """
import gc, ray
from infotune.cluster.local import local_ray
from infotune.cluster.resources import Machine

class WithGarbage:
    # It allocates as Ray's core ends, as the thread that logs to MLflow may do just then.

    def __init__(self, core):
        self.core = core

    def __getattr__(self, name):
        return getattr(self.core, name)

    def shutdown_driver(self):
        self.core.shutdown_driver()
        gc.set_threshold(1)
        return [[] for _ in range(1000)]

with local_ray(Machine(1, 0)):
    worker = ray._private.worker.global_worker
    worker.core_worker = WithGarbage(worker.core_worker)
    gc.set_threshold(10**9)
    cycle = [ray.put(1)]  # Tune leaves such references behind
    cycle.append(cycle)
    del cycle
print("alive", gc.isenabled())
"""


def test_garbage_that_is_collected_as_ray_ends_does_not_end_the_driver(tmp_path):
    assert "alive True" in run([], tmp_path, command=[sys.executable, "-c", PROGRAM]).stdout
