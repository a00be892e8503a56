"""The results of one or more studies, as `report.json` holds them."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import get_args

from infotune.config import Frozen, Kind
from infotune.reports.data.analyses import Findings, findings_of
from infotune.reports.data.commands import repeat_command
from infotune.reports.data.fairness import (
    baseline_notes,
    budget_notes,
    extension_notes,
)
from infotune.reports.data.groups import ComparisonGroup, ObjectiveResult
from infotune.reports.data.previous import AgainstPrevious, against_previous
from infotune.reports.data.published import PublishedScore, published_beside
from infotune.reports.data.results import Note, Result, Scores, baseline_failures, failures_of
from infotune.reports.data.shipped import Shipped, WithoutLookalikes
from infotune.reports.data.suspects import SuspectCount, suspect_counts
from infotune.scoring.significance import Difference, Verdict, differences, differences_over_tasks
from infotune.study.folder import Study
from infotune.study.model_to_use import Contribution, MemberWeight
from infotune.study.plan import Candidate, Resume, TaskRecord
from infotune.study.runs import Baseline

REPORT_FORMAT = 1
_POINTS_THAT_MATTER = 2


class Comparison(Difference):
    task: str
    model: str
    objective: str
    against: str
    too_few_rows: bool = False  # for a verdict, however many seeds and searches there were


class Average(Frozen):
    """The papers' overall score: the mean over tasks of each task's mean metric."""

    over: str  # "all", or a kind of task
    tasks: list[str]
    model: str
    objective: str
    mean: float
    std: float | None  # over the seeds' own averages, if every task has the same seeds
    # The mean difference from the reference, by a t-test with the tasks as the sample.
    against: str | None = None
    difference: float | None = None
    interval: tuple[float, float] | None = None
    p_value: float | None = None
    p_adjusted: float | None = None
    verdict: Verdict | None = None


class Source(Frozen):
    """A study that the report draws on."""

    name: str
    id: str
    created: str
    command: str  # that repeats it
    versions: dict[str, str]
    resumes: list[Resume]
    model: str
    model_fingerprint: str
    tasks: dict[str, TaskRecord]
    candidates: list[Candidate] = []


class ReportedModel(Frozen):
    """A task's model to use."""

    task: str
    model: str
    objective: str  # or "ensemble", which has no seed
    seed: int | None
    study: str  # its folder's name
    folder: str  # in that study
    members: list[MemberWeight]
    contributions: list[Contribution]
    validation_score: float  # this one model's, as is the next
    test_score: float
    out_of_fold: bool = False  # there is no test split, and every test score is out of fold
    interval: tuple[float, float]  # 95%, of the test score
    constant_score: float  # on test, of the best answer that is the same for every row
    beats_constant: bool
    without_lookalikes: WithoutLookalikes | None = None
    temperature: float | None
    calibration_error: float | None


class Report(Frozen):
    format: int = REPORT_FORMAT
    preset: str
    model: str
    results: list[Result]
    comparisons: list[Comparison]
    averages: list[Average]
    floors: list[Baseline]
    published: list[PublishedScore]
    notes: list[Note]  # where a comparison was not even
    failures: list[str]  # what was asked for and is missing, and why
    studies: list[Source]
    analyses: list[Findings]
    models_to_use: list[ReportedModel] = []
    previous: AgainstPrevious | None = None
    suspect_labels: list[SuspectCount] = []


def summarise(studies: Sequence[Study], groups: Sequence[ComparisonGroup]) -> Report:
    plans = [study.plan for study in studies]
    return Report(
        preset=", ".join(dict.fromkeys(plan.preset for plan in plans)),
        model=", ".join(dict.fromkeys(plan.model for plan in plans)),
        results=[entry.result for group in groups for entry in group.entries],
        comparisons=_comparisons(groups),
        averages=list(_averages(groups)),
        floors=list(
            {(b.task, b.name, b.model): b for c in groups for b in c.baselines.values()}.values()
        ),
        published=[score for group in groups for score in published_beside(group)],
        notes=[
            Note(task=group.task, model=group.model, text=text)
            for group in groups
            for text in [
                *group.notes,
                *extension_notes(group),
                *budget_notes(group),
                *baseline_notes(group),
            ]
        ],
        failures=[
            f for study in studies for arm in study.plan.arms for f in failures_of(study, arm)
        ]
        + [f for study in studies for f in baseline_failures(study)],
        studies=[_source(study) for study in studies],
        analyses=findings_of(groups),
        models_to_use=[_reported(group.shipped, group.model) for group in groups if group.shipped],
        previous=next(filter(None, map(against_previous, groups)), None),
        suspect_labels=suspect_counts(groups),
    )


