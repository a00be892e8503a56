"""The two questions about each comparison, where its doubt comes from, and what would lessen it."""

from collections.abc import Sequence
from typing import NamedTuple

from infotune.reports.data.commands import folder_as_given, repeat_command
from infotune.reports.data.groups import ComparisonGroup, ObjectiveResult
from infotune.reports.data.summary import Comparison, Report
from infotune.scoring.significance import MOST_SEEDS, WIDEST, Difference, Verdict
from infotune.study.damage import resume_command

_ANSWERS: dict[Verdict, str] = {
    "better": "Yes",
    "worse": "No, worse",
    "inconclusive": "Not clearly",
}
_SOURCES = {"seeds": "the seeds", "rows": "the test rows", "search": "the search"}
_OUT_OF_FOLD = _SOURCES | {"seeds": "the seeds and their training rows", "rows": "the scored rows"}
_USUAL_SEARCHES = 5
_MOST_GROWTH = 4  # of the seeds in one step, which halves their error


class Advice(NamedTuple):
    text: str
    commands: list[str]


def comparisons_in(report: Report, group: ComparisonGroup) -> dict[str, Comparison]:
    place = (group.task, group.model)
    return {c.objective: c for c in report.comparisons if (c.task, c.model) == place}


def verdict_lines(group: ComparisonGroup, found: Comparison) -> list[str]:
    ours, theirs, both = found.objective, found.against, _sides(group, found)
    unit = "in error" if group.record.target.lower_is_better else "points"
    gap = f"{ours} minus {theirs} is {group.signed(found.difference)} {unit}"
    if found.interval is None or found.variance is None:
        if any(entry.result.test.std is None for entry in both):
            flag = "--searches" if both[0].arm.searches > 1 else "--seeds"
            return [f"{gap}. One seed shows no spread, so that cannot be tested. Use {flag} 5."]
        if len({frozenset(entry.sample.by_fold()) for entry in both}) > 1:
            return [f"{gap}. Their seeds have left out different folds, so that cannot be tested."]
        return [f"{gap}. Every seed gave the same score, so that cannot be tested."]
    if found.verdict == "inconclusive" and WIDEST in map(abs, found.interval):
        return [f"{gap}. The seeds are too few to narrow that down at all. Use --seeds 5."]
    objective = f"{_ANSWERS[found.verdict]}: {gap}{_interval(group, found.interval)}."
    settings = _ANSWERS[found.verdict_for_settings]
    if "search" not in found.covers:
        objective = f"This study cannot say, since {_why_search_is_unknown(both)}."
        settings += f": {gap}"
    settings += f"{_interval(group, found.interval_for_settings)}."
    sources = dict(_SOURCES if group.record.has_test else _OUT_OF_FOLD)
    covered = list(found.covers)
    if any(entry.arm.searches > 1 for entry in both):
        settings = "Each seed has the settings of its own search, so that is not tested apart."
        sources["seeds"] = "the seeds with their searches"
        covered = [name for name in covered if name != "search" or found.variance.search]
    parts = found.variance.model_dump()
    shares = [f"{parts[n] / sum(parts.values()):.0%} from {sources[n]}" for n in covered]
    return [
        f"Is {ours} a better objective than {theirs}? {objective}",
        f"Are these settings of {ours} better than those of {theirs}? {settings}",
        f"Sources of uncertainty for {ours}: {listed(shares)}.",
    ]


def advice(report: Report, group: ComparisonGroup, full_paths: bool = False) -> list[Advice]:
    """Say what would lessen the largest part of the doubt in the comparisons that are open.

    A saved report leaves out full paths, since its folder may move.
    """
    by_source: dict[str, list[Comparison]] = {}
    comparisons = comparisons_in(report, group).values()
    if not group.record.has_test:
        names = [found.objective for found in comparisons if found.too_few_rows]
        text = "There are too few rows for a verdict on {}. More seeds would not change that."
        return [Advice(text.format(listed(names)), [])] if names else []
    for found in comparisons:
        if found.variance and found.verdict == "inconclusive":
            parts = found.variance.model_dump()
            by_source.setdefault(max(parts, key=parts.__getitem__), []).append(found)
    return [_advice(group, source, some, full_paths) for source, some in by_source.items()]


def allowance(tested: Sequence[Difference]) -> str:
    """Say which luck all of these tests allow for."""
    covered = [words for name, words in _SOURCES.items() if all(name in t.covers for t in tested)]
    limit = "" if _SOURCES["search"] in covered else ", and so speaks of these settings alone"
    return f"The t-test allows for the luck of {listed(covered)}{limit}."


def listed(items: list[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _advice(
    group: ComparisonGroup, source: str, open_ones: list[Comparison], full_paths: bool
) -> Advice:
    entries = [entry for found in open_ones for entry in _sides(group, found)]
    names = listed([found.objective for found in open_ones])
    text = f"The largest part of the uncertainty about {names} comes from {_SOURCES[source]}."
    if source == "rows":
        text += " More seeds or searches would not lessen it."
        if group.record.source is None:
            return Advice(f"{text} A benchmark's test split is fixed, so try other tasks.", [])
        commands = [repeat_command(entry.study.manifest) for entry in entries]
        return Advice(f"{text} Add test rows to the data, and run:", list(dict.fromkeys(commands)))
    seeds = max(len(entry.study.plan.seeds) for entry in entries)
    if source == "search":
        entries = [entry for entry in entries if entry.sample.search and entry.arm.trials]
        count = max(seeds, _USUAL_SEARCHES)
        text += " Independent searches, one for each seed, would lessen it:"
    else:
        needed = max(found.seeds_needed or 0 for found in open_ones)
        count = min(
            max(needed, seeds + 1) if needed else _MOST_GROWTH * seeds, _MOST_GROWTH * seeds
        )
        count = min(count, MOST_SEEDS)
        outlook = "but may not settle the question"
        if needed:
            outlook = f"and a difference of this size takes about {needed} each"
        text += f" More would narrow the interval, {outlook}:"
    commands = []
    for entry in entries:
        study = entry.study
        total = {"searches" if source == "search" or entry.arm.searches > 1 else "seeds": count}
        commands.append(
            resume_command(study.path if full_paths else folder_as_given(study), **total)
        )
    return Advice(text, list(dict.fromkeys(commands)))


def _sides(group: ComparisonGroup, found: Comparison) -> list[ObjectiveResult]:
    return [entry for entry in group.entries if entry.name in (found.objective, found.against)]


def _why_search_is_unknown(both: list[ObjectiveResult]) -> str:
    if not any(entry.arm.trials for entry in both):
        return "the settings were given and not searched"
    if both[0].sample.out_of_fold:
        return "it has no test split on which to see how much a search's luck matters"
    if any(entry.arm.trials == 1 and entry.sample.search is None for entry in both):
        return "one trial does not show how much a search's luck matters"
    return "it has no test scores of the best trials, which show how much a search's luck matters"


def _interval(group: ComparisonGroup, ends: tuple[float, float] | None) -> str:
    return f" (95% interval {group.signed(*ends)})" if ends else ""
