"""Keep a running study within its time. It gives up trials, then the length of runs, then seeds."""

import math

from infotune.search.budget import TimeBudget
from infotune.search.forecast import FEWEST_SEEDS, Forecast
from infotune.study.folder import Study
from infotune.study.plan import Arm
from infotune.study.runs import Run

_MARGIN = 1.15  # for runs that are slower than those before them
_LEAST_SHARE_FOR_TRIALS = 0.2  # of the time that is left, since each search needs one


class Timekeeper:
    """Answers the dispatcher from the budget and a new forecast. It changes nothing itself."""

    def __init__(self, study: Study, budget: TimeBudget) -> None:
        self._study, self._budget = study, budget

    def allows_trials(self, count: int, slots: int) -> bool:
        """Return whether each search can have `count` trials, and all seeds their full length."""
        if not self._budget.is_limited:
            return True
        return self._forecast(slots).total(count, margin=_MARGIN) <= self._budget.left()

    def seeds_that_fit(self, slots: int) -> int:
        """Count the seeds that can have an epoch each. Those that have begun stay."""
        count = len(self._study.plan.seeds)
        if self._budget.is_limited:
            begun = (run.seed + 1 for run in self._study.runs.values() if run.stage == "seed")
            fewest, forecast = max([FEWEST_SEEDS, *begun]), self._forecast(slots)
            while count > fewest and forecast.least(count) > self._budget.left():
                count -= 1
        return count

    def seconds_for(self, arm: Arm, run: Run, trials: int, slots: int) -> float:
        """Give a run its share of the time, if each search has so many `trials`."""
        if not self._budget.is_limited:
            return math.inf
        forecast = self._forecast(slots)
        room, own = self._budget.left() - forecast.ending(), forecast.training(arm, run)
        if run.stage == "trial":
            room = max(room - forecast.seeds(), _LEAST_SHARE_FOR_TRIALS * room)
            needed = forecast.search(trials)
        else:
            needed = forecast.search(trials) + forecast.seeds()
        # Any run may use what is spare. If time is short, all give up the same share.
        return own + room - needed if needed <= room or not needed else own * room / needed

    def _forecast(self, slots: int) -> Forecast:
        return Forecast(self._study.plan, self._study.runs.values(), slots)
