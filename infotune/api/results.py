"""A study folder as pandas tables."""

import json
import os
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from infotune.data.stored import scored_in, stored_dataset
from infotune.data.stored_predictions import prediction_columns, stored_predictions
from infotune.errors import UsageError, unknown
from infotune.reports.content.answers import headline
from infotune.reports.content.averages import over_tasks
from infotune.reports.data.groups import ComparisonGroup, comparison_groups
from infotune.reports.data.mistakes import TestedRows
from infotune.reports.data.summary import Report, summarise
from infotune.reports.data.suspects import suspects_table
from infotune.reports.formats.csv import COLUMNS, flat_rows
from infotune.reports.formats.html import render_summary
from infotune.study.folder import Study, Tested
from infotune.study.runs import Stage

if TYPE_CHECKING:
    import optuna

    from infotune.api.model import Model

_RUN = ["task", "objective", "stage", "number"]


class StudyResults:
    """The study as it stood when it was loaded. `path` is its folder."""

    def __init__(self, path: Path) -> None:
        self._study = Study.open(path)
        self.path = self._study.path

    def __repr__(self) -> str:
        return f"<infotune study at {self.path}, {self._study.manifest.status}>"

    def _repr_html_(self) -> str:
        return render_summary(self._report, self._groups, repr(self).strip("<>"))

    @cached_property
    def _groups(self) -> list[ComparisonGroup]:
        return comparison_groups([self._study])

    @cached_property
    def _report(self) -> Report:
        return summarise([self._study], self._groups)

    @property
    def verdict(self) -> str:
        """The report's headline, a line for each task, and then any for their average."""
        lines = [headline(self._report, group) for group in self._groups]
        return "\n".join([*lines, *over_tasks(self._report, self._groups)])

    @cached_property
    def results(self) -> pd.DataFrame:
        """A row for each task and objective, and for each baseline, as in `report.csv`."""
        table = pd.DataFrame(flat_rows(self._report), columns=COLUMNS)
        for name in ("settings", "test_values"):
            table[name] = table[name].map(json.loads, na_action="ignore")
        return table

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each searched point, with a column for each setting."""
        return self._runs("trial", []).rename(columns={"number": "trial"})

    @cached_property
    def seeds(self) -> pd.DataFrame:
        """A row for each seed of the chosen settings, with its test score."""
        return self._runs("seed", ["test_score"]).rename(columns={"number": "seed"})

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each epoch of each trial and seed, with a `loss:NAME` for each term."""
        columns = [*_RUN, "epoch", "validation_score", "validation_loss", "seconds"]
        rows = [
            {name: getattr(run, name) for name in _RUN}
            | {"epoch": epoch.number, "validation_score": epoch.score}
            | {"validation_loss": epoch.validation_loss, "seconds": epoch.seconds}
            | {f"loss:{name}": value for name, value in epoch.losses.items()}
            for arm in self._study.plan.arms
            for run in self._study.runs_of(arm, "trial") + self._study.runs_of(arm, "seed")
            for epoch in run.epochs
        ]
        return pd.DataFrame(rows) if rows else pd.DataFrame(columns=columns)

    def predictions(self, task: str, objective: str, seed: int) -> pd.DataFrame:
        """Read one seed's test predictions: the columns `row`, any `id`, `label` and `prediction`.

        Without a test split, they are those of the fold that it left out.

        Args:
            task: The task's name, as in `results`.
            objective: The objective's name.
            seed: The seed's number, from 0.

        Example:
            >>> study.predictions("meld", "cifm", 0).query("label != prediction")
        """
        runs = {k: r for k, r in self._study.runs.items() if r.test_score is not None}
        if (key := f"{task}/{objective}/seed-{seed}") not in runs:
            raise unknown("run", key, runs)
        record, stored = self._study.plan.tasks[task], stored_predictions(self._study, runs[key])
        ids = scored_in(self._study, task, stored[0]).ids if record.id_column else None
        return pd.DataFrame(prediction_columns(record.target, *stored, ids))

    def errors(
        self, task: str | None = None, objective: str | None = None, seed: int | None = None
    ) -> pd.DataFrame:
        """List one model's wrong test rows, from the most confident mistake.

        The columns are `row`, any `id`, `label`, `prediction`, `confidence`, `text` and any
        `text_pair`. For numeric targets, every row is listed, from the largest `error`.

        Args:
            task: Which task, if the study has several.
            objective: The default is the model to use.
            seed: The default is the objective's exported seed.

        Example:
            >>> study.errors().head(20)
        """
        groups = {group.task: group for group in self._groups}
        if not groups:
            raise UsageError(f"{self.path} has no result yet. It is {self._study.manifest.status}.")
        group = groups[_one_of("task", task, groups)]
        rows = TestedRows.of(self._study, _tested(group, objective, seed))
        if rows.split is None:
            rows = replace(rows, split=stored_dataset(self._study, group.task).splits["test"])
        return pd.DataFrame(rows.mistakes())

    def suspect_labels(self, task: str | None = None) -> pd.DataFrame:
        """List the rows whose label is probably wrong, the likeliest first.

        The columns are any `id`, `text`, any `text_pair`, `label`, `suggested` and `confidence`,
        which is the probability that the row has another class than its label.

        Args:
            task: Which task, if the study has several.

        Example:
            >>> study.suspect_labels().head(20)
        """
        task = _one_of("task", task, self._study.plan.tasks)
        if not (table := suspects_table([each for each in self._groups if each.task == task])):
            raise UsageError(
                f"{self.path} has no list of suspect labels for {task}. A study of classes makes "
                "one together with its model."
            )
        return pd.DataFrame(table)

    def best_model(
        self, task: str | None = None, *, device: str | None = None, trust_code: bool = False
    ) -> "Model":
        """Load the model to use, which is an ensemble under the default preset.

        Args:
            task: Which task, if the study has several.
            device: As for `load_model`, and so is `trust_code`.

        Example:
            >>> study.best_model().predict(["Where is my parcel?"])
        """
        from infotune.api.model import load_model

        return load_model(self.path, task=task, device=device, trust_code=trust_code)

    def to_optuna(self, task: str | None = None, objective: str | None = None) -> "optuna.Study":
        """Copy one search into an in-memory Optuna study, for Optuna's plots.

        A trial's value is its best validation score, and its intermediate values are its scores
        by epoch. Optuna counts trials from 0; `user_attrs["trial"]` has this study's number.

        Args:
            task: Which task, if the study has several.
            objective: Which objective, if the study has several.

        Example:
            >>> from optuna.visualization.matplotlib import plot_slice
            >>> plot_slice(study.to_optuna(objective="cifm"))
        """
        from infotune.api.optuna_export import optuna_study

        plan = self._study.plan
        arms = plan.arms if objective else plan.asked_arms
        for what, name in (("task", task), ("objective", objective)):
            chosen = _one_of(what, name, dict.fromkeys(getattr(arm, what) for arm in arms))
            arms = [arm for arm in arms if getattr(arm, what) == chosen]
        if not arms[0].trials:
            raise UsageError("this study trained given settings, so it has no search to convert.")
        lower = plan.tasks[arms[0].task].target.lower_is_better
        return optuna_study(arms[0], self._study.runs_of(arms[0], "trial"), lower)

    def _runs(self, stage: Stage, more: list[str]) -> pd.DataFrame:
        facts = ["task", "objective", "number", "status", "best_epoch", "validation_score", *more]
        facts += ["seconds", "reason"]
        if stage == "trial" and self._study.plan.arms[0].searches > 1:
            facts.append("search")
        runs = [run for arm in self._study.plan.arms for run in self._study.runs_of(arm, stage)]
        # The setting `epochs` is the most that a run may take.
        rows = [
            {name: getattr(run, name) for name in facts}
            | {"epochs_run": len(run.epochs)}
            | {name: value for name, value in run.settings.items() if name not in facts}
            for run in runs
        ]
        return pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*facts, "epochs_run"])


