"""Export a task's models, and record which of them is the one to use."""

import statistics
from pathlib import Path
from typing import Any, NamedTuple

from safetensors.torch import load_file
from torch import Tensor

from infotune.config import Code, Point, Settings
from infotune.data.dataset import Split
from infotune.data.stored_predictions import save_answers, stored_answers
from infotune.errors import StudyFailedError
from infotune.models.description import Blend, Description, Member, known_settings
from infotune.models.members import ENCODER, NATIVE
from infotune.models.selection import Selection
from infotune.predictor.folder import write_model
from infotune.predictor.predictor import Predictor
from infotune.scoring.answers import Answers
from infotune.scoring.decision import STORED
from infotune.scoring.metrics import measure, overall
from infotune.search.driver.ensembling import (
    Decided,
    Ensembler,
    Group,
    baseline_groups,
    member_name,
    seed_groups,
)
from infotune.search.driver.familiarity import familiarity_of
from infotune.search.driver.first_use import explain_mistakes, row_seconds
from infotune.search.driver.out_of_fold import chosen_by_other_folds, corrected
from infotune.search.driver.suspects import record_suspects
from infotune.search.plan.prepared import Prepared
from infotune.study.damage import is_whole
from infotune.study.folder import Study
from infotune.study.model_to_use import ENSEMBLE, MemberWeight, ModelToUse
from infotune.study.runs import Run, best_on_validation
from infotune.trainables.layers import view_of, with_weights
from infotune.trainables.objectives.base import Objective
from infotune.trainables.objectives.custom import load_class
from infotune.trainables.objectives.heads import LinearHead
from infotune.trainables.training.checkpoint import under
from infotune.trainables.training.weights import rule_in

_LOCAL_BACKBONE = "a local encoder"  # in place of its path, which is no part of a model


class _Scored(NamedTuple):
    rows: Split
    answers: Answers
    score: float
    optimism: float = 0  # that has been taken off it


