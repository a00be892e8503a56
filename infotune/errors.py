"""The errors that the command line turns into exit statuses."""

import errno
import os
import platform
from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(Exception):
    """A mistake in the command or its data. The message names the cause. Exit status 2."""


class StudyFailedError(Exception):
    """Training began but did not give every result asked for. Exit status 1."""


def unknown(what: str, name: str, known: Iterable[str], owner: str = "") -> UsageError:
    """Make the error for a name that is not among `known`, suggesting any close match."""
    choices = list(known)
    close = get_close_matches(name.lower(), choices, n=1)
    where = f" for {owner}" if owner else ""
    guess = f" Did you mean '{close[0]}'?" if close else ""
    return UsageError(f"unknown {what} '{name}'{where}.{guess} Choose from: {', '.join(choices)}.")


def refuse_windows() -> None:
    """Call it before starting processes, which infotune manages through POSIX signals."""
    if platform.system() == "Windows":
        raise UsageError("this command needs Linux or macOS. On Windows, run it inside WSL.")


def first_line(error: BaseException) -> str:
    """Shorten a library's error to fit in one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ") if lines else type(error).__name__


def is_disk_full(error: BaseException | None) -> bool:
    """Recognise a full disk by the error's text, since libraries change the error's type."""
    while error is not None:
        if any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT)):
            return True
        error = error.__cause__
    return False
