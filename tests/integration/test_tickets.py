"""A ticket router: several columns, long texts, context, a person in the loop and retraining."""

import json
import runpy
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import f1_score
from support import KEYWORDS, ROOT, read_json, tune_without_ray

import infotune
from infotune.config import Joining, Target
from infotune.data.inputs import InputBuilder, joining_code
from infotune.scoring.decision import DecisionRule
from infotune.study.folder import Study

pytestmark = pytest.mark.xdist_group("tickets")
EXAMPLE = runpy.run_path(str(ROOT / "examples/ticket_router.py"))
QUICK = {"seeds": 1, "trials": 2, "gpus_per_trial": 0, "baselines": "tfidf"}
SETTINGS = {"learning_rate": [0.005, 0.01], "weight_decay": 0, "epochs": 8, "layers": 1}


def tickets(first, count, queues):
    """The queue is the body's last word, which in every fourth row follows over one window."""
    rng, rows = np.random.default_rng(first), []
    for n in range(first, first + count):
        words = rng.choice(["the", "my", "a", "to", "i", "is"], 140 if n % 4 == 0 else 9)
        queue = KEYWORDS[rng.integers(queues)]
        row = {"id": f"-t{n}", "created": n, "channel": ["email", "chat"][n % 2]}
        rows.append(
            row
            | {"subject": "help" * (n % 9 > 0), "body": " ".join([*words, queue]), "queue": queue}
        )
    return pd.DataFrame(rows)


OLD, NEW = tickets(0, 240, 3), tickets(240, 240, 4)


@pytest.fixture(scope="module")
def router(one_layer, empty_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tickets")
    (folder / "runs").mkdir()
    shutil.copy(empty_store, folder / "runs")
    with chdir(folder), tune_without_ray():
        return EXAMPLE["build_router"](
            OLD, model=one_layer.name, settings=SETTINGS, out="old", **QUICK
        )


def test_the_example_reads_whole_tickets_and_names_them(router):
    model, stored = router.best_model(), router.predictions("data", "ce", 0)
    assert list(stored.id) == list(OLD.id[-48:])
    assert model.predict(OLD[-48:]) == list(stored.prediction)
    long = OLD[-48::4]
    assert model.predict(long) == list(long.queue)
    assert (router.seeds.max_tokens.item(), router.seeds.windows.item()) == (130, 63)
    assert "id" in router.errors()
    assert set(EXAMPLE["route"](router, long, 0.8)) >= set(long.queue)
    assert set(EXAMPLE["route"](router, long, 0.999)) == {"a person"}
    with pytest.raises(infotune.UsageError, match="columns channel, subject, body"):
        model.predict(["my card"])


def test_the_command_and_the_served_model_take_the_table(router, cli):
    import mlflow

    NEW.to_csv("new.csv")
    _, err = cli("predict", router.path, "new.csv", "--out=out.csv", "--min-accuracy=0.9")
    found, model = pd.read_csv("out.csv"), router.best_model()
    assert (list(found.id), list(found.prediction)) == (list(NEW.id), model.predict(NEW))
    assert list(found.review) == [each is None for each in model.predict(NEW, min_accuracy=0.9)]
    assert f"{found.review.sum()} of 240 rows are marked" in err
    store, *words = shlex.split(EXAMPLE["serve_command"](router))
    logged = mlflow.MlflowClient(store.partition("=")[2]).get_logged_model(words[4][8:])
    served = mlflow.pyfunc.load_model(logged.artifact_location)
    rows = pd.read_csv("new.csv")[["channel", "subject", "body"]]
    assert list(served.predict(rows).prediction) == list(found.prediction)


@pytest.mark.usefixtures("store", "no_page")
def test_retraining_follows_the_time_and_compares_on_rows_that_neither_trained_on(router, cli):
    OLD.to_csv("old.csv")
    NEW.to_csv("new.csv")
    flags = ["--objective=ce", "--seeds=1", "--trials=1", "--baselines=none", "--out=new", "--set"]
    flags += ["learning_rate=0.005,0.01", "epochs=8"]
    out, _ = cli("search", "--data=old.csv,new.csv", "--previous", router.path, *flags)
    new = pd.read_json("new/data/old.jsonl", lines=True)
    assert list(new.id[new.split == "test"]) == list(NEW.id[-96:])
    first = Study.open(Path("new")).runs["old/ce/trial-1"]
    assert first.settings["learning_rate"] == router.seeds.learning_rate.item()
    test = pd.concat([OLD, NEW]).set_index("id").loc[new.id[new.split == "test"]]
    previous = read_json(Path("new/report/report.json"))["previous"]
    for name, model in (
        ("previous_score", router.best_model()),
        ("score", infotune.load_model("new")),
    ):
        assert previous[name] == pytest.approx(
            100 * f1_score(test.queue, model.predict(test), average="macro")
        )
    assert (previous["rows"], previous["verdict"]) == (96, "better")
    assert "The new model beats that of old" in out
    found = json.loads(cli("evaluate", "new", "old.csv", "--json")[0])
    assert found["seen_rows"] == len(OLD)


def test_context_is_the_rows_before_in_the_group_without_their_labels(cli, rows_of):
    table = pd.DataFrame({"text": [f"t{n}" for n in range(60)], "chat": np.arange(60) % 15})
    table.assign(label=["", "x", "y"] * 15 + ["x"] * 15).to_csv("a.csv")
    rows = rows_of("--data=a.csv", "--group=chat", "--context=2", "--skip-unlabelled")
    contexts = {row["text"]: row["text_pair"] for row in rows}
    assert [contexts[name] for name in ("t1", "t16", "t45")] == [
        "before:",
        "before:\nt1",
        "before:\nt30\nt15",
    ]
    assert "--context needs --group" in cli("data", "--data=a.csv", "--context=2", status=2)[1]
    assert "has no dialogues" in cli("data", "--task=demo", "--context=2", status=2)[1]


@given(st.lists(st.tuples(*[st.sampled_from(["", "chat", "x" * 150, "y" * 400])] * 3), min_size=1))
def test_short_values_come_first_and_a_cards_code_builds_the_same_input(rows):
    joining = Joining(text=("a", "b", "c"), context=2, group="g")
    build, earlier = InputBuilder(joining), []
    for values in rows:
        row = dict(zip("abc", values, strict=True)) | {"g": "one"}
        exec(joining_code(joining), names := {"row": row, "earlier": earlier})
        assert build({n: [v] for n, v in row.items()}) == ([names["text"]], [names["text_pair"]])
        assert names["text"].rfind("chat") < 30
        earlier.append(names["text"])


def test_a_threshold_from_validation_keeps_its_accuracy_on_new_rows():
    target, rng, kept = (
        Target(kind="classification", names=("a", "b", "c"), metrics=("accuracy",)),
        np.random.default_rng(0),
        [],
    )
    logits = 3 * rng.normal(size=(50_000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    for part in np.arange(16_000).reshape(40, 400):
        rule = DecisionRule().calibrated(target, labels, logits[part], labels[part])
        assured = rule.assured_accuracies()
        level = min(
            (level for level, accuracy in assured.items() if accuracy >= 0.9), default=0.999
        )
        passes = rule.confidences(target, rule.apply(logits)) >= level
        kept.append(np.mean(logits.argmax(axis=1)[passes] == labels[passes]))
    assert np.quantile(kept, 0.15) >= 0.9
    assert np.mean(kept) < 0.95
    level, rows, right = rule.coverage[0]
    wanted = stats.binomtest(right, rows, alternative="greater").proportion_ci(0.9).low
    assert assured[level] == pytest.approx(wanted)
