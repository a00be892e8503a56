"""Time and memory to load and tokenise 500,000 rows, against 50,000, in one run."""

import argparse
import csv
import multiprocessing
import random
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from infotune.data.builtin import load_task
from infotune.data.checks import warnings_about
from infotune.data.custom.load import load_custom
from infotune.data.spec import DataSpec
from infotune.trainables.backbone import load_backbone
from infotune.trainables.data import tokenize


def write_rows(file: Path, count: int) -> None:
    """Distinct rows, each two of the demo's texts and a number."""
    demo, draw = list(load_task("demo").records()), random.Random(0)
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["text", "label"])
        for number in range(count):
            first, second = draw.sample(demo, 2)
            writer.writerow([f"{first['text']} {second['text']} ({number})", first["label"]])


def cost(file: Path, model: str) -> tuple[float, float]:
    """Seconds, and the peak of bytes above what the imports and the model already take."""
    tokenizer, process = load_backbone(model).tokenizer, psutil.Process()
    sizes, done = [process.memory_info().rss], threading.Event()

    def monitor() -> None:
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=monitor, daemon=True).start()
    started = time.perf_counter()
    dataset = load_custom(DataSpec(data=str(file)))
    warnings_about(dataset)
    dataset.fingerprint()
    tokens = [tokenize(tokenizer, split, 128) for split in dataset.splits.values()]
    seconds = time.perf_counter() - started
    done.set()
    peak = max(sizes) - sizes[0]
    print(f"{sum(map(len, tokens)):>7,} rows: {seconds:5.1f} s, {peak / 1e6:4.0f} MB")
    return seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    model = parser.parse_args().model
    costs = []
    with tempfile.TemporaryDirectory() as folder:
        for count in (50_000, 500_000):
            write_rows(file := Path(folder, f"{count}.csv"), count)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                costs.append(fresh.submit(cost, file, model).result())
    time_ratio, memory_ratio = (large / small for small, large in zip(*costs, strict=True))
    print(f"ratios: {time_ratio:.1f} in time, {memory_ratio:.1f} in memory")


if __name__ == "__main__":
    main()
