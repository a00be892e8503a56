"""The backbones that `practical` may use on these tasks, each loaded only when it is needed."""

from collections.abc import Mapping, Sequence

from infotune.data.dataset import Dataset
from infotune.errors import UsageError, first_line
from infotune.messages import user_log
from infotune.request.training import StudyRequest
from infotune.search.plan.language import MOST_FOREIGN, foreign_share
from infotune.search.plan.recipe import given
from infotune.search.schedule.cost import Option
from infotune.spaces.candidates import Entry, entry_for, load_candidates
from infotune.trainables.backbone import Backbone, load_backbone
from infotune.trainables.encoders import PackedEncoder
from infotune.trainables.layers import layer_stack

_ROWS_FOR_LANGUAGE, _MOSTLY = 500, 0.5


class BackboneCandidates:
    """`entries` begins with one that has been loaded. `reasons` says why these were taken.

    Where the text is mostly foreign, only the first English one is tried beside the multilingual.
    """

    def __init__(self, request: StudyRequest, datasets: Mapping[str, Dataset]) -> None:
        self._request, self._loaded = request, dict[str, Backbone | UsageError]()
        self.reasons: list[str] = []
        self.entries = self._named(request.model) if request.model else self._suited(datasets)
        for entry in self.entries if request.download else []:
            self.backbone(entry)

    @property
    def first(self) -> Backbone:
        found = self.backbone(self.entries[0])
        assert found, "it has been loaded"
        return found

    def options(self) -> list[Option]:
        """List each backbone at each depth. Layers that none has are refused later, by name."""
        layers, trained = (given(self._request, name) for name in ("layers", "trained_layers"))
        fewest, options = max((n for n in trained if n != "all"), default=0), []
        for entry in self.entries:
            deepest = max(entry.depths)
            asked = [max(deepest if n == "all" else n for n in layers)] if layers else entry.depths
            options += [self._option(entry, depth) for depth in asked if fewest <= depth <= deepest]
        return options or [self._option(self.entries[0], max(self.entries[0].depths))]

    def backbone(self, entry: Entry) -> Backbone | None:
        """Return it with its prefix, or None if it cannot be loaded."""
        found = self._load(entry.model, has_others=True)
        return found.with_prefix(entry.prefix) if found else None

    def _option(self, entry: Entry, layers: int) -> Option:
        # The listed candidates are all on the packed path, and need not be loaded to tell.
        loaded = self.backbone(entry) if self._request.model else None
        asked = given(self._request, "trained_layers") or [1]
        if loaded and layer_stack(loaded.model) is None:
            asked = ["all"]
        trained = min(layers, max(layers if count == "all" else count for count in asked))
        is_packed = not loaded or PackedEncoder.supports(loaded.model)
        reads_first = "mean" not in given(self._request, "pooling")
        return Option(entry, layers, trained, is_packed, reads_first)

    def _named(self, names: Sequence[str]) -> list[Entry]:
        loaded = [each for name in names if (each := self._load(name, len(names) > 1))]
        self._refuse_unless(loaded)
        entries = (entry_for(b.name, b.model.config.hidden_size, b.depth) for b in loaded)
        self._loaded |= {each.name: each for each in loaded}
        return list({entry.model: entry for entry in entries}.values())

    def _suited(self, datasets: Mapping[str, Dataset]) -> list[Entry]:
        paired = any(
            each.splits["train"].pairs and not (each.joining and each.joining.context)
            for each in datasets.values()
        )
        lists = load_candidates()
        english = lists.pairs if paired else lists.english
        samples = {n: d.sample(_ROWS_FOR_LANGUAGE).splits["train"] for n, d in datasets.items()}
        share, name = max((foreign_share(s.texts + (s.pairs or [])), n) for n, s in samples.items())
        if share <= MOST_FOREIGN:
            return self._from_the_first_that_loads(english)
        self.reasons.append(
            f"A multilingual backbone is a candidate, since {share:.0%} of the text in {name} is "
            "not English."
        )
        if share > _MOSTLY:  # so that no English one stands in for it, or takes much time
            return self._from_the_first_that_loads(lists.multilingual) + english[:1]
        return self._from_the_first_that_loads(lists.multilingual + english)

    def _from_the_first_that_loads(self, entries: list[Entry]) -> list[Entry]:
        for place, entry in enumerate(entries):
            if self._load(entry.model, has_others=place + 1 < len(entries)):
                return entries[place:]
        raise AssertionError("the last one raises its error")

    def _load(self, name: str, has_others: bool) -> Backbone | None:
        if name not in self._loaded:
            try:
                self._loaded[name] = load_backbone(name)
            except UsageError as error:
                if not has_others:
                    raise
                self._loaded[name] = error
                user_log.info(f"{first_line(error)}. It is passed over.")
                self.reasons.append(f"{name} could not be loaded, and was passed over.")
        found = self._loaded[name]
        return found if isinstance(found, Backbone) else None

    def _refuse_unless(self, loaded: Sequence[Backbone]) -> None:
        if not loaded:
            raise next(each for each in self._loaded.values() if isinstance(each, UsageError))
