"""Change what the whole process shares only for a while, so that a caller finds it as it was."""

import logging
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def environment_defaults(variables: Mapping[str, str]) -> Iterator[None]:
    """Set those of the variables that the user has not set."""
    with environment({name: value for name, value in variables.items() if name not in os.environ}):
        yield


@contextmanager
def log_level(name: str, level: int) -> Iterator[None]:
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)


@contextmanager
def handlers_restored(*numbers: signal.Signals) -> Iterator[None]:
    """Put these signals' handlers back at the end. Only the main thread can have changed them."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in numbers if on_main_thread}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