class Shipper:
    def __init__(
        self, study: Study, prepared: Prepared, task: str, is_provisional: bool = False
    ) -> None:
        self._study, self._prepared, self._task = study, prepared, task
        self._is_provisional = is_provisional
        self._backbone, self._dataset = prepared.backbones[task], prepared.datasets[task]
        self._arms = {arm.objective: arm for arm in study.plan.arms if arm.task == task}
        self._seeds = {
            objective: seeds
            for objective, arm in self._arms.items()
            if (seeds := [run for run in study.runs_of(arm, "seed") if run.status == "completed"])
        }
        # Each objective's best seed, from the objective with the best mean on validation.
        ranked = sorted(self._seeds, key=self._mean_merit, reverse=True)
        self._best = [*filter(None, (best_on_validation(self._seeds[name]) for name in ranked))]

    def ship(self) -> None:
        """The record is away while the files change, so that it never describes other ones."""
        study, task = self._study, self._task
        others = {name: each for name, each in study.models_to_use().items() if name != task}
        can_do_without = self._is_provisional and study.plan.ensemble
        if not (self._best or (can_do_without and self._baselines(self._first_settings()))):
            return
        study.update(models_to_use=others)
        for seed in self._best:
            self._export(seed)
        model = (study.plan.ensemble and self._ensemble()) or self._one_seed(self._best[0])
        has_suspects = record_suspects(study, self._prepared.all_rows[task])
        # The study has run any code of the user's already.
        predictor = Predictor(study.path / model.folder, "cpu", trust_code=True)
        seconds = row_seconds(predictor, self._dataset.splits["train"])
        explain_mistakes(study, model, predictor, self._dataset.scored, seconds)
        facts = {"row_seconds": seconds, "has_suspects": has_suspects}
        study.update(models_to_use=others | {task: model.model_copy(update=facts)})

    def _first_settings(self) -> Point:
        return next(iter(self._arms.values())).first_settings

    def _baselines(self, settings: Point) -> dict[str, Group]:
        return baseline_groups(self._study, self._prepared, self._task, settings)

    def _mean_merit(self, objective: str) -> float:
        mean = statistics.fmean(run.kept_epoch.score for run in self._seeds[objective])
        return self._dataset.target.merit(mean)

    def _export(self, seed: Run) -> None:
        weights, name = self._weights(seed), member_name(seed)
        familiarity, distance = familiarity_of(self._study, self._led_by(seed), [name])
        about = self._described(
            self._blend_of(seed),
            {name: self._member(seed)},
            familiarity=familiarity,
            head_code=self._head_code(seed),
            **seed.model_dump(include={"objective", "seed", "settings"}),
        )
        layers = known_settings(Settings, seed.settings).layers
        encoder = with_weights(self._backbone.model, layers, under(ENCODER, weights))
        self._write(about, encoder, _head_in(weights) | distance)

    def _led_by(self, seed: Run | None) -> list[Run]:
        return [seed, *self._seeds[seed.objective]] if seed else []

    def _one_seed(self, seed: Run) -> ModelToUse:
        """It has a copy of the answers, since an extended search may replace the seed before it."""
        if test := self._dataset.splits["test"]:
            scored = _Scored(test, stored_answers(self._study, [seed])[2], seed.test_score or 0)
        else:
            record = self._study.plan.tasks[self._task]
            scored = self._out_of_fold(chosen_by_other_folds(self._seeds, record))
        return self._record(
            scored,
            members=[MemberWeight(name=member_name(seed), weight=1)],
            validation_score=seed.kept_epoch.score,
            **seed.model_dump(include={"objective", "seed", "temperature"}),
        )

    def _out_of_fold(self, seeds: list[Run]) -> _Scored:
        rows, _, answers = stored_answers(self._study, seeds)
        held = self._dataset.held_out
        return self._scored(held.take(held.places_of(rows)), answers)

    def _scored(self, rows: Split, answers: Answers) -> _Scored:
        plain = overall(measure(self._dataset.target, rows.labels, answers.scorable))
        score = plain if self._dataset.has_test else corrected(plain, self._dataset, rows, answers)
        return _Scored(rows, answers, score, optimism=plain - score)

    def _ensemble(self) -> ModelToUse | None:
        """It runs no code, so a head of the user's own stays out. Returns None if that wins."""
        study, target, leader = self._study, self._dataset.target, next(iter(self._best), None)
        best = next((run for run in self._best if not self._head_code(run)), leader)
        settings = best.settings if best else self._first_settings()
        networks = {
            member_name(run): self._member(run)
            for objective in (each.objective for each in self._best)
            for run in self._seeds[objective]
            if not self._head_code(run) and (study.plan.keep == "all" or self._is_kept(run))
        }
        seeds = seed_groups(study, self._prepared, best, networks) if best else {}
        if not (candidates := seeds | self._baselines(settings)):
            return None
        ensembler = Ensembler.of(self._dataset, settings, candidates)

        def tested(chosen: Selection, for_onnx: bool) -> tuple[Decided, _Scored, Blend]:
            decided, has_test = ensembler.decided(chosen.coefficients), self._dataset.has_test
            answers = decided.answers if has_test else ensembler.cross_fitted(for_onnx)
            scored = self._scored(ensembler.scored, answers)
            return decided, scored, ensembler.blend(chosen.coefficients, decided.rule, scored.score)

        chosen, in_onnx = ensembler.selections()
        decided, scored, blend = tested(chosen, for_onnx=False)
        merit = target.merit(decided.validation_score)
        if leader and self._head_code(leader) and self._mean_merit(leader.objective) >= merit:
            return None
        for_exports = {} if in_onnx is chosen else {"onnx": tested(in_onnx, for_onnx=True)[2]}
        groups = [ensembler.groups[name] for name in chosen.weights | in_onnx.weights]
        members = {name: member for group in groups for name, member in group.members.items()}
        if best and seeds and any(member.kind != "tfidf" for member in members.values()):
            members[member_name(best)] = networks[member_name(best)]
            for_exports["transformers"] = self._blend_of(best)
        self._write_ensemble(blend, best, members, for_exports)
        return self._record(
            scored,
            objective=ENSEMBLE,
            seed=None,
            members=ensembler.member_weights(chosen.weights),
            contributions=ensembler.contributions(chosen.weights, chosen.coefficients),
            validation_score=decided.validation_score,
            temperature=decided.rule.temperature,
        )

    def _write_ensemble(
        self,
        blend: Blend,
        best: Run | None,
        members: dict[str, Member],
        for_exports: dict[str, Blend],
    ) -> None:
        """The backbone is saved once, untrained, and each member has only what it trained."""
        study, settings = self._study, best.settings if best else self._first_settings()
        familiarity, tensors = familiarity_of(study, self._led_by(best), blend.coefficients)
        layers = max(1, familiarity.layers if familiarity else 0)
        for name, member in members.items():
            members[name] = member.model_copy(update={"prefix": f"{name}/"})
            if member.kind == "network":
                weights = self._weights(study.runs[f"{self._task}/{name}"])
                own = _head_in(weights) | {
                    n: t for n, t in weights.items() if n.startswith(ENCODER)
                }
            else:
                own = _read(study.baseline_weights_file(self._task, name))
            tensors |= {f"{name}/{n}": tensor for n, tensor in own.items()}
            kept = known_settings(Settings, {"layers": member.settings.get("layers", 1)})
            layers = max(layers, kept.kept_layers(self._backbone.depth))
        facts = {
            "objective": ENSEMBLE,
            "seed": None,
            "settings": settings,
            "familiarity": familiarity,
        }
        about = self._described(blend, members, for_exports=for_exports, **facts)
        self._write(about, view_of(self._backbone.model, layers), tensors)

    def _write(self, about: Description, encoder: Any, tensors: dict[str, Tensor]) -> None:
        folder = self._study.model_folder(self._task, about.objective)
        write_model(folder, about, encoder, self._backbone.tokenizer, tensors)

    def _described(self, blend: Blend, members: dict[str, Member], **more: Any) -> Description:
        plan = self._study.plan
        inputs = {"target", "columns", "joining", "markers", "id_column", "label_columns"}
        return Description(
            backbone=_LOCAL_BACKBONE if Path(plan.model).is_absolute() else plan.model,
            revision=plan.model_revision,
            members=members,
            **plan.tasks[self._task].model_dump(include=inputs),
            task=self._task,
            **blend.model_dump(),
            **more,
        )

    def _record(self, scored: _Scored, **facts: Any) -> ModelToUse:
        """Save the answers of the model to use, and describe it."""
        model = ModelToUse(
            task=self._task,
            key=f"{self._task}/model-to-use",
            exported={run.objective: run.seed for run in self._best},
            is_provisional=self._is_provisional,
            test_score=scored.score,
            scored_rows=None if self._dataset.has_test else len(scored.rows),
            optimism=scored.optimism,
            calibration_error=None,
            **facts,
        )
        error = save_answers(self._study, model, scored.rows, scored.answers)
        return model.model_copy(update={"calibration_error": error})

    def _blend_of(self, seed: Run) -> Blend:
        """Its own fold has made it the best seed, so out of fold it gets the score of them all."""
        rule, score = rule_in(self._weights(seed)).model_dump(include=STORED), seed.test_score
        if not self._dataset.has_test:
            score = self._out_of_fold(self._seeds[seed.objective]).score
        return Blend(coefficients={member_name(seed): 1}, test_score=score, **rule)

    def _member(self, seed: Run) -> Member:
        head = "ce" if self._arms[seed.objective].code else seed.objective
        return Member(kind="network", settings=seed.settings, head=head)

    def _head_code(self, seed: Run) -> Code | None:
        """Return the user's code, unless its head is the one that a plain objective would make."""
        if (code := self._arms[seed.objective].code) is None:
            return None
        objective, target = load_class(code), self._dataset.target
        width = self._backbone.model.config.hidden_size
        own = objective(objective.settings_type.model_validate(seed.settings), width, target)
        usual: Any = Objective.make_head(own, width, len(target.names))
        return None if type(own.head) is LinearHead and own.head.relu == usual.relu else code

    def _is_kept(self, seed: Run) -> bool:
        return self._study.weights_file(seed).exists()

    def _weights(self, seed: Run) -> dict[str, Tensor]:
        return _read(self._study.weights_file(seed))


def _read(file: Path) -> dict[str, Tensor]:
    if not is_whole(file):
        raise StudyFailedError(f"{file} is missing or damaged")
    return load_file(file)


def _head_in(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Take a seed's head out of its file, under the names that a model's folder has for it."""
    return under("head.", weights) | {n: t for n, t in weights.items() if n.startswith(NATIVE)}
