"""Tell slow work from hung work. Training and scoring call `beat` for each batch."""

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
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


def in_threads(
    calls: Iterable[Callable[[], Result]], at_once: int, tick: Callable[[], None]
) -> Iterator[Result]:
    """Yield the calls' results in order. `tick` is called often, and may raise to end them all."""
    calls, running = iter(calls), deque[tuple[threading.Thread, Future[Result]]]()
    try:
        while True:
            free = at_once - sum(not outcome.done() for _, outcome in running)
            running += map(in_background, islice(calls, free))
            if not running:
                return
            if not running[0][1].done():
                busy = [outcome for _, outcome in running if not outcome.done()]
                wait(busy, _SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED)
            if running[0][1].done():
                yield running.popleft()[1].result()
            if running:
                tick()
    finally:
        for thread, outcome in running:
            if not outcome.done():  # it ends when it next runs Python code
                which, how = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(which, how)


def call_until(function: Callable[[], Result], give_up: Callable[[], bool]) -> Result:
    """Call `function` in a thread, and raise `AbandonedError` as soon as `give_up` says so."""

    def tick() -> None:
        if give_up():
            raise AbandonedError

    [result] = in_threads([function], 1, tick)
    return result


def patiently(fetch: Callable[[], Result]) -> Result:
    """Beat while `fetch` waits, since a large value may take minutes to cross the network."""
    [result] = in_threads([fetch], 1, beat)
    return result


def call_unless_hung(function: Callable[[], Result], seconds: float) -> Result:
    """Abandon `function` after so long without a beat. Time asleep or suspended does not count."""
    seen, silence = beats(), 0.0

    def is_hung() -> bool:
        nonlocal seen, silence
        seen, silence = beats(), (silence + _SECONDS_BETWEEN_LOOKS if beats() == seen else 0)
        return silence > seconds

    return call_until(function, is_hung)
