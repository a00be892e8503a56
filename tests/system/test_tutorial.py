"""The tutorial's commands, in a shell. Only the search is made smaller, with a tiny backbone."""

import json
import os
import re
import signal
import socket
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, finish, read_csv, run, start

BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.DOTALL)


@pytest.mark.slow
def test_the_tutorial_goes_from_a_csv_file_to_a_served_model(one_layer, store, tmp_path):
    (tmp_path / "infotune/data").mkdir(parents=True)
    (tmp_path / "infotune/data/catalog").symlink_to(ROOT / "infotune/data/catalog")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    small = f"--model {one_layer.name} --trials 2 --steps 20"
    _setup, check, search, *steps, serve, ask = (
        block.replace("--time-limit 3m", small).replace("5001", str(port)) for block in BLOCKS
    )
    shell = {
        "command": ["bash", "-ec"],
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    shell |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
    assert "On messages, use the " in run([check + search], tmp_path, **shell).stdout
    suspects = pd.read_csv(file := tmp_path / "runs/messages/report/suspect_labels.csv")
    truth = pd.read_csv(ROOT / "infotune/data/catalog/demo/train.csv", index_col="text").topic
    suspects.assign(label=truth[suspects.text].to_numpy()).to_csv(file, index=False)
    again = run(["\n".join(steps)], tmp_path, **shell)
    assert f"corrects {sum(suspects.label != truth[suspects.text].to_numpy())} " in again.stderr
    assert "that of messages" in again.stdout
    labelled = read_csv(tmp_path / "labelled.csv")
    assert {"prediction", "confidence", "review"} <= labelled[0].keys()

    server = start([serve], tmp_path, **shell)
    try:
        patient = ask.replace("curl", "curl --retry 120 --retry-delay 1 --retry-connrefused")
        [answer] = json.loads(run([patient], tmp_path, **shell).stdout)["predictions"]
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        finish(server)
    assert answer["prediction"] in {row["topic"] for row in read_csv(tmp_path / "messages.csv")}
