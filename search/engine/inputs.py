"""Share the models and the rows with the workers, and have them compute the frozen states once."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from infotune.clock import Clock
from infotune.data.dataset import SPLITS
from infotune.search.engine.executor import Executor
from infotune.search.plan.prepared import Prepared, View
from infotune.trainables.data import Tokens
from infotune.trainables.training.states import in_chunks
from infotune.trainables.worker.memory import return_freed_memory
from infotune.trainables.worker.shared import SharedData, SharedTokens, states_on_a_worker

# Chunks depend on the rows alone, so that a resumed study computes the very same states. For each,
# a worker loads the model.
_FEWEST_TOKENS_IN_A_CHUNK = {"cpu": 8_000, "cuda": 500_000}
_MOST_CHUNKS = 64  # of a split


class SharedInputs:
    """States can be computed again, so they are no part of the study's record."""

    def __init__(self, prepared: Prepared, executor: Executor) -> None:
        self._prepared, self._executor, share = prepared, executor, executor.share
        models = {model: share(model) for model in {b.model for b in prepared.backbones.values()}}
        self.models = {task: models[each.model] for task, each in prepared.backbones.items()}
        self._data = {view: share(prepared.training_data(view)) for view in prepared.tokens}
        self._tokens = {
            (view, split, 0): SharedTokens(share(tokens))
            for view, splits in prepared.tokens.items()
            for split, tokens in splits.items()
        }

    def compute_states(
        self, needed: Iterable[tuple[View, int]], tick: Callable[[float, float], None], clock: Clock
    ) -> None:
        """Compute each view's states at each depth.

        `tick` gets the share that is done, and the least seconds that the rest will take.
        """
        resources, places, calls = self._prepared.plan.resources, [], []
        for view, depth in needed:
            for split in SPLITS:
                precision = self._prepared.plan.precision_of_states(split)
                how = (depth, resources.device_type, precision, split == "test")
                self._tokens[view, split, depth] = self._tokens[view, split, 0]
                for chunk in _chunks(self._prepared.tokens[view][split], resources.device_type):
                    places.append((view, split, depth))
                    calls.append(partial(states_on_a_worker, self.models[view.task], chunk, *how))
        ended: list[float] = []

        def seconds_to_go() -> float:
            """The first calls also wait for their workers, and all end at about the same time."""
            timed = ended[resources.devices - 1 :: resources.devices]
            pace = (timed[-1] - timed[0]) / (len(timed) - 1) if timed[1:] else 0
            return pace * (len(calls) - len(ended) - resources.devices) / resources.devices

        results = self._executor.map(
            calls, resources, lambda: tick(len(ended) / len(calls), seconds_to_go())
        )
        for place, states in zip(places, results, strict=True):
            # The driver shares them anew, so that they outlive the node that computed them.
            so_far = self._tokens[place]
            chunks = (*so_far.chunks, self._executor.share(states))
            self._tokens[place] = SharedTokens(so_far.tokens, chunks, depth=place[2])
            ended.append(clock.now())
            return_freed_memory()

    def data(self, view: View, depth: int) -> SharedData:
        """Return what any run may see. It has no reference to the test split."""
        parts = (self._tokens[view, split, depth] for split in ("train", "validation"))
        return SharedData(self._data[view], *parts)

    def test_tokens(self, view: View, depth: int) -> SharedTokens:
        return self._tokens[view, "test", depth]

    def deepest(self, view: View, split: str) -> SharedTokens:
        """Return a split with the highest states that it has."""
        return self._tokens[
            view, split, max(depth for each, _, depth in self._tokens if each == view)
        ]


def chunks_by_length(lengths: NDArray, device: str) -> list[NDArray]:
    """Split the row numbers into a worker's portions, each of rows of similar length."""
    order = np.argsort(lengths, kind="stable")
    return in_chunks(order, lengths[order], _chunk_size(lengths, device))


def _chunks(tokens: Tokens, device: str) -> list[Tokens]:
    size = _chunk_size(tokens.lengths, device)
    return list(map(tokens.take, in_chunks(np.arange(len(tokens)), tokens.lengths, size)))


def _chunk_size(lengths: NDArray, device: str) -> int:
    return max(_FEWEST_TOKENS_IN_A_CHUNK[device], int(lengths.sum()) // _MOST_CHUNKS)
