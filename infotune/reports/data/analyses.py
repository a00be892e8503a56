"""What each analysis found, over seeds, as `analyses/NAME.json` holds it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from infotune.config import Frozen, Value
from infotune.reports.data.groups import Contest, Entry
from infotune.reports.data.results import Note, Scores, reasons_of
from infotune.reports.data.significance import Difference, differences
from infotune.study.analysis_runs import Probe, Reading
from infotune.study.names import ANALYSES
from infotune.study.runs import Run

ANALYSIS_FORMAT = 1
AVERAGE = "average of all"  # over transfer's targets, whose names have no spaces
# The level at which a retraining would only repeat the study.
_UNCHANGED = {"low-data": 100.0, "label-noise": 0.0}
_LOWER_IS_BETTER = ("uniformity",)

Place = tuple[str, Value | None]  # a series and a level


class Cell(Scores):
    task: str
    model: str
    objective: str
    series: str
    level: Value | None
    seeds: list[int]


class CellComparison(Difference):
    task: str
    model: str
    objective: str
    against: str
    series: str
    level: Value | None


class Findings(Frozen):
    format: int = ANALYSIS_FORMAT
    analysis: str
    results: list[Cell]
    comparisons: list[CellComparison]  # with Holm's correction over all of them
    notes: list[Note]
    missing: list[Note]


def findings_of(contests: Sequence[Contest]) -> list[Findings]:
    """Of each analysis that has been begun."""
    found = []
    for name in ANALYSES:
        begun = [c for c in contests if any(_probes(entry, name) for entry in c.entries)]
        cells = [cell for contest in begun for cell in _cells(contest, name)]
        if begun:
            found.append(
                Findings(
                    analysis=name,
                    results=cells,
                    comparisons=[] if name == "sensitivity" else _comparisons(begun, cells),
                    notes=[_note(c, text) for c in begun for text in _notes(c, name)],
                    missing=[_note(c, t) for c in begun for e in c.entries for t in _gaps(e, name)],
                )
            )
    return found


def _probes(entry: Entry, analysis: str) -> list[Probe]:
    wanted = (analysis, entry.arm.task, entry.name)
    probes = (probe for _, probe in sorted(entry.study.probes.items()))
    return [p for p in probes if (p.analysis, p.task, p.objective) == wanted]


def _current(entry: Entry, analysis: str) -> list[Probe]:
    """Not those of seeds that an extended search has replaced."""
    bases = {seed.fingerprint for seed in entry.seeds}
    return [probe for probe in _probes(entry, analysis) if probe.basis in bases]


def _cells(contest: Contest, analysis: str) -> Iterator[Cell]:
    every = [probe for entry in contest.entries for probe in _current(entry, analysis)]
    inputs = defaultdict(set)
    for probe in every:
        inputs[probe.variant].add(probe.inputs)
    for entry in contest.entries:
        places: dict[Place, dict[int, float]] = defaultdict(dict)
        for probe in _current(entry, analysis):
            seed = entry.study.runs[probe.seed_key]
            for reading in [*probe.readings, *_studys_own(probe, seed)]:
                level = reading.level
                # Joined studies may have given one name to different targets.
                if level == probe.variant and len(inputs[probe.variant]) > 1:
                    level = f"{level}@{probe.inputs[:6]}"
                places[reading.series, level][probe.seed] = reading.value
        if analysis == "transfer" and len(inputs) > 1:
            places |= _averages(places, len(inputs))
        for (series, level), values in sorted(places.items(), key=lambda item: order_of(item[0])):
            seeds = sorted(values)
            yield Cell(
                **Scores.of(map(values.get, seeds)).model_dump(),
                task=contest.task,
                model=contest.model,
                objective=entry.name,
                series=series,
                level=level,
                seeds=seeds,
            )


def order_of(place: Place) -> tuple[str, bool, float, str]:
    series, level = place
    return series, level == AVERAGE, level if isinstance(level, int | float) else 0, str(level)


def _studys_own(probe: Probe, seed: Run) -> Iterator[Reading]:
    """What the seed itself scored, at the level that the study had."""
    for reading in probe.readings:
        if probe.analysis in _UNCHANGED and seed.test_score is not None:
            level = _UNCHANGED[probe.analysis]
            yield Reading(series=reading.series, level=level, value=seed.test_score)
        elif probe.analysis == "sensitivity" and seed.validation_score is not None:
            chosen = seed.settings[reading.series]
            yield Reading(series=reading.series, level=chosen, value=seed.validation_score)


def _averages(places: dict[Place, dict[int, float]], targets: int) -> dict[Place, dict[int, float]]:
    """Of each seed that has every target."""
    scores: dict[tuple[str, int], list[float]] = defaultdict(list)
    for (series, _), values in places.items():
        for seed, value in values.items():
            scores[series, seed].append(value)
    averages: dict[Place, dict[int, float]] = defaultdict(dict)
    for (series, seed), found in scores.items():
        if len(found) == targets:
            averages[series, AVERAGE][seed] = Scores.of(found).mean
    return averages


def _comparisons(contests: Sequence[Contest], cells: Sequence[Cell]) -> list[CellComparison]:
    baselines = {(c.task, c.model): c.baseline.name for c in contests if c.baseline}
    by_place = {(c.task, c.model, c.series, c.level, c.objective): c for c in cells}
    pairs = []
    for (task, model, series, level, _), cell in by_place.items():
        other = by_place.get((task, model, series, level, baselines.get((task, model), "")))
        if other and other is not cell:
            pairs.append((cell, other))
    compared = []
    for (cell, other), found in zip(pairs, differences(pairs), strict=True):
        facts = found.model_dump()
        if cell.series in _LOWER_IS_BETTER and found.verdict != "inconclusive":
            facts["verdict"] = "better" if found.difference < 0 else "worse"
        place = cell.model_dump(include={"task", "model", "objective", "series", "level"})
        compared.append(CellComparison(**facts, **place, against=other.objective))
    return compared


def _notes(contest: Contest, analysis: str) -> list[str]:
    notes = [probe.note for entry in contest.entries for probe in _current(entry, analysis)]
    return sorted(set(filter(None, notes)))


def _gaps(entry: Entry, analysis: str) -> Iterator[str]:
    probes, where = _current(entry, analysis), f"{analysis} of {entry.arm.key}"
    again = f"Run `infotune analyze {analysis}` again."
    if outdated := len(_probes(entry, analysis)) - len(probes):
        yield f"{where}: {outdated} runs are left out, since the settings have changed. {again}"
    if unfinished := sum(not probe.ended for probe in probes):
        yield f"{where}: {unfinished} of {len(probes)} runs have not finished. {again}"
    if failed := [probe for probe in probes if probe.status == "failed"]:
        counts = f"{len(failed)} of {len(probes)} runs failed, and count in no figure"
        yield f"{where}: {counts}. {reasons_of(failed)}"


def _note(contest: Contest, text: str) -> Note:
    return Note(task=contest.task, model=contest.model, text=text)