def _reported(shipped: Shipped, backbone: str) -> ReportedModel:
    return ReportedModel(
        model=backbone,
        study=shipped.study.path.name,
        folder=shipped.model.folder,
        out_of_fold=bool(shipped.model.scored_rows),
        interval=shipped.interval,
        constant_score=shipped.constant_score,
        beats_constant=shipped.beats_constant,
        without_lookalikes=shipped.without_lookalikes,
        **shipped.model.model_dump(include=set(ReportedModel.model_fields)),
    )


def _comparisons(groups: Sequence[ComparisonGroup]) -> list[Comparison]:
    pairs = [
        (entry, group.reference)
        for group in groups
        for entry in group.entries
        if group.reference and entry is not group.reference
    ]
    tested = differences([(ours.sample, reference.sample) for ours, reference in pairs])
    return [
        Comparison(
            task=ours.result.task,
            model=ours.result.model,
            objective=ours.name,
            against=reference.name,
            too_few_rows=_has_too_few_rows(found, reference),
            **found.model_dump(),
        )
        for (ours, reference), found in zip(pairs, tested, strict=True)
    ]


def _has_too_few_rows(found: Difference, reference: ObjectiveResult) -> bool:
    """Whether the rows' luck alone could hide this difference, and one that matters."""
    if found.verdict != "inconclusive" or not found.variance:
        return False
    record, score = reference.study.plan.tasks[reference.arm.task], reference.result.test.mean
    # Out of fold, what the seeds' part holds is mostly the luck of the training rows.
    reach = 2 * math.sqrt(found.variance.rows + found.variance.seeds * (not record.has_test))
    points = abs(record.target.merit(score + reach) - record.target.merit(score))
    return reach > abs(found.difference) and points > _POINTS_THAT_MATTER


def _averages(groups: Sequence[ComparisonGroup]) -> Iterator[Average]:
    for model in dict.fromkeys(group.model for group in groups):
        # An error has units of its own, so it joins no average.
        every = [g for g in groups if g.model == model and not g.record.target.lower_is_better]
        subsets = {"all": every}
        for kind in get_args(Kind):  # as in the papers' tables
            if len(subset := [c for c in every if c.record.target.kind == kind]) < len(every):
                subsets[kind] = subset
        for over, subset in subsets.items():
            if len(subset) > 1:
                yield from _averages_over(over, subset)


def _averages_over(over: str, groups: Sequence[ComparisonGroup]) -> Iterator[Average]:
    """An average over fewer of these tasks could not stand beside the others, so has no place."""
    results: dict[str, list[Result]] = {}
    for entry in (entry for group in groups for entry in group.entries):
        results.setdefault(entry.name, []).append(entry.result)
    results = {name: own for name, own in results.items() if len(own) == len(groups)}
    references = {group.reference.name if group.reference else "" for group in groups}
    against = references.pop() if len(references) == 1 else ""
    gaps = {
        name: [a.test.mean - b.test.mean for a, b in zip(own, results[against], strict=True)]
        for name, own in results.items()
        if against and name != against
    }
    tested = dict(zip(gaps, differences_over_tasks([*gaps.values()]), strict=True))
    for name, own in results.items():
        average = _average(over, own)
        if found := tested.get(name):
            test = found.model_dump(include=set(Average.model_fields))
            average = average.model_copy(update=test | {"against": against})
        yield average


def _average(over: str, results: list[Result]) -> Average:
    std = None
    if all(result.seeds == results[0].seeds for result in results):
        by_seed = zip(*(result.test.values for result in results), strict=True)
        std = Scores.of(map(statistics.fmean, by_seed)).std
    return Average(
        over=over,
        tasks=[result.task for result in results],
        model=results[0].model,
        objective=results[0].objective,
        mean=statistics.fmean(result.test.mean for result in results),
        std=std,
    )


def _source(study: Study) -> Source:
    manifest, plan = study.manifest, study.plan
    return Source(
        name=study.path.name,
        command=repeat_command(manifest),
        model=plan.model,
        model_fingerprint=plan.model_fingerprint,
        tasks=plan.tasks,
        candidates=plan.candidates,
        **manifest.model_dump(include={"id", "created", "versions", "resumes"}),
    )
