"""The interface of what runs a dispatcher's jobs: Ray Tune, or this process."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from infotune.search.engine.dispatcher import Dispatcher
from infotune.search.workers import Workers

# Called often, with the number of runs that have a worker. It may raise to stop the executor.
Tick = Callable[[int], None]


class Executor(Workers, Protocol):
    def run(self, dispatcher: Dispatcher[Any], tick: Tick) -> None:
        """Run the dispatcher's jobs until every run has ended."""

    def heartbeats(self) -> Mapping[str, object]:
        """For each trial id that has a worker, return a value that changes while it works."""

    def kill(self, trial_id: str) -> None:
        """End the worker of a run that the dispatcher has given up."""

    def close(self) -> None:
        """Give up all workers, and what was shared with them."""
