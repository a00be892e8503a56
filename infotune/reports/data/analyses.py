"""What each analysis found, over seeds, as `analyses/NAME.json` holds it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

import numpy as np

from infotune.config import Frozen, Value
from infotune.messages import counted
from infotune.reports.data.commands import folder_as_given
from infotune.reports.data.groups import ComparisonGroup, ObjectiveResult
from infotune.reports.data.results import Note, Scores, reasons_of
from infotune.request.training import AnalysisName, AnalysisRequest
from infotune.scoring.resampling import as_stored
from infotune.scoring.significance import NO_LUCK, Difference, Sample, differences
from infotune.study.analysis_runs import AnalysisRun, Measurement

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


def findings_of(groups: Sequence[ComparisonGroup]) -> list[Findings]:
    """Summarise each analysis that has been started."""
    found = []
    for name in get_args(AnalysisName):
        begun = [c for c in groups if any(_analysis_runs(entry, name) for entry in c.entries)]
        cells = [found for group in begun for found in _cells(group, name)]
        if begun:
            found.append(
                Findings(
                    analysis=name,
                    results=[cell for cell, _ in cells],
                    comparisons=[] if name == "sensitivity" else _comparisons(begun, cells),
                    notes=[_note(c, text) for c in begun for text in _notes(c, name)],
                    missing=[_note(c, t) for c in begun for e in c.entries for t in _gaps(e, name)],
                )
            )
    return found


def _analysis_runs(entry: ObjectiveResult, analysis: str) -> list[AnalysisRun]:
    wanted = (analysis, entry.arm.task, entry.name)
    analysis_runs = (run for _, run in sorted(entry.study.analysis_runs.items()))
    return [p for p in analysis_runs if (p.analysis, p.task, p.objective) == wanted]


def _current(entry: ObjectiveResult, analysis: str) -> list[AnalysisRun]:
    """List an objective's runs of an analysis, without those of seeds that were replaced."""
    bases = {seed.fingerprint for seed in entry.seeds}
    return [run for run in _analysis_runs(entry, analysis) if run.basis in bases]


def _cells(group: ComparisonGroup, analysis: str) -> Iterator[tuple[Cell, Sample]]:
    every = [run for entry in group.entries for run in _current(entry, analysis)]
    inputs = defaultdict(set)
    for run in every:
        inputs[run.variant].add(run.inputs)
    for entry in group.entries:
        places: dict[Place, dict[int, Measurement]] = defaultdict(dict)
        for run in _current(entry, analysis):
            for measurement in [*run.readings, *_unchanged_score(run, entry)]:
                level = measurement.level
                # Joined studies may have given one name to different targets.
                if level == run.variant and len(inputs[run.variant]) > 1:
                    level = f"{level}@{run.inputs[:6]}"
                places[measurement.series, level][run.seed] = measurement
        if analysis == "transfer" and len(inputs) > 1:
            places |= _averages(places, len(inputs))
        for (series, level), values in sorted(places.items(), key=lambda item: order_of(item[0])):
            seeds = sorted(values)
            sample = _sample(entry, analysis, [values[seed] for seed in seeds])
            cell = Cell(
                **Scores.of(sample.scores).model_dump(),
                task=group.task,
                model=group.model,
                objective=entry.name,
                series=series,
                level=level,
                seeds=seeds,
            )
            yield cell, sample


def _sample(entry: ObjectiveResult, analysis: str, by_seed: Sequence[Measurement]) -> Sample:
    """The search's luck on the study's own test split stands in for that on any other score."""
    known = all(each.resampled for each in by_seed)
    search = entry.sample.search
    lower = entry.sample.lower_is_better
    other_units = analysis == "representation" or (lower and analysis == "transfer")
    if other_units and search != NO_LUCK:
        search = None
    return Sample(
        [each.value for each in by_seed],
        np.array([each.resampled for each in by_seed]) if known else None,
        search,
        entry.sample.searched,
        by_seed[0].series in _LOWER_IS_BETTER if other_units else lower,
    )


