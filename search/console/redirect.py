"""Keep the libraries' output off the terminal."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO


@contextmanager
def output_to(log_file: Path) -> Iterator[TextIO]:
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
