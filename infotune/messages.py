"""Notes and warnings for the user. Any module logs them, and the running command shows them."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import SupportsInt

# INFO is a note. Tracebacks go to each module's own logger, and so to the study's log.
user_log = logging.getLogger("infotune.messages")
user_log.setLevel(logging.INFO)

_activity = "loading PyTorch, Ray and MLflow"


def counted(count: SupportsInt, one: str, several: str = "") -> str:
    """Write "1 row" or "1,200 rows". Give `several` where an s does not make the plural."""
    return f"{int(count):,} {one if count == 1 else several or one + 's'}"


def as_line(record: logging.LogRecord) -> str:
    return f"{'note' if record.levelno < logging.WARNING else 'warning'}: {record.getMessage()}"


class _Handler(logging.Handler):
    def __init__(self, receive: Callable[[logging.LogRecord], object]) -> None:
        super().__init__()
        self._receive = receive

    def emit(self, record: logging.LogRecord) -> None:
        self._receive(record)


@contextmanager
def messages_to(receive: Callable[[logging.LogRecord], object]) -> Iterator[None]:
    """Send the messages to `receive` alone, until the block ends."""
    before = user_log.handlers, user_log.propagate
    user_log.handlers, user_log.propagate = [_Handler(receive)], False
    try:
        yield
    finally:
        user_log.handlers, user_log.propagate = before


@contextmanager
def messages_on_stderr() -> Iterator[None]:
    with messages_to(lambda record: print(as_line(record), file=sys.stderr, flush=True)):
        yield


@contextmanager
def collected_messages() -> Iterator[list[logging.LogRecord]]:
    """Hold the messages back in a list, for the caller to show later or not at all."""
    records: list[logging.LogRecord] = []
    with messages_to(records.append):
        yield records


@contextmanager
def recorded_messages() -> Iterator[list[str]]:
    """Show the messages as usual, and list their texts too."""
    texts: list[str] = []

    def record(message: logging.LogRecord) -> bool:
        texts.append(message.getMessage())
        return True

    user_log.addFilter(record)
    try:
        yield texts
    finally:
        user_log.removeFilter(record)


def now_doing(activity: str) -> None:
    """Name the step that the terminal mentions if it would otherwise be silent for long."""
    global _activity
    _activity = activity


def activity() -> str:
    return _activity
