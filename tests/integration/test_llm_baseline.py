"""The baseline `llm`, against a scripted server and against a real one."""

import json
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import requests
from support import ManualClock, read_json, wait_until

from infotune.baselines.chat import ChatClient, ChatError
from infotune.baselines.zero_shot import NO_CLASS, class_in, score_zero_shot
from infotune.config import Target
from infotune.data.builtin import load_task
from infotune.study.plan import Endpoint

KEY = "sk-only-for-this-test"
DEMO = load_task("demo")
TEST = DEMO.splits["test"]
TRUTH = {
    text: DEMO.target.names[label] for text, label in zip(TEST.texts, TEST.labels, strict=True)
}


class Scripted(BaseHTTPRequestHandler):
    """The server's `reply` turns a prompt into an answer, a whole choice or an HTTP status."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt, key = body["messages"][0]["content"], self.headers["Authorization"]
        self.server.asked.append((self.path, key, prompt))
        reply = self.server.reply(prompt.partition("\n")[0].removeprefix("Text: "))
        failed = isinstance(reply, int)
        if self.server.reasons and "max_completion_tokens" not in body:
            return self.think_in_vain()
        self.send_response(reply if failed else 200)
        self.send_header("Retry-After", "7")
        self.end_headers()
        choice = reply if isinstance(reply, dict) else {"message": {"content": reply}}
        content = {"error": f"no, {key}"} if failed else {"choices": [choice]}
        self.wfile.write(json.dumps(content).encode())

    def think_in_vain(self):
        self.send_response(self.server.reasons)
        self.end_headers()
        cut = {"choices": [{"message": {"content": None}, "finish_reason": "length"}]}
        refusal = {"error": "Unsupported parameter: 'max_tokens'"}
        self.wfile.write(json.dumps(cut if self.server.reasons == 200 else refusal).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("INFOTUNE_LLM_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.reasons = None  # or the status with which it meets a plain model's options
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def train(cli, one_layer, store, no_page):
    def run(url, *flags, model="small", **options):
        arguments = ["--task=demo", "--objective=ce", "--preset=smoke", "--seeds=1", "--out=study"]
        arguments += ["--baselines=llm", f"--llm-url={url}", f"--llm-model={model}", *flags]
        return cli("train", f"--model={one_layer.name}", *arguments, clock=ManualClock(), **options)

    return run


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        ("**Irony**.", "irony"),
        ("It is non-irony", "non_irony"),
        ("ironyish", None),
        ("irony or non irony", None),
        ("", None),
        ("Label: -1.", "-1"),
        ("1.", "1"),
        ("1.5", None),
        ("I think 😂", "😂"),
        ("c++", "C++"),
    ],
)
def test_an_answer_counts_if_it_names_one_class(answer, named):
    names = ["irony", "non_irony", "1", "-1", "5", "😂", "C", "C++"]
    assert class_in(answer, names) == (names.index(named) if named else NO_CLASS)


def test_an_outage_loses_no_answer_and_no_file_has_the_key(server, train, cli, tmp_path):
    vague, away = TEST.texts[:8], set(TEST.texts[41:])
    server.reply = lambda text: (
        503 if text in away else KEY if text in vague else TRUTH.get(text, "yes")
    )
    out, err = train(server.url, status=1)
    assert err.index("Sends    64 test texts") < err.index("fitting the baseline")
    assert "the baseline llm has not finished" in err
    assert {asked[:2] for asked in server.asked} == {("/v1/chat/completions", f"Bearer {KEY}")}
    with (tmp_path / "study/floors/llm/demo.answers.jsonl").open("a") as file:
        file.write('{"prompt": "cut off by a ki')

    away.clear()
    server.asked.clear()
    later, _ = cli("resume", "study")
    assert len(server.asked) == 64 - 41
    assert "8 of the 64 answers of small named no one class, and count as wrong" in later
    [baseline] = read_json(tmp_path / "study/report/report.json")["floors"]
    recalls = [np.mean(np.flatnonzero(TEST.labels == n) >= 8) for n in range(4)]
    assert baseline["test_score"] == pytest.approx(
        100 * np.mean([2 * r / (1 + r) for r in recalls])
    )
    files = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(KEY.encode() in content for content in [*files, (out + err).encode()])


def test_a_busy_server_is_asked_again_when_it_says(server):
    replies, clock = iter([429, 500, "yes"]), ManualClock()
    server.reply = lambda text: next(replies)
    assert ChatClient(Endpoint(url=server.url, model="m"), clock).ask("?") == "yes"
    assert clock.seconds == 14


def test_a_wrong_server_or_flag_stops_the_study_before_any_text_is_sent(
    server, train, cli, tmp_path
):
    server.reply = lambda text: 401
    assert "Sends" in train(server.url, "--dry-run")[0]
    assert server.asked == []
    assert "HTTP 401" in (err := train(server.url, status=2)[1])
    assert (KEY in err, [asked[2] for asked in server.asked]) == (False, ["Say yes."])
    err = train(server.url.replace("//", f"//me:{KEY}@"), status=2)[1]
    assert (KEY in err, "INFOTUNE_LLM_KEY" in err) == (False, True)
    assert "needs --llm-url" in cli("train", "--task=demo", "--baselines=llm", status=2)[1]
    assert "Add --baselines llm" in cli("train", "--task=demo", "--llm-model=m", status=2)[1]
    assert not (tmp_path / "study").exists()


def test_numbers_are_asked_for_within_the_training_range(server, tmp_path):
    splits = {
        name: replace(split, labels=np.array([[float(len(text))] for text in split.texts]))
        for name, split in DEMO.splits.items()
    }
    target = Target(kind="regression", names=("length",), metrics=("pearson",))
    server.reply = lambda text: "Sorry" if text == TEST.texts[0] else f"{len(text)}.0 out of 999"
    client = ChatClient(Endpoint(url=server.url, model="m"), ManualClock())
    dataset = replace(DEMO, target=target, splits=splits)
    found = score_zero_shot(dataset, client, tmp_path / "answers", lambda: None)
    true, known = splits["test"].labels[:, 0], splits["train"].labels
    assert found.test_score == pytest.approx(
        100 * np.corrcoef(true, [known.mean(), *true[1:]])[0, 1]
    )
    assert found.settings == {"answers": 64, "unusable": 1}
    assert f"length from {known.min():g} to {known.max():g}" in server.asked[0][2]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_real_server_with_a_small_instruction_model(pretrained, train, tmp_path, monkeypatch):
    pretrained("google/bert_uncased_L-2_H-128_A-2")  # skips without the Hub
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("infotune.baselines.chat._PLAIN", {"temperature": 0, "max_tokens": 8})
    command = [Path(sys.executable).with_name("transformers"), "serve", model, "--device=cpu"]
    command += ["--dtype=float32", "--host=127.0.0.1", f"--port={port}"]

    def is_up():
        assert process.poll() is None, "the server ended"
        try:
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=5).ok
        except requests.ConnectionError:
            return False

    with subprocess.Popen(command) as process:
        try:
            wait_until(is_up)
            train(f"http://127.0.0.1:{port}/v1", model=model)
        finally:
            process.kill()
    lines = (tmp_path / "study/floors/llm/demo.answers.jsonl").read_text().splitlines()
    named = [class_in(json.loads(line)["answer"], DEMO.target.names) for line in lines]
    baseline = read_json(tmp_path / "study/floors/llm/demo.json")
    assert baseline["settings"] == {"answers": 64, "unusable": named.count(NO_CLASS)}
    assert named.count(NO_CLASS) < 64


@pytest.mark.parametrize("status", [400, 200], ids=["refuses max_tokens", "runs out of them"])
def test_a_reasoning_model_is_asked_in_its_own_way(server, status):
    server.reasons, server.reply = status, lambda text: "yes"
    client = ChatClient(Endpoint(url=server.url, model="thinks"), ManualClock())
    assert [client.ask("a"), client.ask("b"), len(server.asked)] == ["yes", "yes", 3]


def zero_shot(server, file):
    client = ChatClient(Endpoint(url=server.url, model="m"), ManualClock())
    return score_zero_shot(DEMO, client, file, lambda: None)


@pytest.mark.parametrize("opening", ["<think>", ""], ids=["whole", "opened by the template"])
def test_the_answer_is_what_follows_a_thought(server, tmp_path, opening):
    thought = f"{opening}Is it {' or '.join(DEMO.target.names)}?\n</think>\n\n"
    server.reply = lambda text: thought + TRUTH[text]
    assert zero_shot(server, tmp_path / "answers").test_score == 100


def test_a_thought_that_is_cut_off_gets_more_tokens(server):
    replies = iter([{"message": {"content": "<think>Hm"}, "finish_reason": "length"}, "yes"])
    server.reply = lambda text: next(replies)
    assert ChatClient(Endpoint(url=server.url, model="m"), ManualClock()).ask("?") == "yes"


@pytest.mark.parametrize("refusal", [400, 403, {"message": {}, "finish_reason": "content_filter"}])
def test_a_row_that_a_filter_refuses_counts_as_wrong(server, tmp_path, refusal):
    server.reply = lambda text: refusal if text == TEST.texts[5] else TRUTH.get(text, "yes")
    assert zero_shot(server, tmp_path / "answers").settings == {"answers": 64, "unusable": 1}


@pytest.mark.parametrize(("reply", "said"), [(403, "HTTP 403"), ("Well,", "no answer of m")])
def test_a_server_that_fails_on_every_row_gets_no_score(server, tmp_path, reply, said):
    server.reply = lambda text: reply
    with pytest.raises(ChatError, match=said):
        zero_shot(server, tmp_path / "answers")
    server.reply = TRUTH.get
    assert zero_shot(server, tmp_path / "answers").test_score == 100


def test_a_server_that_answers_nothing_is_refused_before_training(server, train):
    server.reply = lambda text: ""
    assert "gave an empty answer" in train(server.url, status=2)[1]