def _tested(group: ComparisonGroup, objective: str | None, seed: int | None) -> Tested:
    if group.shipped and seed is None and objective in (None, group.shipped.model.objective):
        return group.shipped.model
    entries, merit = {entry.name: entry for entry in group.entries}, group.record.target.merit
    best = max(entries, key=lambda name: merit(entries[name].result.validation.mean), default=None)
    entry = entries[_one_of("objective", objective or best, entries)]
    runs = {str(run.seed): run for run in entry.seeds}
    return entry.exported if seed is None else runs[_one_of("seed", str(seed), runs)]


def _one_of(what: str, name: str | None, known: Collection[str]) -> str:
    """Check a name, which may be left out where there is only one."""
    if name is None and len(known) > 1:
        raise UsageError(f"give {what}=, since the study has several: {', '.join(known)}.")
    if name is not None and name not in known:
        raise unknown(what, name, known, owner="this study")
    return name or next(iter(known))


def load_study(path: str | os.PathLike[str]) -> StudyResults:
    """Read a study's folder, finished or not. It starts neither Ray nor MLflow.

    Args:
        path: The folder, which holds `study.json`.

    Returns:
        The study as it stands now, with the tables `results`, `trials`, `seeds` and `curves`.

    Example:
        >>> study = infotune.load_study("runs/STUDY")
        >>> study.trials.sort_values("validation_score").tail()
    """
    return StudyResults(Path(path).expanduser())
