"""Stop a study cleanly on Ctrl-C or SIGTERM."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

from infotune.clock import Clock
from infotune.messages import user_log

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interruption:
    """Delays Ctrl-C and SIGTERM until `check`, so that no record is left half-changed.

    A second signal interrupts at once.
    """

    def __init__(self) -> None:
        self._asked = False
        self._give_up: float | None = None
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self.listen()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    def listen(self) -> None:
        """Install the handlers. Call it again after `ray.init`, which installs its own."""
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                self._earlier.setdefault(number, signal.signal(number, self._handle))

    def check(self) -> None:
        if self._asked:
            raise KeyboardInterrupt

    def check_once_saved(self, pause_all: Callable[[], float], clock: Clock) -> None:
        """As `check`, but first give the runs the seconds to save that `pause_all` returns."""
        if not self._asked:
            return
        if (seconds := pause_all()) and self._give_up is None:
            self._give_up = clock.now() + seconds
            user_log.info("stopping once the runs have saved their checkpoints, or on Ctrl-C.")
        if not seconds or clock.now() > (self._give_up or 0):
            raise KeyboardInterrupt

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.check()
        self._asked = True
