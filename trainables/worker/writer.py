"""Write a worker's files from a thread, so that training does not wait for the storage."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from numpy.typing import NDArray

from infotune.clock import Clock
from infotune.errors import is_disk_full
from infotune.heartbeat import beat
from infotune.study.storage import StorageError
from infotune.trainables.worker.job import Files

# A storage may be away for a moment.
_SECONDS_BEFORE_RETRIES = (1, 4, 15, 40)

Result = TypeVar("Result")


class BackgroundWriter:
    """Does one thing at a time, in order. `check` and `wait` raise the error of any that failed."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._thread = ThreadPoolExecutor(1, "infotune-writer")
        self._pending: list[Future[None]] = []
        self.seconds_of_a_write = 0.0  # the latest

    @property
    def busy(self) -> bool:
        return not all(each.done() for each in self._pending)

    def write(self, files: Files, name: str, parts: Sequence[NDArray]) -> None:
        """Begin to write `parts`, whose memory must not change meanwhile."""

        def timed() -> None:
            started = self._clock.now()
            files.write(name, parts)
            self.seconds_of_a_write = self._clock.now() - started

        self._pending.append(self._thread.submit(with_retries, timed, self._clock))

    def delete(self, files: Files, name: str) -> None:
        deleted = self._thread.submit(with_retries, lambda: files.delete(name), self._clock)
        self._pending.append(deleted)

    def check(self) -> None:
        while self._pending and self._pending[0].done():
            self._pending.pop(0).result()

    def wait(self) -> None:
        while self._pending:
            self._pending.pop(0).result()

    def close(self) -> None:
        self._thread.shutdown()


def with_retries(attempt: Callable[[], Result], clock: Clock) -> Result:
    for seconds in _SECONDS_BEFORE_RETRIES:
        try:
            return attempt()
        except StorageError as error:
            if is_disk_full(error):
                raise
            for _ in range(seconds):
                beat()
                clock.sleep(1)
    return attempt()
