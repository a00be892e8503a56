"""The recorded roberta-base runs: what the manual says of them, and how the rungs treat them."""

import json
import re

import pytest
from support import ROOT
from test_course import course_of, play, rungs_of

from infotune.spaces.scores import published_rows

PAGE = (ROOT / "docs/reproduction.md").read_text("utf-8")
LINES = (ROOT / "benchmarks/curves/published.jsonl").read_text("utf-8").splitlines()
RUNS = [json.loads(line) for line in LINES]


def published_score(objective):
    """The first row of a method is the main table's; later ones are ablations."""
    rows = [row for row in published_rows() if (row.method, row.backbone) == (objective, "roberta")]
    return next(row.scores["emotion"] for row in rows if "emotion" in row.scores)


def test_the_manual_has_every_run_beside_the_published_score():
    expected = []
    for run in RUNS:
        mean, deviation = published_score(run["objective"])
        ours, epochs = round(run["test"], 2), f"{run['best_epoch']} of {len(run['validation'])}"
        cells = [f"{ours:.2f}", f"{mean:.2f} ± {deviation:.2f}", f"{ours - mean:+.2f}", epochs]
        expected.append((run["objective"], " | ".join(cells)))
    table = re.findall(r"^\| `(\w+)` \|[^|]*\| (\d.*) \|$", PAGE, re.MULTILINE)
    assert sorted(table) == sorted(expected)


def among_instant_peers(curve, score, rungs):
    """How the curve ends after two trials that had `score` from their first epoch on."""
    course = course_of(3, rungs)
    for _ in range(2):
        play(course, [score] * 20)
    return play(course, curve).status


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run["objective"])
def test_no_published_winner_is_pruned_for_starting_slowly(run):
    curve, rungs = run["validation"], rungs_of("paper")
    assert among_instant_peers(curve, max(curve), rungs) == "completed"
    best_of_all = max(max(other["validation"]) for other in RUNS)
    assert among_instant_peers(curve, best_of_all, rungs[:1]) == "completed"


def test_a_rung_one_epoch_earlier_would_prune_spc():
    curve = next(run["validation"] for run in RUNS if run["objective"] == "spc")
    assert among_instant_peers(curve, max(curve), [rungs_of("paper")[0] - 1]) == "pruned"
