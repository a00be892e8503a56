"""Where a whole study's core time goes, and how near `--dry-run` comes to what it costs.

python benchmarks/overhead.py [arguments of `infotune search`; MELD with CIFM if none]
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from infotune.study.folder import Study

DEFAULT_ARGUMENTS = ["--task=meld", "--objective=cifm", "--preset=cpu"]


def memory_bytes(driver: psutil.Process) -> int:
    """Of the driver and its descendants, with shared pages counted once (Linux)."""
    total = 0
    for process in [driver, *driver.children(recursive=True)]:
        with suppress(psutil.Error):  # it has just ended
            total += process.memory_full_info().pss
    return total


def disk_bytes(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a checkpoint has just been replaced
            total += file.stat().st_size
    return total


def main() -> None:
    folder = Path(tempfile.mkdtemp(prefix="overhead-"))
    command = [sys.executable, "-m", "infotune", "search", *(sys.argv[1:] or DEFAULT_ARGUMENTS)]
    command += [f"--out={folder}/study", f"--tracking-uri=sqlite:///{folder}/mlflow.db"]
    subprocess.run([*command, "--dry-run"], check=True)

    started, memory, disk = time.monotonic(), 0, 0
    driver = psutil.Popen(command)
    while driver.poll() is None:
        with suppress(psutil.NoSuchProcess):
            memory = max(memory, memory_bytes(driver))
        disk = max(disk, disk_bytes(folder / "study"))
        with suppress(psutil.TimeoutExpired):
            driver.wait(3)
    seconds = time.monotonic() - started

    study = Study.open(folder / "study")
    if study.manifest.status != "completed":
        sys.exit(f"the study in {study.path} is {study.manifest.status}")
    resources = study.plan.resources
    epochs = [epoch.seconds for run in study.runs.values() for epoch in run.epochs]
    print(f"time:   {seconds:.0f} s, for {len(epochs)} epochs")
    print(f"memory: {memory / 1e9:.2f} GB at the peak")
    print(f"disk:   {disk / 1e6:.0f} MB at the peak, {disk_bytes(study.path) / 1e6:.0f} MB at last")
    share = sum(epochs) / (seconds * resources.concurrency)
    print(f"training and scoring: {share:.1%} of the cores' time, idle time included")
    print(f"The study is in {study.path}")


if __name__ == "__main__":
    main()
