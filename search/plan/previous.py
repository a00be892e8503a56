"""Retraining: what a new study takes over from `--previous`, and that study's predictions."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from infotune.config import Point, Target
from infotune.data.builtin import catalog
from infotune.data.copies import text_keys
from infotune.data.custom.labels import label_key
from infotune.data.dataset import Dataset, Split
from infotune.data.stored import stored_dataset
from infotune.data.stored_predictions import stored_answers
from infotune.errors import UsageError
from infotune.messages import user_log
from infotune.predictor.choice import find_model
from infotune.predictor.evaluation import with_unknown_classes
from infotune.predictor.folder import read_description
from infotune.predictor.predictor import Predictor
from infotune.request.training import StudyRequest
from infotune.scoring.kinds import kind_of
from infotune.study.folder import Study
from infotune.study.plan import PreviousModel
from infotune.study.runs import best_on_validation

# These say what the rows mean. How a file is written may differ from week to week.
_COLUMNS = (
    "text",
    "text_pair",
    "markers",
    "label",
    "kind",
    "label_separator",
    "group",
    "context",
    "id",
    "time",
    "time_format",
)


class _Outputs(NamedTuple):
    rows: NDArray
    scores: NDArray  # that decide, or the predicted numbers
    logits: NDArray  # that rank the rows


class PreviousStudy:
    def __init__(self, folder: Path, trust_code: bool) -> None:
        self._study = study = Study.open(folder.expanduser())
        [self._task, *others] = study.plan.tasks
        if others or self._task in catalog():
            raise UsageError(
                f"--previous needs a study of one task of your own, and {folder} is none."
            )
        self._model = find_model(study.path, None, None)
        read_description(self._model).check_trusted(trust_code)
        self.rows = stored_dataset(study, self._task)

    def completed(self, request: StudyRequest) -> StudyRequest:
        """Fill in what the request leaves open: the columns, the metric and the backbone."""
        plan, asked = self._study.plan, self._study.manifest.asked
        if request.task[1:] or set(request.task) & {*catalog(), "all"}:
            raise UsageError("--previous goes with --data, or with one task file.")
        old = (plan.tasks[self._task].source or {}) | asked.given()
        if old.get("metric") and not request.positive:  # with the class that it was of
            old["metric"] = [*plan.tasks[self._task].target.metrics]
        names = ["metric", *_COLUMNS * (not request.task)]
        changes = {name: old[name] for name in names if old.get(name)} | {"preset": plan.preset}
        if (optimizer := plan.arms[0].values("optimizer")) == ["adamw"]:  # as its decays need
            request = request.changed(settings={"optimizer": optimizer} | request.settings)
        if not request.model:
            layers = {name: plan.arms[0].values(name) for name in ("layers", "trained_layers")}
            changes["model"] = [plan.model]
            request = request.changed(settings=layers | request.settings)
        return StudyRequest.checked(changes | request.given())

    def best_settings(self, model: str) -> dict[str, Point]:
        """Give the searched settings of each objective's best seed, if `model` is the same."""
        study = self._study
        runs = ((arm, best_on_validation(study.runs_of(arm, "seed"))) for arm in study.plan.arms)
        return {
            arm.objective: arm.searched(run.settings)
            for arm, run in runs
            if run and model == study.plan.model
        }

    def tested_on(self, dataset: Dataset) -> PreviousModel:
        """Predict the scored rows that the old model has not learnt, or has held out in a fold."""
        old, target, test = self.rows, dataset.target, dataset.scored
        columns = self._study.plan.tasks[self._task].columns
        inputs = [
            each.joining and each.joining.model_dump(exclude={"whole_numbers"})
            for each in (old, dataset)
        ]
        if (old.target.kind, inputs[0], len(columns)) != (
            target.kind,
            inputs[1],
            len(dataset.columns),
        ) or (target.kind == "regression" and len(old.target.names) != len(target.names)):
            raise UsageError("--previous has other inputs or another kind of label. Give the same.")
        splits = [old.pool, old.splits["test"], dataset.pool, test]
        keys = text_keys(splits, dataset.joining, target)
        before, now = keys[:2], keys[2:]
        if absent := len(set().union(*before).difference(*now)):
            user_log.warning(
                f"{absent:,} texts of the previous study are not in this one. To train on them, "
                "give both files, as in --data old.csv,new.csv."
            )
        used = {*before[0], *(now[0] if dataset.has_test else ())}
        parts = [self._predicted(test.where([key not in used for key in now[1]]))]
        if not (old.has_test or dataset.has_test):
            parts.append(self._out_of_fold(test, target))
        found = [part for part in parts if part]
        if sum(len(part.rows) for part in found) < 2:
            raise UsageError("the previous study has used every test row. Give other test rows.")
        rows, *both = map(np.concatenate, zip(*found, strict=True))
        given, gone = both[0], list[str]()
        if target.kind != "regression":
            places = {label_key(name): index for index, name in enumerate(old.target.names)}
            order = [places.pop(label_key(name), -1) for name in target.names]
            if target.kind == "classification":  # to predict a class that is gone is wrong
                gone, order = [*places], [*order, *places.values()]
            ordered = (with_unknown_classes(e, e.shape[1] + 1)[:, order] for e in both)
            given = 1 * kind_of(target).scorable(*ordered)
        name = self._study.path.name
        return PreviousModel(study=name, rows=rows.tolist(), given=given.tolist(), gone=gone)

    def _predicted(self, new: Split) -> _Outputs | None:
        if not new:
            return None
        model = Predictor(self._model, "cpu", trust_code=True)  # as was checked at the start
        scores, target = model.scores(new.texts, new.pairs).outputs, self.rows.target
        if target.kind == "regression":
            scores = kind_of(target).predictions(scores)
        return _Outputs(new.rows, scores, model.rule.calibrated_logits(scores))

    def _out_of_fold(self, scored: Split, target: Target) -> _Outputs | None:
        """Take the answers that the old study gave for these inputs, whatever their labels now."""
        study, old = self._study, self.rows
        rows, _, answers = stored_answers(study, [study.models_to_use()[self._task]])
        has_logs = kind_of(old.target).needs_probabilities
        known = {each: n for n, each in enumerate(old.pool.take(old.pool.places_of(rows)).inputs())}
        shared = scored.where([each in known for each in scored.inputs()])
        if not shared or kind_of(target).needs_probabilities > has_logs:
            return None
        places, count = [known[each] for each in shared.inputs()], len(old.target.names)
        scores = answers.predictions[places].astype(float)
        if target.kind == "classification":
            scores = 1.0 * (scores[:, None] == range(count))
        logits = answers.scorable[places, :count] if has_logs else scores
        return _Outputs(shared.rows, logits if target.kind == "multilabel" else scores, logits)
