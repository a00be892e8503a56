"""The source of time for limits, waits and retries, so that a test can supply its own."""

import threading
import time


class Clock:
    def now(self) -> float:
        """Return the seconds since an arbitrary start."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait(self, event: threading.Event, seconds: float) -> bool:
        """Sleep until `event` is set or the time is up, and return whether it is set."""
        return event.wait(seconds)


SYSTEM_CLOCK = Clock()
