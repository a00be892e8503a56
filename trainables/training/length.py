"""How many steps a run takes: all that were planned, or as many as its time allows."""

import math

from infotune.clock import Clock

# Before this share of its time has passed, a run's pace says too little.
_SHARE_BEFORE_JUDGING = 0.1


class RunLength:
    """The learning rate's schedule follows `steps`, so a shortened run still ends at a low rate."""

    def __init__(self, planned: int, clock: Clock) -> None:
        self.planned = self.steps = planned
        self._clock = clock
        self._seconds, self._since, self._done_before = math.inf, 0.0, 0

    def allow(self, seconds: float, done: int) -> None:
        """Give the steps that follow the first `done` so many seconds, from now."""
        self._seconds, self._since, self._done_before = max(0, seconds), self._clock.now(), done

    def update(self, done: int) -> None:
        spent = self._clock.now() - self._since
        if spent > _SHARE_BEFORE_JUDGING * self._seconds:
            fitting = (done - self._done_before) * max(0, self._seconds - spent) / spent
            self.steps = min(self.planned, done + int(fitting))
