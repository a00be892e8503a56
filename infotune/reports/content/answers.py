"""The report's findings, in sentences."""

from infotune.reports.data.commands import longer_runs_command, stronger_command
from infotune.reports.data.groups import ComparisonGroup, ObjectiveResult
from infotune.reports.data.significance import MOST_SEEDS
from infotune.reports.data.summary import Comparison, Report
from infotune.spaces.presets import PRACTICAL
from infotune.study.runs import Baseline

METHOD = (
    "Scores are in percent, as the mean ± sample standard deviation over seeds. The validation "
    "split chose the settings, each seed's best epoch and the exported seed. Each objective is "
    "compared with a reference objective by Welch's t-test. It is called better or worse if "
    "p < 0.05 after Holm's correction over all comparisons in this report. The intervals are not "
    "corrected. The test allows for the randomness of training, but not for luck in the search or "
    "in which rows make up the test split."
)

_BASELINES = {"tfidf": "a linear model on TF-IDF", "frozen": "a linear model on the frozen encoder"}


def comparisons_in(report: Report, group: ComparisonGroup) -> dict[str, Comparison]:
    place = (group.task, group.model)
    return {c.objective: c for c in report.comparisons if (c.task, c.model) == place}


def headline(report: Report, group: ComparisonGroup) -> str:
    """State the main finding. A sign that the models are weak comes before any comparison."""
    comparison, weaknesses = _comparison(report, group), []
    if baseline := _unbeaten_baseline(group):
        weaknesses.append(
            f"no objective beats {_BASELINES[baseline.name]}, which scores "
            f"{baseline.test_score:.2f}"
        )
    if short := [_title(entry, group) for entry in _still_improving(group)]:
        weaknesses.append(
            f"the best epoch of {_listed(short)} was the last, so longer runs may score higher"
        )
    if not weaknesses:
        return f"On {group.title}, {comparison}."
    return f"On {group.title}, {', and '.join(weaknesses)}. As trained here, {comparison}."


def next_command(group: ComparisonGroup) -> str:
    """Give the command that may mend what the headline warns of. It is empty if nothing is."""
    short, study = _still_improving(group), group.entries[0].study
    plan = study.plan
    if not study.manifest.command:
        return ""
    # More time buys both longer runs and a stronger backbone, but the user's own would be lost.
    keeps_model = short and plan.preset == PRACTICAL and "--model" in study.manifest.command
    if _unbeaten_baseline(group) and not keeps_model:
        seconds = sum(run.seconds for run in study.runs.values()) / plan.resources.concurrency
        return stronger_command(study.manifest, seconds)
    return longer_runs_command(short[0].study.manifest, short[0].arm) if short else ""


def _unbeaten_baseline(group: ComparisonGroup) -> Baseline | None:
    best = max(group.baselines.values(), key=lambda baseline: baseline.test_score, default=None)
    beaten = best and any(entry.result.test.mean > best.test_score for entry in group.entries)
    return None if beaten else best


def _still_improving(group: ComparisonGroup) -> list[ObjectiveResult]:
    """List the objectives for which most seeds were best in their last possible epoch."""
    return [
        entry
        for entry in group.entries
        if 2 * sum(run.best_epoch == run.settings["epochs"] for run in entry.seeds)
        > len(entry.seeds)
    ]


def _comparison(report: Report, group: ComparisonGroup) -> str:
    titles = {entry.name: _title(entry, group) for entry in group.entries}
    comparisons = list(comparisons_in(report, group).values())
    if not comparisons:
        return "; ".join(f"{titles[e.name]} scores {e.result.test}" for e in group.entries)
    reference = titles[comparisons[0].against]
    better, worse, unclear = (
        [titles[c.objective] for c in comparisons if c.verdict == verdict]
        for verdict in ("better", "worse", "inconclusive")
    )
    clauses = []
    if better:
        clauses.append(f"{_listed(better)} {'beat' if better[1:] else 'beats'} {reference}")
    if worse:
        clauses.append(f"{_listed(worse)} {'are' if worse[1:] else 'is'} worse than {reference}")
    if unclear:
        # With "or", since they are compared with the reference and not with each other.
        others = _listed(unclear, "or")
        clauses.append(f"there is no clear difference between {reference} and {others}")
    return "; ".join(clauses)


def findings(report: Report, group: ComparisonGroup) -> list[str]:
    lines = [_finding(group, c) for c in comparisons_in(report, group).values()]
    partial = [
        f"{entry.result.budget.trials}{f' of {points:,}' if points else ''} for {entry.name}"
        for entry in group.entries
        if entry.result.search and entry.result.budget.trials != (points := entry.arm.points)
    ]
    if lines and partial:
        lines.append(
            "The searches tried only some of the possible settings "
            f"({_listed(partial)}), so more --trials may change the order."
        )
    for baseline in group.baselines.values():
        below = [e.name for e in group.entries if e.result.test.mean <= baseline.test_score]
        if below:
            lines.append(
                f"{_listed(below)} {'do' if below[1:] else 'does'} not beat the baseline, "
                f"{_BASELINES[baseline.name]} ({baseline.method}), which scores "
                f"{baseline.test_score:.2f}."
            )
    return lines


def caveats(report: Report, group: ComparisonGroup) -> list[str]:
    place = (group.task, group.model)
    return [note.text for note in report.notes if (note.task, note.model) == place]


def provenance(report: Report) -> list[str]:
    """Name the preset and backbone, so that nobody mistakes the scores for the papers' setting."""
    lines = [f"Preset {report.preset}, backbone {report.model}."]
    departures = dict.fromkeys(item for result in report.results for item in result.departures)
    if departures:
        lines.append(f"Not comparable with the papers' figures: {', '.join(departures)}.")
    return lines


def p_text(p: float | None) -> str:
    if p is None:
        return ""
    # Rounding must not carry a value across the level.
    return "<0.001" if p < 0.001 else f"{min(p, 0.049) if p < 0.05 else p:.3f}"


def _finding(group: ComparisonGroup, found: Comparison) -> str:
    line = f"{found.objective} minus {found.against} is {found.difference:+.2f} points"
    if found.interval is None:
        both = [e.result for e in group.entries if e.name in (found.objective, found.against)]
        if any(result.test.std is None for result in both):
            return f"{line}. One seed shows no spread, so that cannot be tested. Use --seeds 5."
        return f"{line}. Every seed gave the same score, so that cannot be tested."
    low, high = found.interval
    line += f" (95% interval {low:+.2f} to {high:+.2f})"
    if found.verdict != "inconclusive":
        return f"{line}, so {found.objective} is {found.verdict}."
    line += ", which could be chance."
    if found.seeds_needed is None:
        return f"{line} Not even {MOST_SEEDS:,} seeds each would detect a difference of this size."
    return (
        f"{line} Detecting a difference of this size takes about {found.seeds_needed} seeds each."
    )


def _title(entry: ObjectiveResult, group: ComparisonGroup) -> str:
    """Name an objective as prose does. A user's own keeps its name."""
    if entry.name == "ce":
        classes = group.record.target.kind == "classification"
        return "cross-entropy" if classes else "mean squared error"
    return entry.name if entry.arm.code else entry.name.upper()


def _listed(items: list[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
