"""Choose the backbone and its depth for the preset `practical`, by trying those that fit.

Those within a standard error of the best, in score and then in loss, stay in. The choice is the one
of least loss that leaves time for a full search, or else the cheapest. Under folds, the first
candidate goes before any other that stays in.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

from infotune.messages import collected_messages, now_doing
from infotune.search.plan.candidates import BackboneCandidates
from infotune.search.plan.hardware import Hardware
from infotune.search.plan.meter import TimedSteps
from infotune.search.plan.prepare import arms_for
from infotune.search.plan.pricing import Pricing, probe_sizes
from infotune.search.plan.probe import Probed, cheapest_of_the_best, probe_for
from infotune.search.plan.reading import is_fixed_by, reading_for
from infotune.search.plan.recipe import Recipe, given
from infotune.search.schedule import policy
from infotune.search.schedule.budget import TimeBudget
from infotune.search.schedule.cost import Option, Speed
from infotune.search.workers import Call
from infotune.study.plan import Candidate
from infotune.trainables.backbone import Backbone
from infotune.trainables.data import tokenize

_ROWS_FOR_LENGTHS = 500


class Choice(NamedTuple):
    backbone: Backbone
    recipe: Recipe
    speed: Speed
    candidates: list[Candidate]
    reasons: list[str]


class BackboneChooser:
    """Plans for the time of `horizon`. It cuts layers or rows only if that limit `is_firm`."""

    def __init__(
        self, recipe: Recipe, hardware: Hardware, horizon: TimeBudget, is_firm: bool
    ) -> None:
        self._request, self._datasets = request, datasets = recipe.request, recipe.datasets
        self._hardware, self._horizon, self._is_firm = hardware, horizon, is_firm
        self._candidates = BackboneCandidates(request, datasets)
        self._meter, first = hardware.meter(horizon), self._candidates.first
        samples = {name: dataset.sample(_ROWS_FOR_LENGTHS) for name, dataset in datasets.items()}
        reading = reading_for(request, first, samples.values())
        tokens = {
            n: tokenize(first.tokenizer, s.splits["train"], *reading) for n, s in samples.items()
        }
        self._longest = max(each.lengths.max() for each in tokens.values())
        self._time = partial(self._meter.speed, first.model, next(iter(tokens.values())))
        with collected_messages():
            arms = arms_for(request, recipe.preset, datasets)
        speed = self._time()
        # A cluster's CPUs may differ from the one that was timed.
        is_timed = speed.on_gpu or hardware.is_local
        self._recipe = replace(recipe, precision=speed.precision if is_timed else "auto")
        lengths = {name: each.lengths for name, each in tokens.items()}
        self._price = Pricing(
            self._recipe, arms, lengths, hardware.likely_resources(), speed, horizon.limit
        )

    def choose(self, probes: bool = True) -> Choice:
        listed, reasons = self._candidates.options(), self._candidates.reasons
        rows = max(len(dataset.splits["train"]) for dataset in self._datasets.values())
        how = self._price, self._limits(), rows, bool(self._request.model)
        # A multilingual one is cut down to fit, and never gives way to a cheaper English one.
        by_language = groupby(listed, lambda option: option.entry.is_multilingual)
        options = [each for _, own in by_language for each in policy.worth_trying([*own], *how)]
        likeliest = [each for each in options if each.entry == options[0].entry]
        best, tried = likeliest[(len(likeliest) - 1) // 2], list[Probed]()
        if options[1:] and probes and (tried := self._probed(options)):
            self._price.speed = self._time()
            best = self._best(tried)
        elif options[1:]:
            names = ", ".join(dict.fromkeys(option.entry.model for option in options))
            reasons.append(f"A study first tries {names} at several depths. This assumes one.")
        is_free = (
            not given(self._request, "trained_layers") and not given(self._request, "layers")[1:]
        )
        # With no time to fill, the caller gets the likeliest backbone.
        others = options if self._horizon.is_limited else []
        larger = policy.larger(best, others, self._price, self._limits(), rows) if is_free else []
        if larger and not probes and self._price.speed.on_gpu:
            best = larger[-1]
        elif larger and probes and (again := self._probed([best, *larger])):
            # The top layer alone is tried again, so that all have the same sample.
            tried = [each for each in tried if each.option != best] + again
            best = cheapest_of_the_best(again, lambda each: each.trained * each.entry.width**2)
        if (backbone := self._candidates.backbone(best.entry)) is None:  # so it was never probed
            self._candidates.entries.remove(best.entry)
            return self.choose(probes)
        reading = reading_for(self._request, backbone, self._datasets.values(), best.most_tokens)
        recipe = replace(self._recipe, option=best, reading=reading)
        reasons += self._what_was_cut(recipe, listed, options)
        return Choice(backbone, recipe, self._price.speed, _on_record(tried, best), reasons)

    def _limits(self) -> policy.Limits:
        fixed = is_fixed_by(self._request), bool(given(self._request, "layers"))
        room = self._hardware.room_for_states()
        return policy.Limits(self._horizon.left(), room, self._is_firm, *fixed)

    def _best(self, tried: Sequence[Probed]) -> Option:
        """The machine may have slowed down meanwhile, so that some no longer fit."""
        limits = self._limits()
        fitting = [each for each in tried if policy.can_end(self._price(each.option), limits)]
        if fitting and all(each.folds > 1 for each in self._datasets.values()):
            # A fold can tell few of them apart, and on little data all are cheap.
            return cheapest_of_the_best(
                fitting, lambda option: option.entry != tried[0].option.entry
            )
        cost = partial(policy.felt_cost, price=self._price, limits=limits)
        return cheapest_of_the_best(fitting or [min(tried, key=lambda e: cost(e.option))], cost)

    def _probed(self, options: Sequence[Option]) -> list[Probed]:
        """Try the options on the largest sample that their share of the time allows."""
        meter, limit, tried = self._meter, self._horizon.limit, list[Probed]()
        assert isinstance(meter, TimedSteps), "only a dry run has no worker, and it probes nothing"
        by_entry = [list(own) for _, own in groupby(options, lambda option: option.entry)]
        rows = policy.probe_rows(
            partial(self._price.of_probes, by_entry, threads=meter.at_once), limit
        )
        samples = {name: each.sample(probe_sizes(rows)) for name, each in self._datasets.items()}
        loaded = [(b, own) for own in by_entry if (b := self._candidates.backbone(own[0].entry))]
        # A backbone that has been begun gets more time, since most of its cost is then spent.
        to_begin, to_end = (self._horizon.part(n * policy.FOR_PROBES * limit) for n in (1.5, 2))
        now_doing("trying backbones on a sample")

        def calls() -> Iterator[Call]:
            for backbone, own in loaded:
                if to_begin.is_spent() and tried:
                    return
                reading = reading_for(self._request, backbone, samples.values(), own[0].most_tokens)
                recipes = (replace(self._recipe, option=each, reading=reading) for each in own)
                settings = {r.option: r.for_probes(samples) for r in recipes}
                time = self._horizon.limited_to(to_end.left())
                how = meter.resources, meter.at_once, self._price.speed.precision
                yield partial(
                    probe_for, time, meter.workers.share(backbone), samples, settings, *how
                )

        for found in meter.workers.map(calls(), meter.resources):
            tried += found
        return tried

    def _what_was_cut(
        self, recipe: Recipe, listed: Sequence[Option], tried: Sequence[Option]
    ) -> Iterator[str]:
        option = recipe.option
        depths = {each.layers for each in listed if each.entry == option.entry}
        if option.layers not in depths:
            yield f"The time allows a pass through only {option.layers} layers."
        elif max(depths) not in [each.layers for each in tried if each.entry == option.entry]:
            yield "The deeper candidates' states would take too much of the time."
        if option.most_tokens < self._longest:
            yield (
                f"The time and the memory allow {option.most_tokens:,} tokens a row, so a longer "
                "text keeps its start and its end. A longer --time-limit may read more."
            )
        for name, dataset in self._datasets.items():
            if (count := recipe.rows(name)["train"]) < len(dataset.splits["train"]):
                yield (
                    f"The networks train on {count:,} of the {len(dataset.splits['train']):,} "
                    f"training rows of {name}. More time, and memory for the states, allow more."
                )


def _on_record(tried: Sequence[Probed], best: Option) -> list[Candidate]:
    candidates = [
        Candidate(
            model=each.option.entry.model,
            layers=each.option.layers,
            trained_layers=each.option.trained,
            validation_score=each.tried.score,
            chosen=each.option == best,
        )
        for each in tried
    ]
    return sorted(candidates, key=lambda each: (each.model, each.layers, each.trained_layers))
