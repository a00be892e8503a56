"""An exported model gives its seed's stored predictions, however it is asked."""

import csv
import json
import os
import shutil
import signal
import socket
import sys
import sysconfig
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
import torch
import yaml
from custom_study import LABELS
from support import FIXTURES, ROOT, finish, read_csv, read_json, run, start, wait_until
from transformers import AutoModel, AutoTokenizer

import infotune
from infotune.predictor import files
from infotune.request.results import PredictRequest

MODEL = FIXTURES / "study-format-1/models/demo/spc"
ARMS = [(task, name) for task in ("topics", "pairs") for name in ("shrink", "deep-head", "vib")]


@pytest.fixture(scope="module")
def test_rows(custom_study):
    return pd.read_csv(custom_study / "rows.csv").query("split == 'test'").reset_index(drop=True)


def stored(folder, task, objective):
    seed = read_json(folder / f"study/models/{task}/{objective}/infotune.json")["seed"]
    file = folder / f"study/predictions/{task}/{objective}/seed-{seed}.csv"
    return file, infotune.load_study(folder / "study").predictions(task, objective, seed)


@pytest.mark.parametrize(("task", "objective"), ARMS)
def test_the_command_and_the_api_give_the_stored_predictions(
    custom_study, test_rows, cli, tmp_path, task, objective
):
    test_rows.to_csv(tmp_path / "new.csv")
    choice = ["--task", task, "--objective", objective, "--trust-code", "--device=cpu"]
    cli("predict", custom_study / "study", "new.csv", "--out=out.csv", *choice)
    model = infotune.load_model(
        custom_study / "study", task=task, objective=objective, trust_code=True, device="cpu"
    )

    file, expected = stored(custom_study, task, objective)
    written, recorded = (
        pd.read_csv(f).filter(like="prediction") for f in (tmp_path / "out.csv", file)
    )
    if task == "pairs":
        numbers = expected.filter(like="prediction").to_numpy()
        assert written.equals(recorded)
        assert model.predict(test_rows.message, test_rows.reply) == numbers.tolist()
        assert 20 < numbers[:, 1].mean() < 100  # characters, and not standard deviations
    else:
        assert written.equals(recorded)
        assert model.predict(test_rows.message) == list(expected.prediction)
        probabilities = model.predict_proba(test_rows.message)
        confidences = pd.read_csv(tmp_path / "out.csv").confidence
        np.testing.assert_allclose(confidences, np.diag(probabilities[expected.prediction]))
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
        in_file = pd.read_csv(tmp_path / "out.csv").filter(like="probability:")
        np.testing.assert_allclose(in_file, probabilities)
        assert set(model.labels) == set(LABELS.values())


