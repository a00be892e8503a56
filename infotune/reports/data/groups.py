"""Group the arms of one or more studies by task and backbone, so that they can be compared."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from infotune.config import decimals_for
from infotune.data.stored import scored_in
from infotune.data.stored_predictions import stored_answers
from infotune.errors import UsageError
from infotune.reports.data.results import Result, result_of, seeds_ran_the_winners
from infotune.reports.data.shipped import Shipped
from infotune.scoring.metrics import resampled_scores
from infotune.scoring.significance import NO_LUCK, OutOfFold, Sample, Term, search_term
from infotune.study.completeness import check_records
from infotune.study.folder import Study
from infotune.study.plan import Arm, TaskRecord, reference_among
from infotune.study.runs import Baseline, Run
from infotune.study.suspects import SuspectLabels

_REFERENCE = "ce"


@dataclass(frozen=True)
class ObjectiveResult:
    study: Study
    arm: Arm
    result: Result

    @property
    def name(self) -> str:
        return self.arm.objective

    @property
    def trials(self) -> list[Run]:
        return self.study.runs_of(self.arm, "trial")

    @property
    def seeds(self) -> list[Run]:
        return [run for run in self.study.runs_of(self.arm, "seed") if run.status == "completed"]

    @property
    def exported(self) -> Run:
        return self.study.runs[f"{self.arm.key}/seed-{self.result.exported_seed}"]

    @property
    def tried_whole_grid(self) -> bool:
        return self.result.budget.trials / self.arm.searches == self.arm.points

    @cached_property
    def sample(self) -> Sample:
        study, record, test = self.study, self.study.plan.tasks[self.arm.task], self.result.test
        together = [[run] for run in self.seeds] if record.has_test else [self.seeds]
        stored = [stored_answers(study, seeds) for seeds in together]
        (rows, labels, _), folds = stored[0], [record.fold_of("seed", r.seed) for r in self.seeds]
        # A row that several seeds have left out still counts once.
        units = None if record.has_test else rows
        units = scored_in(study, self.arm.task, rows).groups if record.grouped else units
        return Sample(
            test.values,
            resampled_scores(record.target, labels, [each.scorable for *_, each in stored], units),
            self._search_term(),
            bool(self.arm.trials),
            record.target.lower_is_better,
            None if record.has_test else OutOfFold(record.folds, folds, test.mean),
        )

    def _search_term(self) -> Term | None:
        arm, search = self.arm, self.result.search
        if not arm.trials or arm.points == 1:
            return NO_LUCK
        if arm.searches > 1:  # the seeds' own variance holds it
            return NO_LUCK if seeds_ran_the_winners(self.study, arm) else None
        if search is None or len(search.finalists) < 2:
            return None
        same = self.tried_whole_grid or all(
            arm.searched(trial.settings) in arm.starts for trial in self.trials
        )
        return search_term(search.finalists, same, self.result.validation.std)


@dataclass
class ComparisonGroup:
    """The objectives that have a result on one task with one backbone. There may be none yet."""

    task: str
    model: str
    record: TaskRecord
    title: str
    against: str = _REFERENCE
    studies: list[Study] = field(default_factory=list)  # that have this task
    entries: list[ObjectiveResult] = field(default_factory=list)
    named: list[str] = field(default_factory=list)  # with or without a result
    baselines: dict[str, Baseline] = field(default_factory=dict)  # by name
    notes: list[str] = field(default_factory=list)

    @cached_property
    def shipped(self) -> Shipped | None:
        """The model to use, once there is one. Of several studies, the best on validation."""
        studies = dict.fromkeys(entry.study for entry in self.entries) or self.studies
        models = [Shipped(s, model) for s in studies if (model := s.model_to_use(self.task))]
        merit = self.record.target.merit
        return max(models, key=lambda each: merit(each.model.validation_score), default=None)

    @cached_property
    def suspects(self) -> SuspectLabels | None:
        return self.shipped.study.suspects(self.task) if self.shipped else None

    @property
    def study(self) -> Study:
        return self.entries[0].study if self.entries else self.studies[0]

    @property
    def metrics(self) -> Sequence[str]:
        return self.entries[0].result.metrics if self.entries else self.record.target.metrics

    def beats(self, score: float, other: float) -> bool:
        return self.record.target.merit(score) > self.record.target.merit(other)

    def signed(self, *differences: float) -> str:
        """Format a difference, or the ends of an interval, with the scores' own decimals."""
        scores = [entry.result.test.mean for entry in self.entries]
        digits = decimals_for([*scores, *(each.test_score for each in self.baselines.values())][0])
        return " to ".join(f"{each:+.{digits}f}" for each in differences)

    @property
    def reference(self) -> ObjectiveResult | None:
        """The objective that the others are compared with: `against`, or else the first named.

        If that one has no result, no other takes its place.
        """
        name = self.against if self.against in self.named else self.named[0]
        return next((entry for entry in self.entries if entry.name == name), None)


def comparison_groups(
    studies: Sequence[Study], against: str | None = None
) -> list[ComparisonGroup]:
    """Without `against`, the reference is the first study's own."""
    if against:
        against = reference_among(against, [a for s in studies for a in s.plan.reported_arms])
    against = against or studies[0].plan.against or _REFERENCE
    several = len({study.plan.model_fingerprint for study in studies}) > 1
    groups: dict[tuple[str, str], ComparisonGroup] = {}
    first_with: dict[str, Study] = {}
    names: dict[str, str] = {}  # one backbone may go by a Hub name and by a folder
    for study in studies:
        check_records(study)
        plan = study.plan
        if plan.model_fingerprint not in names:
            taken = plan.model in names.values()
            names[plan.model_fingerprint] = plan.model + taken * f"@{plan.model_fingerprint[:6]}"
        model = names[plan.model_fingerprint]
        for arm in plan.reported_arms:
            _check_same_task(arm.task, first_with.setdefault(arm.task, study), study)
            title = f"{arm.task} with {model}" if several else arm.task
            new = ComparisonGroup(arm.task, model, plan.tasks[arm.task], title, against)
            group = groups.setdefault((arm.task, model), new)
            for (task, name), baseline in study.baselines.items():
                if task == arm.task:
                    group.baselines.setdefault(name, baseline)
            group.studies += [study] * (study not in group.studies)
            group.named.append(arm.objective)
            if (result := result_of(study, arm)) is None:
                continue
            # By their order, since choosing by the score would choose by the test split.
            if earlier := [entry for entry in group.entries if entry.name == arm.objective]:
                group.notes.append(
                    f"{arm.objective} is taken from {earlier[0].study.path.name}, which was named "
                    f"first, and not from {study.path.name}."
                )
            else:
                group.entries.append(
                    ObjectiveResult(study, arm, result.model_copy(update={"model": model}))
                )
    return [group for group in groups.values() if group.entries or group.shipped]


def _check_same_task(task: str, first: Study, other: Study) -> None:
    ours, theirs = first.plan.tasks[task], other.plan.tasks[task]
    for what, differs in (
        ("rows", ours.fingerprint != theirs.fingerprint),
        ("metrics", set(ours.target.metrics) != set(theirs.target.metrics)),
    ):
        if differs:
            raise UsageError(
                f"{first.path} and {other.path} have different {what} for '{task}', so their "
                "scores cannot be compared. Report them one at a time."
            )
