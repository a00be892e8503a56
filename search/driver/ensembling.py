"""Build a task's ensemble from the outputs that its seeds and its baselines have left."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from infotune.baselines.fitted import FROZEN, TFIDF
from infotune.config import Point, Settings
from infotune.data.dataset import Dataset, Split
from infotune.models.description import Blend, Member, known_settings
from infotune.models.selection import HeldOut, Selection, Selector
from infotune.scoring.answers import Answers, cross_fitted
from infotune.scoring.decision import STORED, DecisionRule
from infotune.scoring.metrics import measure, outputs_for, overall
from infotune.search.plan.prepared import Prepared, View, decider_for
from infotune.study.folder import Study
from infotune.study.model_to_use import Contribution, MemberWeight
from infotune.study.runs import Run, ranked_on_validation

_MORE_LAYERS = 1.25  # than the seeds read, from which `frozen` is slow
_MOST_TIME = 1.6  # for an objective's seeds to predict, as a multiple of one seed's
_SPARED = 0.75  # of the top layer's time, where only the first token's state is wanted


class Group(NamedTuple):
    """Members that enter together, with equal shares: an objective's seeds, or one baseline."""

    members: dict[str, Member]
    # Their mean, for validation and test. Under folds, the first is out of fold, or else NaN.
    outputs: dict[str, NDArray]
    is_slow: bool = False  # it would about double the time of a prediction

    @property
    def is_seeds(self) -> bool:
        return any(member.kind == "network" for member in self.members.values())

    @property
    def has_rows(self) -> NDArray:
        return np.asarray(~np.isnan(self.outputs["validation"][:, 0]))


class Decided(NamedTuple):
    rule: DecisionRule
    answers: Answers  # for the scored rows
    validation_score: float
    test_score: float


def member_name(seed: Run) -> str:
    return f"{seed.objective}/{seed.name}"


def seed_groups(
    study: Study, prepared: Prepared, best: Run, networks: Mapping[str, Member]
) -> dict[str, Group]:
    """Group by objective the `networks` that can share a pass of the backbone with the `best`."""
    rows, groups = prepared.rows_for(best), dict[str, list[Run]]()
    dataset = prepared.datasets[best.task]
    for run in (study.runs[f"{best.task}/{name}"] for name in networks):
        if run is best or ((rows[1] or dataset.folds > 1) and prepared.rows_for(run) == rows):
            groups.setdefault(f"{run.objective} seeds", []).append(run)
    found = {}
    for name, runs in groups.items():
        # Under folds, each has learnt rows that the others have not, and holds out its own.
        used = quick_enough(runs, prepared.backbone.depth)
        used = [*map(member_name, runs)] if dataset.folds > 1 else used
        found[name] = _group(study, dataset, {member: networks[member] for member in used})
    return found


def quick_enough(seeds: list[Run], depth: int) -> list[str]:
    """Name the best seeds on validation that together predict in not much more time than one."""
    settings = known_settings(Settings, seeds[0].settings)
    frozen = settings.frozen_layers(depth)
    own = settings.kept_layers(depth) - frozen - _SPARED * (settings.pooling == "first")
    best = ranked_on_validation(seeds)[: int((_MOST_TIME * (frozen + own) - frozen) / own)]
    return [member_name(run) for run in seeds if run in best]


def baseline_groups(
    study: Study, prepared: Prepared, task: str, settings: Point
) -> dict[str, Group]:
    """`settings` are those of the best network."""
    members = {name: Member(kind="tfidf", settings={"units": u}) for u, name in TFIDF.items()}
    if prepared.longest_view(task) == View.of(task, settings):  # which it reads
        members[FROZEN] = Member(kind="frozen", settings={"layers": prepared.backbone.depth})
    slow = {FROZEN} if reads_much_more(prepared.backbone.depth, settings) else set()
    return {
        name: _group(study, prepared.datasets[task], {name: member})._replace(is_slow=name in slow)
        for name, member in members.items()
        if study.outputs_file(f"{task}/{name}").exists()
    }


def reads_much_more(depth: int, settings: Point) -> bool:
    return depth > _MORE_LAYERS * known_settings(Settings, settings).kept_layers(depth)


def _group(study: Study, dataset: Dataset, members: dict[str, Member]) -> Group:
    stored = [study.outputs(f"{dataset.name}/{name}") for name in members]
    test = np.mean([each["test"] for each in stored], axis=0)
    return Group(members, {"validation": held_out_outputs(dataset.held_out, stored), "test": test})


def held_out_outputs(held: Split, stored: Sequence[Mapping[str, NDArray]]) -> NDArray:
    """Give each row the mean of the members that have held it out, or NaN if none has."""
    total = np.zeros((len(held), stored[0]["validation"].shape[1]), np.float32)
    counts = np.zeros((len(held), 1), np.float32)
    for each in stored:
        _, ours, theirs = np.intersect1d(
            held.rows, each.get("rows", held.rows), return_indices=True
        )
        total[ours] += each["validation"][theirs]
        counts[ours] += 1
    return total / np.where(counts, counts, np.float32("nan"))


