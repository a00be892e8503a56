"""The time that a command may take. The planner, the dispatcher and the ETA all ask it."""

import hashlib
import math
import statistics
import time
from collections import deque
from dataclasses import dataclass, replace
from typing import Self

from infotune.clock import SYSTEM_CLOCK, Clock
from infotune.errors import UsageError
from infotune.request.values import seconds_in

_GRACE = 0.1  # of the limit, for work that cannot be cut short without a loss
_SAMPLES, _SECONDS_BETWEEN_SAMPLES = 3, 3


@dataclass(frozen=True)
class TimeBudget:
    limit: float  # seconds; infinite if there is none
    clock: Clock
    started: float

    @classmethod
    def of(cls, time_limit: str | None, clock: Clock = SYSTEM_CLOCK) -> Self:
        """Start counting now."""
        return cls(seconds_in(time_limit) if time_limit else math.inf, clock, clock.now())

    @property
    def is_limited(self) -> bool:
        return math.isfinite(self.limit)

    def limited_to(self, seconds: float) -> Self:
        return replace(self, limit=seconds)

    def without(self, seconds: float) -> Self:
        """Leave so many of the seconds that have passed uncounted."""
        return replace(self, started=self.started + seconds)

    def part(self, seconds: float) -> Self:
        """Start a budget of its own for one step of the command."""
        return replace(self, limit=seconds, started=self.clock.now())

    def spent(self) -> float:
        return self.clock.now() - self.started

    def left(self) -> float:
        return self.limit - self.spent()

    def is_spent(self) -> bool:
        return self.left() <= 0

    def left_with_grace(self) -> float:
        return max(0.0, self.left()) + _GRACE * self.limit

    def ends_by(self) -> float | None:
        """Give the limit as Unix time, for another process's ETA."""
        return time.time() + self.left() if self.is_limited else None

    def patience(self, least: float, most: float) -> float:
        """Say how long to wait for something that may have hung."""
        return min(most, max(least, min(_GRACE * self.limit, self.left() / 2)))

    def require(self, seconds: float) -> None:
        """Refuse the limit unless it leaves so many seconds, and name one that would."""
        if seconds > self.left():
            raise UsageError(
                f"the time limit of {as_time(self.limit)} is too short for any model. "
                f"Give --time-limit at least {self.enough_for(seconds)}."
            )

    def enough_for(self, seconds: float) -> str:
        """Give a limit that leaves so many seconds, even if the next start is a little slower."""
        return as_time((1 + _GRACE) * (self.spent() + seconds))


class Load:
    """How many times slower other programs make this process, by its share of a core of late."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._sampled = clock, clock.now()
        self._samples = deque((self._sample() for _ in range(_SAMPLES)), _SAMPLES)

    def __call__(self) -> float:
        if self._clock.now() >= self._sampled + _SECONDS_BETWEEN_SAMPLES:
            self._samples.append(self._sample())
            self._sampled = self._clock.now()
        # The study's own workers fill the cores once.
        return max(1.0, statistics.median(self._samples) - 1)

    def _sample(self) -> float:
        began, own = self._clock.now(), time.thread_time()
        hashlib.pbkdf2_hmac("sha256", b"", b"", 100_000)  # some work that needs no GIL
        return (self._clock.now() - began) / max(time.thread_time() - own, 1e-3)


def as_time(seconds: float) -> str:
    """Round up to a time as `--time-limit` takes it."""
    if seconds < 180:
        return f"{math.ceil(seconds)}s"
    return f"{math.ceil(seconds / 60)}m" if seconds < 36_000 else f"{math.ceil(seconds / 3600)}h"
