"""A study folder as pandas tables."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from infotune.errors import UsageError, unknown
from infotune.reports.data.groups import comparison_groups
from infotune.reports.data.summary import summarise
from infotune.reports.formats.csv import COLUMNS, flat_rows
from infotune.study.folder import Study
from infotune.study.runs import Stage

if TYPE_CHECKING:
    import optuna

_RUN = ["task", "objective", "stage", "number"]


class StudyResults:
    """The study as it stood when it was loaded. `path` is its folder."""

    def __init__(self, path: Path) -> None:
        self._study = Study.open(path)
        self.path = self._study.path

    def __repr__(self) -> str:
        return f"<infotune study at {self.path}, {self._study.manifest.status}>"

    @cached_property
    def results(self) -> pd.DataFrame:
        """A row for each task and objective, and for each baseline, as in `report.csv`."""
        report = summarise([self._study], comparison_groups([self._study]))
        table = pd.DataFrame(flat_rows(report), columns=COLUMNS)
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
        """Read one seed's test predictions, as the columns `row`, `label` and `prediction`.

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
        return pd.DataFrame(
            self._study.prediction_columns(runs[key], *self._study.predictions(runs[key]))
        )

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
        arms = plan.arms if objective else plan.reported_arms
        for what, name in (("task", task), ("objective", objective)):
            known = dict.fromkeys(getattr(arm, what) for arm in arms)
            if name is None and len(known) > 1:
                raise UsageError(f"give {what}=, since the study has several: {', '.join(known)}.")
            if name is not None and name not in known:
                raise unknown(what, name, known, owner="this study")
            arms = [arm for arm in arms if name in (None, getattr(arm, what))]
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
