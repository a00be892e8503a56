"""Build a task's ensemble from the outputs that its seeds and its baselines have left."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from infotune.baselines.fitted import FROZEN, TFIDF
from infotune.config import Point, Settings
from infotune.data.dataset import SPLITS, Dataset
from infotune.models.description import Blend, Member, known_settings
from infotune.models.selection import HeldOut, Selection, Selector
from infotune.scoring.decision import STORED, DecisionRule
from infotune.scoring.metrics import outputs_for, overall
from infotune.search.plan.prepared import Prepared, View
from infotune.study.folder import Study
from infotune.study.model_to_use import Contribution, MemberWeight
from infotune.study.runs import Run, ranked_on_validation

_MORE_LAYERS = 1.25  # than the seeds read, from which `frozen` is slow
_MOST_TIME = 1.6  # for an objective's seeds to predict, as a multiple of one seed's
_SPARED = 0.75  # of the top layer's time, where only the first token's state is wanted


class Group(NamedTuple):
    """Members that enter together, with equal shares: an objective's seeds, or one baseline."""

    members: dict[str, Member]
    outputs: dict[str, NDArray]  # their mean, for validation and test
    is_slow: bool = False  # it would about double the time of a prediction


class Decided(NamedTuple):
    rule: DecisionRule
    test_outputs: NDArray  # with the rule
    validation_score: float
    test_score: float


def member_name(seed: Run) -> str:
    return f"{seed.objective}/{seed.name}"


def seed_groups(
    study: Study, prepared: Prepared, best: Run, networks: Mapping[str, Member]
) -> dict[str, Group]:
    """Group by objective the `networks` that can share a pass of the backbone with the `best`."""
    rows, groups = prepared.rows_for(best), dict[str, list[Run]]()
    for run in (study.runs[f"{best.task}/{name}"] for name in networks):
        if run is best or (rows[1] and prepared.rows_for(run) == rows):
            groups.setdefault(f"{run.objective} seeds", []).append(run)
    quick = {name: quick_enough(runs, prepared.backbone.depth) for name, runs in groups.items()}
    return {
        name: _group(study, best.task, {member: networks[member] for member in members})
        for name, members in quick.items()
    }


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
        name: _group(study, task, {name: member})._replace(is_slow=name in slow)
        for name, member in members.items()
        if study.outputs_file(f"{task}/{name}").exists()
    }


def reads_much_more(depth: int, settings: Point) -> bool:
    return depth > _MORE_LAYERS * known_settings(Settings, settings).kept_layers(depth)


def _group(study: Study, task: str, members: dict[str, Member]) -> Group:
    outputs = [study.outputs(f"{task}/{name}") for name in members]
    return Group(members, {s: np.mean([each[s] for each in outputs], axis=0) for s in SPLITS[1:]})


@dataclass(frozen=True)
class Ensembler:
    """Validation rows choose the weights, the rule and the calibration. Test rows only score."""

    dataset: Dataset
    settings: Point  # of the best network, which say which rule to fit
    groups: dict[str, Group]  # from that network's

    def selections(self) -> tuple[Selection, Selection]:
        """Choose the ensemble, and the one for ONNX, whose graph has tokens and no characters."""
        target, validation = self.dataset.target, self.dataset.splits["validation"]
        outputs = {name: group.outputs["validation"] for name, group in self.groups.items()}
        labels = outputs_for(validation.labels, target)
        train = outputs_for(self.dataset.splits["train"].labels, target)
        selector = Selector(HeldOut(target, outputs, labels, train, validation.groups))
        first, *others = outputs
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
        target, labels = self.dataset.target, {n: s.labels for n, s in self.dataset.splits.items()}
        outputs = {
            split: np.sum([c * self.groups[n].outputs[split] for n, c in coefficients.items()], 0)
            for split in SPLITS[1:]
        }
        held_out = (
            target,
            outputs_for(labels["train"], target),
            outputs["validation"],
            labels["validation"],
        )
        settings = known_settings(Settings, self.settings)
        rule = DecisionRule.fit(*held_out, settings.prior_correction, settings.tuned_threshold)
        rule = rule.calibrated(*held_out, self.dataset.splits["validation"].groups)
        scores = {split: rule.apply(each) for split, each in outputs.items()}
        validation, test = (overall(rule.measure(target, labels[s], scores[s])) for s in scores)
        return Decided(rule, scores["test"], validation, test)

    def blend(self, coefficients: Mapping[str, float], decided: Decided) -> Blend:
        return Blend(
            coefficients=self._by_member(coefficients),
            test_score=decided.test_score,
            **decided.rule.model_dump(include=STORED),
        )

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
