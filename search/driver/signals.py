"""Stop a study cleanly on Ctrl-C, SIGTERM or SIGHUP, or when its time is up."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Self

from infotune.clock import Clock
from infotune.messages import user_log
from infotune.process_state import handlers_restored


class OutOfTimeError(Exception):
    """The time that is left is needed to ship the best model so far."""


class Interruption:
    """Delays a signal to stop until `check`, so that no record is left half-changed.

    A second signal interrupts at once.
    """

    def __init__(self) -> None:
        self.is_out_of_time: Callable[[], bool] = lambda: False
        self._asked = False
        self._give_up: float | None = None

    @contextmanager
    def listening(self) -> Iterator[Self]:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            numbers.append(signal.SIGHUP)
        with handlers_restored(*numbers):
            if threading.current_thread() is threading.main_thread():
                for number in numbers:
                    signal.signal(number, self._handle)
            yield self

    def check(self) -> None:
        if self._asked:
            raise KeyboardInterrupt
        if self.is_out_of_time():
            raise OutOfTimeError

    def check_once_saved(self, pause_all: Callable[[], float], clock: Clock) -> None:
        """As `check`, but first give the runs the seconds to save that `pause_all` returns."""
        if not self._asked:
            self.check()
            return
        if (seconds := pause_all()) and self._give_up is None:
            self._give_up = clock.now() + seconds
            user_log.info("stopping once the runs have saved their checkpoints, or on Ctrl-C.")
        if not seconds or clock.now() > (self._give_up or 0):
            raise KeyboardInterrupt

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._asked and number != signal.SIGHUP:  # a terminal and its shell each send one
            raise KeyboardInterrupt
        self._asked = True
