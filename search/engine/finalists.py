"""Track which trials' weights are kept, and which finalists are still to be scored."""

from collections.abc import Callable, Collection

from infotune.study.folder import Study
from infotune.study.plan import Arm
from infotune.study.runs import Finalist, Run


class Finalists:
    """`drop_weights` is called for a trial whose saved weights will not be read again."""

    def __init__(self, study: Study, drop_weights: Callable[[Run], None]) -> None:
        self._study, self._drop_weights = study, drop_weights
        self._unscored = {arm.key: study.unscored_best_trials(arm) for arm in study.plan.arms}
        self._begun: set[str] = set()  # keys of trials

    def wants_weights(self, arm: Arm, trial: Run) -> bool:
        """Return whether a trial that has just ended is among the best so far."""
        if not arm.scored_finalists:
            return False
        before, self._unscored[arm.key] = (
            self._unscored[arm.key],
            self._study.unscored_best_trials(arm),
        )
        for displaced in before:
            self.saved(arm, displaced)
        return any(each is trial for each in self._unscored[arm.key])

    def saved(self, arm: Arm, trial: Run) -> None:
        """Drop a trial's weights if better trials have ended meanwhile."""
        if not any(each is trial for each in self._unscored[arm.key]):
            self._drop_weights(trial)

    def waiting(self, arm: Arm) -> list[Run]:
        unscored = self._unscored[arm.key] if arm.scored_finalists else []
        return [trial for trial in unscored if trial.key not in self._begun]

    def next(self, arm: Arm, still_saving: Collection[str]) -> Finalist | None:
        """Return a finalist to score. Call it only once the arm's search has ended."""
        for trial in self.waiting(arm):
            if trial.key not in still_saving:
                self._begun.add(trial.key)
                return Finalist.of(trial)
        return None

    def requeue(self, finalist: Finalist) -> None:
        self._begun.remove(finalist.trial_key)

    def record(self, finalist: Finalist) -> None:
        if finalist.status == "completed":
            self._study.save_finalist(finalist)
            self._drop_weights(self._study.runs[finalist.trial_key])
