"""Stop a study cleanly on Ctrl-C or SIGTERM."""

import signal
import threading
from types import FrameType
from typing import Any, Self

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interruption:
    """Delays Ctrl-C and SIGTERM until `check`, so that no record is left half-changed.

    A second signal interrupts at once.
    """

    def __init__(self) -> None:
        self._asked = False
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

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.check()
        self._asked = True
