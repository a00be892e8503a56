"""The report's findings, in sentences."""

from infotune.reports.data.groups import ComparisonGroup, ObjectiveResult
from infotune.reports.data.significance import MOST_SEEDS
from infotune.reports.data.summary import Comparison, Report

METHOD = (
    "Scores are in percent, as the mean ± sample standard deviation over seeds. The validation "
    "split chose the settings, each seed's best epoch and the exported seed. Each objective is "
    "compared with a reference objective by Welch's t-test. It is called better or worse if "
    "p < 0.05 after Holm's correction over all comparisons in this report. The intervals are not "
    "corrected. The test allows for the randomness of training, but not for luck in the search or "
    "in which rows make up the test split."
)


def comparisons_in(report: Report, group: ComparisonGroup) -> dict[str, Comparison]:
    place = (group.task, group.model)
    return {c.objective: c for c in report.comparisons if (c.task, c.model) == place}


def headline(report: Report, group: ComparisonGroup) -> str:
    titles = {entry.name: _title(entry, group) for entry in group.entries}
    comparisons = list(comparisons_in(report, group).values())
    if not comparisons:
        scores = "; ".join(f"{titles[e.name]} scores {e.result.test}" for e in group.entries)
        return f"On {group.title}, {scores}."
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
    return f"On {group.title}, {'; '.join(clauses)}."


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
    if baseline := group.baseline:
        below = [e.name for e in group.entries if e.result.test.mean <= baseline.test_score]
        if below:
            lines.append(
                f"{_listed(below)} {'do' if below[1:] else 'does'} not beat the baseline, a linear "
                f"model on TF-IDF ({baseline.method}), which scores {baseline.test_score:.2f}."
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
