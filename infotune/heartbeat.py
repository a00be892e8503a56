"""Tell slow work from hung work. Training and scoring call `beat` for each batch."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

_SECONDS_BETWEEN_LOOKS = 0.2

Result = TypeVar("Result")

_beats = 0


class AbandonedError(Exception):
    """A call was given up before it returned."""


def beat() -> None:
    global _beats
    _beats += 1


def beats() -> int:
    return _beats


def in_background(function: Callable[[], Result]) -> tuple[threading.Thread, Future[Result]]:
    """Call `function` in a thread that, unlike a pool's, does not hold up the program's exit."""
    outcome: Future[Result] = Future()

    def call() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:  # raised again in the caller's thread
            outcome.set_exception(error)

    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    return thread, outcome


def call_until(function: Callable[[], Result], give_up: Callable[[], bool]) -> Result:
    """Call `function` in a thread, and raise `AbandonedError` as soon as `give_up` says so."""
    thread, outcome = in_background(function)
    try:
        while not wait([outcome], _SECONDS_BETWEEN_LOOKS).done:
            if give_up():
                raise AbandonedError
    finally:
        if not outcome.done():  # it ends when it next runs Python code
            which, how = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(which, how)
    return outcome.result()


def call_unless_hung(function: Callable[[], Result], seconds: float) -> Result:
    """Abandon `function` after so long without a beat. Time asleep or suspended does not count."""
    seen, silence = beats(), 0.0

    def is_hung() -> bool:
        nonlocal seen, silence
        seen, silence = beats(), (silence + _SECONDS_BETWEEN_LOOKS if beats() == seen else 0)
        return silence > seconds

    return call_until(function, is_hung)
