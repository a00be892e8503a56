"""The report's findings, in sentences."""

from infotune.reports.data.groups import ComparisonGroup
from infotune.reports.data.significance import MOST_SEEDS
from infotune.reports.data.summary import Comparison, Report

METHOD = (
    "Scores are in percent: the mean ± sample standard deviation over seeds. Validation chose the "
    "settings, each seed's epoch and the exported seed. A verdict needs p < 0.05 by Welch's "
    "t-test, after Holm's correction over all of this report's comparisons; an interval is not "
    "corrected. The test covers the chance in training, and not that in the search or in the "
    "choice of test rows."
)


def comparisons_in(report: Report, group: ComparisonGroup) -> dict[str, Comparison]:
    place = (group.task, group.model)
    return {c.objective: c for c in report.comparisons if (c.task, c.model) == place}


def headline(report: Report, group: ComparisonGroup) -> str:
    comparisons = list(comparisons_in(report, group).values())
    if not comparisons:
        scores = "; ".join(f"{entry.name} scores {entry.result.test}" for entry in group.entries)
        return f"On {group.title}, {scores}."
    against = comparisons[0].against
    clauses = []
    for verdict, one, several in (
        ("better", "beats", "beat"),
        ("worse", "is worse than", "are worse than"),
        ("inconclusive", "cannot be told from", "cannot be told from"),
    ):
        if names := [c.objective for c in comparisons if c.verdict == verdict]:
            listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
            clauses.append(f"{listed} {several if names[1:] else one} {against}")
    return f"On {group.title}, {'; '.join(clauses)}."


def findings(report: Report, group: ComparisonGroup) -> list[str]:
    lines = [_finding(group, c) for c in comparisons_in(report, group).values()]
    partial = [
        f"{entry.name} {entry.result.budget.trials}" + (f" of {points:,}" if points else "")
        for entry in group.entries
        if entry.result.search and entry.result.budget.trials != (points := entry.arm.points)
    ]
    if lines and partial:
        lines.append(
            f"This compares the settings that the searches found. Points tried: "
            f"{'; '.join(partial)}. More --trials may change the order."
        )
    if baseline := group.baseline:
        below = [e.name for e in group.entries if e.result.test.mean <= baseline.test_score]
        if below:
            score, names = f"{baseline.test_score:.2f}", ", ".join(below)
            lines.append(f"Not above the {baseline.method} floor of {score}: {names}.")
    return lines


def caveats(report: Report, group: ComparisonGroup) -> list[str]:
    place = (group.task, group.model)
    return [note.text for note in report.notes if (note.task, note.model) == place]


def provenance(report: Report) -> list[str]:
    """What made the figures, so that nobody takes a laptop's for the papers'."""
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
    line = f"{found.objective} against {found.against}: {found.difference:+.2f} points"
    if found.interval is None:
        both = [e.result for e in group.entries if e.name in (found.objective, found.against)]
        if any(result.test.std is None for result in both):
            return f"{line}, inconclusive. One seed shows no spread; use --seeds 5."
        return f"{line}, inconclusive. Every seed gave the same score, which allows no test."
    low, high = found.interval
    line += f" (95% interval {low:+.2f} to {high:+.2f}), {found.verdict}."
    if found.verdict != "inconclusive":
        return line
    if found.seeds_needed is None:
        return f"{line} Not even {MOST_SEEDS:,} seeds each would settle a difference of this size."
    return f"{line} About {found.seeds_needed} seeds each would settle a difference of this size."
