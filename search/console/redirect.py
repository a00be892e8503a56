"""Keep the libraries' output off the terminal, and outlive a terminal that is gone."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO


class _ReaderMayLeave(io.FileIO):
    def write(self, content: Any) -> int:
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