def order_of(place: Place) -> tuple[str, bool, float, str]:
    series, level = place
    return series, level == AVERAGE, level if isinstance(level, int | float) else 0, str(level)


def _unchanged_score(run: AnalysisRun, entry: ObjectiveResult) -> Iterator[Measurement]:
    """Yield the seed's own score, at the level that changes nothing."""
    seed = entry.study.runs[run.seed_key]
    for measurement in run.readings:
        if run.analysis in _UNCHANGED and seed.test_score is not None:
            level = _UNCHANGED[run.analysis]
            assert entry.sample.resampled is not None, "every seed has its predictions"
            resampled = as_stored(entry.sample.resampled[entry.result.seeds.index(seed.seed)])
            yield Measurement(
                series=measurement.series, level=level, value=seed.test_score, resampled=resampled
            )
        elif run.analysis == "sensitivity" and seed.validation_score is not None:
            chosen = seed.settings[measurement.series]
            yield Measurement(series=measurement.series, level=chosen, value=seed.validation_score)


def _averages(
    places: dict[Place, dict[int, Measurement]], targets: int
) -> dict[Place, dict[int, Measurement]]:
    """Average over the targets, for each seed that has all of them."""
    measured: dict[tuple[str, int], list[Measurement]] = defaultdict(list)
    for (series, _), values in places.items():
        for seed, measurement in values.items():
            measured[series, seed].append(measurement)
    averages: dict[Place, dict[int, Measurement]] = defaultdict(dict)
    for (series, seed), found in measured.items():
        if len(found) == targets:
            resamples = [each.resampled for each in found]
            averages[series, AVERAGE][seed] = Measurement(
                series=series,
                value=Scores.of(each.value for each in found).mean,
                resampled=as_stored(np.mean(resamples, axis=0)) if all(resamples) else (),
            )
    return averages


def _comparisons(
    groups: Sequence[ComparisonGroup], cells: Sequence[tuple[Cell, Sample]]
) -> list[CellComparison]:
    references = {(c.task, c.model): c.reference.name for c in groups if c.reference}
    by_place = {(c.task, c.model, c.series, c.level, c.objective): sample for c, sample in cells}
    compared, pairs = [], []
    for cell, sample in cells:
        against = references.get((cell.task, cell.model), "")
        other = by_place.get((cell.task, cell.model, cell.series, cell.level, against))
        if other and against != cell.objective:
            compared.append((cell, against))
            pairs.append((sample, other))
    comparisons = []
    for (cell, against), found in zip(compared, differences(pairs), strict=True):
        place = cell.model_dump(include={"task", "model", "objective", "series", "level"})
        comparisons.append(CellComparison(**found.model_dump(), **place, against=against))
    return comparisons


def _notes(group: ComparisonGroup, analysis: str) -> list[str]:
    notes = [run.note for entry in group.entries for run in _current(entry, analysis)]
    return sorted(set(filter(None, notes)))


def _gaps(entry: ObjectiveResult, analysis: str) -> Iterator[str]:
    analysis_runs, where = _current(entry, analysis), f"{analysis} of {entry.arm.key}"
    request = AnalysisRequest.model_construct(analysis=analysis, study=folder_as_given(entry.study))
    again = f"Run `{request.command()}` again."
    if outdated := len(_analysis_runs(entry, analysis)) - len(analysis_runs):
        runs = counted(outdated, "run is", "runs are")
        yield f"{where}: {runs} left out, since the settings have changed. {again}"
    if unfinished := sum(not run.ended for run in analysis_runs):
        yield f"{where}: {unfinished} of {len(analysis_runs)} runs have not finished. {again}"
    if failed := [run for run in analysis_runs if run.status == "failed"]:
        counts = f"{len(failed)} of {len(analysis_runs)} runs failed, and count in no figure"
        yield f"{where}: {counts}. {reasons_of(failed)}"


def _note(group: ComparisonGroup, text: str) -> Note:
    return Note(task=group.task, model=group.model, text=text)
