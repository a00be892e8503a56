"""Keep the terminal free of the libraries' output, never silent, and harmless once it is gone."""

import errno
import io
import math
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

from infotune.messages import activity

_FIRST_SILENCE, _LONGEST_SILENCE = 0.8, 8  # seconds

_written_at: dict[tuple[int, int], float] = {}  # by file, since a descriptor may be redirected


def _file_of(descriptor: int) -> tuple[int, int]:
    found = os.fstat(descriptor)
    return found.st_dev, found.st_ino


class _ReaderMayLeave(io.FileIO):
    def write(self, content: Any) -> int:
        _written_at[_file_of(self.fileno())] = time.monotonic()
        try:
            return super().write(content)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            return len(content)


def lasting_stream(descriptor: int, encoding: str, owns: bool = False) -> TextIO:
    """Open a stream that drops its text once nobody reads it, as after `| head` or a hang-up."""
    raw = _ReaderMayLeave(descriptor, "w", closefd=owns)
    return io.TextIOWrapper(
        io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True
    )


@contextmanager
def never_silent() -> Iterator[None]:
    """Say what the command is doing, whenever nothing has reached standard error for a while."""
    began, ended = time.monotonic(), threading.Event()

    def watch(terminal: TextIO) -> None:
        file, wait = _file_of(terminal.fileno()), _FIRST_SILENCE
        while not ended.wait(wait):
            silence = time.monotonic() - _written_at.get(file, -math.inf)
            if silence >= _LONGEST_SILENCE:
                print(f"... {activity()} ({time.monotonic() - began:.0f} s in all)", file=terminal)
            wait = _LONGEST_SILENCE - silence if silence < _LONGEST_SILENCE else _LONGEST_SILENCE

    with lasting_stream(os.dup(2), sys.stderr.encoding, owns=True) as terminal:
        thread = threading.Thread(target=watch, args=[terminal], daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()


@contextmanager
def output_to(log_file: Path) -> Iterator[TextIO]:
    """Send all output to the file, that of C++ and child processes too. Yields the real stderr."""
    with ExitStack() as stack:
        terminal = stack.enter_context(lasting_stream(os.dup(2), sys.stderr.encoding, owns=True))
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
