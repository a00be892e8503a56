"""The driver's process-wide state during a study: its signals and its output streams."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, Self, TextIO

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interruption:
    """Holds Ctrl-C and SIGTERM back until `check`, so that no record is left half-changed.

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
        """Take the signals; again after `ray.init`, which installs a handler of its own."""
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                self._earlier.setdefault(number, signal.signal(number, self._handle))

    def check(self) -> None:
        if self._asked:
            raise KeyboardInterrupt

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.check()
        self._asked = True


@contextmanager
def noise_to(log_file: Path) -> Iterator[TextIO]:
    """Send all output to the file, that of C++ and child processes too. Yields the real stderr."""
    with ExitStack() as stack:
        terminal = stack.enter_context(
            os.fdopen(os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors="replace")
        )
        log = stack.enter_context(log_file.open("ab", buffering=0))
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            stack.callback(_flush_to_log, stream)
            os.dup2(log.fileno(), descriptor)
        yield terminal


def _flush_to_log(stream: TextIO) -> None:
    try:
        stream.flush()
    except OSError:  # the disk is full, and what waits is noise that must not reach the terminal
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
            stream.flush()
