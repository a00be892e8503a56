"""The interface of what runs a dispatcher's jobs: Ray Tune, or this process."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol

from infotune.search.engine.dispatcher import Dispatcher
from infotune.study.plan import Resources
from infotune.trainables.worker.job import Shared

# Called often, with the number of runs that have a worker. It may raise to stop the executor.
Tick = Callable[[int], None]


class Executor(Protocol):
    def share(self, value: Any) -> Shared:
        """Make `value` available to every worker."""

    def map(
        self, calls: Iterable[Callable[[], Any]], resources: Resources, tick: Callable[[], None]
    ) -> Iterator[Any]:
        """Make the calls on the workers, before any job, and yield their results in order."""

    def run(self, dispatcher: Dispatcher[Any], resources: Resources, tick: Tick) -> None:
        """Run the dispatcher's jobs until every run has ended."""

    def heartbeats(self) -> Mapping[str, object]:
        """For each trial id that has a worker, return a value that changes while it works."""

    def kill(self, trial_id: str) -> None:
        """End the worker of a run that the dispatcher has given up."""
