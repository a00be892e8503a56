"""One search as an Optuna study, for Optuna's plots and importances."""

from collections.abc import Sequence

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from infotune.config import Range, Value
from infotune.study.plan import Arm
from infotune.study.runs import Run, best_on_validation

_STATES = {
    "completed": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def optuna_study(arm: Arm, trials: Sequence[Run], lower_is_better: bool) -> optuna.Study:
    study = optuna.create_study(
        study_name=arm.key, direction="minimize" if lower_is_better else "maximize"
    )
    distributions = {name: _distribution(values) for name, values in arm.grid.items()}
    winner = best_on_validation(trials)
    for trial in trials:
        # A trial that was stopped early can win here, but Optuna would pass it over.
        state = TrialState.COMPLETE if trial is winner else _STATES.get(trial.status)
        study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.RUNNING if state is None else state,
                value=trial.validation_score if trial.ended else None,
                params=arm.searched(trial.settings),
                distributions=distributions,
                intermediate_values={epoch.number: epoch.score for epoch in trial.epochs},
                user_attrs={"trial": trial.number, "status": trial.status},
            )
        )
    return study


def _distribution(values: list[Value] | Range) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(values)
    if values.whole:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)
