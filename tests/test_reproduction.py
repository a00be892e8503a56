"""The recorded roberta-base runs: what the manual says of them, and how the rungs treat them."""

import json
import re

from support import ROOT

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
