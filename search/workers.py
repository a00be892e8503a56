"""What makes the calls that come before any run: timing, candidates, states and baselines."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from infotune import gpu
from infotune.errors import StudyFailedError, first_line
from infotune.study.plan import Resources
from infotune.trainables.worker.job import Shared

Call = Callable[[], Any]


def go_on() -> None:
    """Nothing stops these calls."""


class Workers(Protocol):
    def share(self, value: Any) -> Shared:
        """Make `value` available to every worker."""

    def map(self, calls: Iterable[Call], resources: Resources, tick: Call = go_on) -> Iterator[Any]:
        """Yield the calls' results in order. A call is taken only when it could start.

        `tick` is called often, and may raise to stop.
        """


@dataclass(frozen=True)
class _Local:
    value: Any

    def get(self) -> Any:
        return self.value


class ThisProcess:
    def share(self, value: Any) -> Shared:
        return _Local(value)

    def map(self, calls: Iterable[Call], resources: Resources, tick: Call = go_on) -> Iterator[Any]:
        for call in calls:
            tick()
            try:
                result = call()
            except (RuntimeError, MemoryError) as error:
                if not gpu.is_out_of_memory(error):
                    raise
                raise failure_of(error) from error
            yield result


def failure_of(error: BaseException) -> StudyFailedError:
    cure = ". End other programs there, or --set a lower max_tokens" * gpu.is_out_of_memory(error)
    return StudyFailedError(f"a worker failed: {first_line(error)}{cure}")
