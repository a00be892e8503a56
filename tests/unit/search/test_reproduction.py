"""The recorded roberta-base runs: what the manual says of them, and how the rungs treat them."""

import json
import re

import pytest
from support import ROOT
from test_arm_search import arm_search_of, play, rungs_of

from infotune.search.algorithms.asha import margin_for
from infotune.spaces.presets import load_preset
from infotune.spaces.scores import published_rows

PAGE = (ROOT / "docs/reproduction.md").read_text("utf-8")
LINES = (ROOT / "benchmarks/curves/published.jsonl").read_text("utf-8").splitlines()
RUNS = [json.loads(line) for line in LINES]
RUNGS = rungs_of("paper")
MARGIN = margin_for(374, load_preset("paper", has_gpu=False).margin)  # emotion's validation rows
# Two trials that have the best score of any run from their first epoch on.
INSTANT_PEERS = [[max(max(run["validation"]) for run in RUNS)] * 20] * 2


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
    table = re.findall(r"^\| `(\w+)` \|[^|]*\| (\d.*) \|$", PAGE.split("\n## ")[1], re.MULTILINE)
    assert sorted(table) == sorted(expected)


def name_of(run):
    return f"{run['objective']}-{run['settings']['recipe']}"


def curve_of(objective):
    (curve,) = [run["validation"] for run in RUNS if name_of(run) == f"{objective}-paper"]
    return curve


def fate(curve, peers, rungs=RUNGS, margin=MARGIN):
    arm_search = arm_search_of(len(peers) + 1, rungs, margin=margin)
    for peer in peers:
        play(arm_search, peer)
    return play(arm_search, curve).status


@pytest.mark.parametrize("run", RUNS, ids=name_of)
def test_no_published_winner_is_pruned_for_starting_slowly(run):
    assert fate(run["validation"], INSTANT_PEERS) == "completed"


def test_a_rung_one_epoch_earlier_would_prune_spc():
    assert fate(curve_of("spc"), INSTANT_PEERS, rungs=[RUNGS[0] - 1]) == "pruned"


def test_without_the_margin_the_other_two_runs_would_prune_cifm():
    assert fate(curve_of("cifm"), [curve_of("ce"), curve_of("spc")], margin=0) == "pruned"


def test_a_trial_that_stays_far_behind_is_pruned_all_the_same():
    behind = [score - 10 for score in curve_of("cifm")]
    assert fate(behind, [curve_of("ce"), curve_of("spc")]) == "pruned"