@pytest.mark.slow
def test_a_served_mlflow_model_gives_them_too(custom_study, test_rows, tmp_path):
    tracking = read_json(custom_study / "study/study.json")["tracking"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    model = tracking["models"]["topics/deep-head"]
    server = start(
        ["models", "serve", "-m", model, "--env-manager=local", "--port", port, "--workers=1"],
        tmp_path,
        command=[sys.executable, "-m", "mlflow"],
        MLFLOW_TRACKING_URI=tracking["uri"],
        MLFLOW_DISABLE_TELEMETRY="true",
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    )

    def post(body, **options):
        assert server.poll() is None, server.stderr.read()
        try:
            return requests.post(
                f"http://127.0.0.1:{port}/invocations", json=body, timeout=60, **options
            )
        except requests.ConnectionError:
            return None

    try:
        texts = list(test_rows.message)
        expected = list(stored(custom_study, "topics", "deep-head")[1].prediction)
        wait_until(lambda: post({"inputs": {"text": ["hello"]}}) is not None)
        for body in (
            {"inputs": {"text": texts}},
            {"dataframe_records": [{"text": t} for t in texts]},
        ):
            assert [row["prediction"] for row in post(body).json()["predictions"]] == expected
        words = post({"inputs": {"text": ["None", "N/A", "007"]}})
        csv_body = {"data": "text\nNone\nN/A\n007\n", "headers": {"Content-Type": "text/csv"}}
        assert post(None, **csv_body).json() == words.json()
        bodies = [{"inputs": {"text": [text * 30 ** (n % 2)]}} for n, text in enumerate(texts)]
        alone = [post(body).json() for body in bodies]
        with ThreadPoolExecutor(8) as pool:
            assert [each.json() for each in pool.map(post, 3 * bodies)] == 3 * alone
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        finish(server)


LOAD_LOGGED = """
import sys, mlflow.pyfunc, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
model.predict(pandas.read_pickle("rows")).to_pickle("predicted")
import infotune
print(infotune.__file__)
"""


@pytest.mark.parametrize("installed", [False, True])
@pytest.mark.slow
def test_a_logged_pair_model_neither_needs_nor_hides_an_installed_infotune(
    custom_study, test_rows, tmp_path, installed
):
    import mlflow

    tracking = read_json(custom_study / "study/study.json")["tracking"]
    logged = mlflow.MlflowClient(tracking["uri"]).get_logged_model(
        tracking["models"]["pairs/vib"][8:]
    )
    folder = Path(logged.artifact_location.removeprefix("file://"))
    signature = mlflow.models.Model.load(folder).signature
    assert signature.inputs.input_names() == ["text", "text_pair"]
    assert signature.outputs.input_names() == ["prediction:asks", "prediction:size", "unfamiliar"]
    assert "infotune" not in (folder / "requirements.txt").read_text()
    assert (folder / "code/infotune/trainables/encoders/packed.py").is_file()
    rows = pd.DataFrame({"text": test_rows.message, "text_pair": test_rows.reply})
    expected = stored(custom_study, "pairs", "vib")[1].filter(like="prediction")
    rows.to_pickle(tmp_path / "rows")
    if installed:
        python, home = [sys.executable, "-c", LOAD_LOGGED + "infotune.tune"], ROOT
    else:  # -S leaves out the editable install
        python, home = [sys.executable, "-S", "-c", LOAD_LOGGED], folder / "code"
    done = run([folder], tmp_path, command=python, PYTHONPATH=sysconfig.get_path("purelib"))
    assert Path(done.stdout.strip()).samefile(home / "infotune/__init__.py")
    predicted = pd.read_pickle(tmp_path / "predicted").drop(columns="unfamiliar")
    pd.testing.assert_frame_equal(predicted, expected, check_exact=True)


def test_words_that_training_never_saw_keep_their_pretrained_embeddings(
    custom_study, test_rows, one_layer
):
    folder = custom_study / "study/models/topics/shrink"
    tokenizer, encoder = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    train = pd.read_csv(custom_study / "rows.csv").query("split == 'train'")
    seen = {index for ids in tokenizer(list(train.message))["input_ids"] for index in ids}
    unseen = sorted(set(range(5, len(tokenizer))) - seen)[:20]
    trained, pretrained = (m.get_input_embeddings().weight for m in (encoder, one_layer.model))
    assert torch.equal(trained[unseen], pretrained[unseen])
    assert not torch.equal(trained, pretrained)
    words = [*tokenizer.convert_ids_to_tokens(unseen), "Donaudampfschiff"]
    assert len(infotune.load_model(folder).predict_proba(words).drop_duplicates()) == 21


def test_a_users_head_runs_only_when_trusted(custom_study):
    with pytest.raises(infotune.UsageError, match="--trust-code"):
        infotune.load_model(custom_study / "study/models/topics/deep-head")
    assert (
        "class Shrink"
        not in (custom_study / "study/models/topics/shrink/infotune.json").read_text()
    )


def test_a_study_stands_for_its_best_model_on_validation(custom_study):
    results = infotune.load_study(custom_study / "study").results.dropna(subset="model")
    best = results.query("task == 'topics'").sort_values("validation_mean").objective.iloc[-1]
    assert (
        infotune.load_model(custom_study / "study", task="topics", trust_code=True).path.name
        == best
    )
    with pytest.raises(infotune.UsageError, match="Choose one with --task: topics, pairs"):
        infotune.load_model(custom_study / "study")


def test_the_model_card(custom_study):
    _, front, card = (
        (custom_study / "study/models/topics/vib/README.md").read_text().split("---\n", 2)
    )
    file, _ = stored(custom_study, "topics", "vib")
    record = read_json(custom_study / f"study/records/topics/vib/{file.stem}.json")
    assert yaml.safe_load(front)["library_name"] == "transformers"
    assert f"| {record['test_score']:.2f} |" in card
    assert r"\<img src=x" in card


TEXTS = ["Well, where is my order?", "", 'a "quoted", comma', "=1+1", "text", "naïve café"]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv", lambda rows, file: rows.to_csv(file, index=False)),
        ("a.csv", lambda rows, file: rows[["text"]].to_csv(file, index=False)),
        ("a.csv", lambda rows, file: rows.to_csv(file, sep=";", encoding="utf-16")),
        ("a.csv", lambda rows, file: rows[["text"]].to_csv(file, sep=";", index=False)),
        ("a.tsv", lambda rows, file: rows.to_csv(file, sep="\t", encoding="utf-16")),
        ("a.jsonl", lambda rows, file: rows.to_json(file, orient="records", lines=True)),
        ("a.json", lambda rows, file: rows.to_json(file)),
        ("a.parquet", lambda rows, file: rows.to_parquet(file)),
        ("a.txt", lambda rows, file: file.write_text("\r\n".join(rows.text), "utf-8-sig")),
    ],
)
def test_every_row_of_every_format_gets_its_line(cli, tmp_path, monkeypatch, name, write):
    monkeypatch.setattr(files, "ROWS_PER_PART", 4)
    write(pd.DataFrame({"id": range(6), "text": TEXTS}), tmp_path / name)
    out, notes = cli("predict", MODEL, name, "--out=out.csv")
    assert "Wrote 6 predictions" in out
    assert "1 row has an empty text" in notes
    rows = read_csv(tmp_path / "out.csv")
    assert [row["text"] for row in rows] == [text.replace("=", "'=") for text in TEXTS]
    expected = infotune.load_model(MODEL).predict_proba(TEXTS)["billing"]
    assert [float(r["probability:billing"]) for r in rows] == pytest.approx(
        list(expected), abs=1e-5
    )


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(files, "ROWS_PER_PART", 100)
    monkeypatch.setattr("infotune.data.text_files._BYTES_TO_DETECT", 2**14)
    model, peaks = infotune.load_model(MODEL)._predictor, []
    for count in (300, 3000):
        rows = pd.DataFrame({"text": "my order", "id": [f"{n:02000}" for n in range(count)]})
        file = tmp_path / f"rows.{suffix}"
        rows.to_csv(file) if suffix == "csv" else rows.to_json(file, orient="records", lines=True)
        tracemalloc.start()
        request = PredictRequest(model=MODEL, file=file, out=tmp_path / "out.csv", copied="id")
        files.predict_file(model, request)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
    assert [row["id"] for row in read_csv(tmp_path / "out.csv")] == list(rows.id)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{model} absent.csv --out=out.csv", "absent.csv does not exist"),
        ("{model} good.csv --out=out.json", "ends in .csv"),
        ("{model} good.csv --out=broken.csv", "pass --overwrite"),
        ("{model} good.csv --out=good.csv --overwrite", "is the input too"),
        ("{model} good.csv --out=good.csv/out.csv", "cannot write"),
        ("{model} good.csv --out=out.csv --text=body", "no column 'body'. Its columns: 'text'"),
        ("{model} good.csv --out=out.csv --copy=text", "a column twice"),
        ("{model} good.csv --out=out.csv --device=abacus", "cannot use the device"),
        ("{model} broken.csv --out=out.csv", "broken.csv, line 3"),
        (". good.csv --out=out.csv", "is no model or study"),
        ("{study} good.csv --out=out.csv --task=topic", "Did you mean 'topics'"),
        ("{study}/models/pairs/vib good.csv --out=out.csv", "no column 'message'"),
        ("{study}/models/topics/vib good.csv --out=out.csv --text-pair=id", "on single texts"),
    ],
)
def test_mistakes_leave_no_output(cli, custom_study, tmp_path, arguments, message):
    (tmp_path / "good.csv").write_text("text,id\nhello,1\n")
    (tmp_path / "broken.csv").write_text('text,id\nhello,1\n"open,2\n')
    arguments = [w.format(model=MODEL, study=custom_study / "study") for w in arguments.split()]
    assert message in cli("predict", *arguments, status=2)[1]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["broken.csv", "good.csv"]


@pytest.mark.parametrize(
    ("texts", "message"), [("one text", "Give a list"), (["a", None], r"texts\[1\] is None")]
)
def test_the_api_refuses_what_is_no_list_of_texts(texts, message):
    with pytest.raises(infotune.UsageError, match=message):
        infotune.load_model(MODEL).predict(texts)


def test_no_texts_give_no_predictions():
    assert infotune.load_model(MODEL).predict([]) == []


def test_a_damaged_or_later_model_is_refused(tmp_path):
    folder = shutil.copytree(MODEL, tmp_path / "model")
    (folder / "head.safetensors").write_text("no weights")
    with pytest.raises(infotune.UsageError, match=r"head\.safetensors"):
        infotune.load_model(folder)
    (folder / "infotune.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(infotune.UsageError, match="Upgrade infotune"):
        infotune.load_model(folder)


def test_no_csv_of_a_study_holds_a_live_formula(custom_study):
    cells = {
        cell
        for file in custom_study.glob("study/**/*.csv")
        for row in csv.reader(file.open(encoding="utf-8"))
        for cell in row
    }
    assert "'=HYPERLINK(A1)" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]
