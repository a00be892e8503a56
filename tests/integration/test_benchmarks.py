"""The 13 benchmarks, against their publishers' counts and scores, and the papers' tables."""

import hashlib
import json
import os
import statistics
from collections import defaultdict
from pathlib import Path

import pytest
from support import FIXTURES, read_json, split_of

from infotune.data.benchmark_readers import isear_by_key
from infotune.data.builtin import catalog, load_task
from infotune.data.names import resolve_tasks
from infotune.spaces.grids import load_grid
from infotune.spaces.published import published_settings
from infotune.spaces.scores import published_rows
from infotune.trainables.data import tokenize

COUNTS = read_json(FIXTURES / "benchmark_counts.json")
TWEETEVAL_SCORES = {
    "emoji": 31.552435,
    "emotion": 79.827241,
    "hate": 55.471143,
    "irony": 62.477558,
    "offensive": 81.550921,
    "sentiment": 72.856724,
    "stance": 72.436281,
}


def test_all_tasks_have_their_published_rows_and_labels(benchmarks, cli):
    out, warnings = cli("data", "--task", "all", "--json")
    facts = {task["task"]: task for task in map(json.loads, out.splitlines())}
    assert facts.keys() == COUNTS.keys()
    for task, expected in COUNTS.items():
        assert "Licence: " in facts[task]["credit"]
        for key in expected.keys() & {"rows", "labels", "label_counts"}:
            assert facts[task][key] == expected[key], task
        for split, mean in expected.get("label_mean", {}).items():
            means = mean if isinstance(mean, list) else [mean]
            assert facts[task]["label_means"][split] == pytest.approx(means, abs=1e-6)
    assert facts["meld"]["overlap"]["test in train"] == 409
    assert "267 of test in train" in warnings


def test_isear_has_its_fixed_split(benchmarks):
    for split, expected in COUNTS["isear"]["key_hashes"].items():
        rows = isear_by_key(*catalog()["isear"].parts(split))
        assert hashlib.sha256("\n".join(sorted(rows)).encode()).hexdigest() == expected
        assert not [row for row in rows.values() if set(row.text) & set("á\\|")]


def test_odd_texts_are_rows(benchmarks):
    def texts(task):
        return [row["text"] for row in load_task(task).records()]

    assert texts("hate").count("") == 8
    assert "None" in texts("emobank")
    assert all("<e> " in text and " </e>" in text for text in texts("claire"))
    assert len(load_task("stsb").splits["test"].pairs) == 1379


@pytest.mark.parametrize(("task", "expected"), TWEETEVAL_SCORES.items())
def test_score_gives_tweetevals_own_figures(benchmarks, cli, task, expected):
    folder = Path(os.environ["INFOTUNE_DATA_MIRROR"], "cardiffnlp/tweeteval/predictions")
    if not folder.is_dir():
        pytest.skip("needs TweetEval's predictions in the mirror's folder")
    files = sorted(folder.glob("stance/*.txt" if task == "stance" else f"{task}.txt"))
    out, _ = cli("score", "--task", task, *files, "--json")
    assert json.loads(out)["score"] == pytest.approx(expected, abs=1e-6)


def test_data_shows_the_citation_and_the_published_scores(benchmarks, cli):
    out, _ = cli("data", "--task", "EmotionEval")
    assert "Mohammad" in out
    assert "spc roberta 79.01 ± 0.61 SPC Table 2" in " ".join(out.split())


def test_the_papers_spellings():
    assert resolve_tasks(["STS-B", "sentieval", "HatEval"]) == [
        "stsb",
        "sentiment",
        "hate",
    ]


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_markers_become_single_tokens_in_a_copy_of_the_backbone(tiny, family):
    plain, markers = tiny(family), catalog()["claire"].markers
    size, marked = len(plain.tokenizer), plain.with_markers(markers)
    ids = tokenize(marked.tokenizer, split_of(["my <e> order </e>"]), 128).ids
    assert ids[ids >= size].tolist() == [size, size + 1]
    assert marked.model.get_input_embeddings().num_embeddings == size + 2
    assert plain.model.get_input_embeddings().num_embeddings == len(plain.tokenizer) == size
    assert marked.fingerprint() == plain.with_markers(markers).fingerprint()


@pytest.mark.parametrize("model", ["bert-base-uncased", "roberta-base"])
@pytest.mark.parametrize("objective", ["cifm", "spc"])
@pytest.mark.parametrize("task", COUNTS)
def test_published_settings_are_points_of_the_papers_grids(task, objective, model):
    published = published_settings(task, objective, model)
    if (task, objective) == ("emobank", "spc"):
        assert published is None
        return
    grid = load_grid("paper", objective, catalog()[task].target.kind, 5e-5)
    assert published.settings.keys() == grid.keys()
    assert all(value in grid[name] for name, value in published.settings.items())


def test_published_scores_add_up_to_the_averages_that_the_papers_print():
    rows = [row for row in published_rows() if row.average]
    assert len(rows) == 36
    off = []
    for row in rows:
        by_task = defaultdict(list)
        for key, score in row.scores.items():
            by_task[key.split("/")[0]].append(score[0])
        assert by_task.keys() <= COUNTS.keys()
        mean = statistics.fmean(map(statistics.fmean, by_task.values()))
        if abs(mean - row.average) > 0.03:
            off.append((row.paper, row.table, row.method, round(mean, 2), row.average))
    assert off == [("cifm", 2, "ce-at", 68.09, 68.15)]  # the paper's own cells and average differ