@dataclass(frozen=True)
class Ensembler:
    """The `held` rows choose the weights, the rule and the calibration. Test rows only score."""

    dataset: Dataset
    settings: Point  # of the best network, which say which rule to fit
    groups: dict[str, Group]  # from that network's
    held: Split

    @classmethod
    def of(cls, dataset: Dataset, settings: Point, groups: dict[str, Group]) -> "Ensembler":
        """A time limit may leave folds out. Only the objectives with the most of them compete."""
        most = max(each.has_rows.sum() * each.is_seeds for each in groups.values())
        groups = {n: g for n, g in groups.items() if not g.is_seeds or g.has_rows.sum() == most}
        while not (shared := np.all([each.has_rows for each in groups.values()], axis=0)).any():
            groups.popitem()  # whose seeds have failed on other folds
        return cls(dataset, settings, groups, dataset.held_out).on(np.flatnonzero(shared))

    @property
    def scored(self) -> Split:
        return self.dataset.splits["test"] or self.held

    def on(self, places: NDArray) -> "Ensembler":
        """Let only these of the held-out rows choose."""
        groups = {
            name: g._replace(outputs=g.outputs | {"validation": g.outputs["validation"][places]})
            for name, g in self.groups.items()
        }
        return replace(self, groups=groups, held=self.held.take(places))

    def selections(self) -> tuple[Selection, Selection]:
        """Choose the ensemble, and the one for ONNX, whose graph has tokens and no characters.

        So TF-IDF on characters enters only if it clearly beats the best ensemble without it.
        """
        target, held = self.dataset.target, self.held
        outputs = {name: group.outputs["validation"] for name, group in self.groups.items()}
        labels, train = (outputs_for(e.labels, target) for e in (held, self.dataset.trained_on))
        selector = Selector(HeldOut(target, outputs, labels, train, held.groups))
        first = next(iter(outputs))
        if self.dataset.folds > 1:  # so that `cross_fitted` makes this choice anew too
            seeds = (name for name, group in self.groups.items() if group.is_seeds)
            first = min(seeds, key=lambda name: selector.fit(name).losses.mean(), default=first)
        others = [name for name in outputs if name != first]
        # A slow member is tried only where the others do not clearly beat it.
        quick = selector.select(first, [name for name in others if not self.groups[name].is_slow])
        others = [
            name
            for name in others
            if not self.groups[name].is_slow
            or not selector.is_clearly_better(quick, selector.select(name, []))
        ]
        in_onnx = selector.select(first, [name for name in others if name != TFIDF["characters"]])
        of_all = selector.select(first, others)
        is_worth_it = TFIDF["characters"] in of_all.weights and selector.is_clearly_better(
            of_all, in_onnx
        )
        return of_all if is_worth_it else in_onnx, in_onnx

    def decided(self, coefficients: Mapping[str, float]) -> Decided:
        """Join the groups, and fit the decision rule and the calibration to their sum."""
        target, decider = self.dataset.target, decider_for(self.dataset, self.settings)
        outputs = self._sum(coefficients, "validation")
        rule = decider.rule(outputs, self.held.labels, self.held.groups)
        if self.dataset.has_test:
            answers = Answers.of(target, rule, self._sum(coefficients, "test"))
        else:
            answers = decider.out_of_fold(outputs, self.held.labels, self.held.groups)
        validation = overall(rule.measure(target, self.held.labels, rule.apply(outputs)))
        test = overall(measure(target, self.scored.labels, answers.scorable))
        return Decided(rule, answers, validation, test)

    def cross_fitted(self, for_onnx: bool) -> Answers:
        """Answer each held-out row by the members, the weights and the rule that others choose."""
        decider = decider_for(self.dataset, self.settings)

        def answer(choosing: NDArray, own: NDArray) -> Answers:
            coefficients = self.on(choosing).selections()[for_onnx].coefficients
            outputs = self._sum(coefficients, "validation")
            rule = decider.rule(outputs[choosing], self.held.labels[choosing])
            return Answers.of(self.dataset.target, rule, outputs[own])

        return cross_fitted(len(self.held), self.held.groups, answer)

    def _sum(self, coefficients: Mapping[str, float], split: str) -> NDArray:
        terms = [each * self.groups[name].outputs[split] for name, each in coefficients.items()]
        return np.asarray(np.sum(terms, axis=0))

    def blend(self, coefficients: Mapping[str, float], rule: DecisionRule, score: float) -> Blend:
        stored = rule.model_dump(include=STORED)
        return Blend(coefficients=self._by_member(coefficients), test_score=score, **stored)

    def member_weights(self, weights: Mapping[str, float]) -> list[MemberWeight]:
        return [MemberWeight(name=n, weight=each) for n, each in self._by_member(weights).items()]

    def contributions(
        self, weights: Mapping[str, float], coefficients: Mapping[str, float]
    ) -> list[Contribution]:
        """Score each group by itself, and the ensemble as its groups join it one by one."""

        def scaled_up(names: list[str]) -> dict[str, float]:
            share = sum(weights[name] for name in names) / sum(weights.values())
            return {name: coefficients[name] / share for name in names}

        found, joined = [], []
        for name in dict.fromkeys([*weights, *self.groups]):
            alone, together = (
                self.decided(scaled_up([name]) if name in weights else {name: 1}),
                None,
            )
            if name in weights:
                joined.append(name)
                together = self.decided(scaled_up(joined)).test_score
            found.append(
                Contribution(
                    name=name,
                    weight=weights.get(name, 0),
                    validation_score=alone.validation_score,
                    test_score=alone.test_score,
                    joined_score=together,
                )
            )
        return found

    def _by_member(self, by_group: Mapping[str, float]) -> dict[str, float]:
        return {
            member: value / len(self.groups[name].members)
            for name, value in by_group.items()
            for member in self.groups[name].members
        }
