"""Choose the backbone and its depth for the preset `practical`, from the data and the time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from infotune.config import Reading, Settings
from infotune.data.dataset import SPLITS, Dataset
from infotune.messages import collected_messages, now_doing
from infotune.request.training import USUAL_SEEDS, StudyRequest
from infotune.search.budget import TimeBudget
from infotune.search.forecast import FEWEST_SEEDS
from infotune.search.plan.meter import Meter, TimedSteps
from infotune.search.plan.prepare import arms_for
from infotune.search.plan.probe import Probed, cheapest_of_the_best, probe_for, shape_of_a_probe
from infotune.search.plan.reading import FEWEST_TOKENS, MOST_TOKENS, is_fixed_by, reading_for
from infotune.search.plan.recipe import Recipe, given
from infotune.search.plan.shelf import Shelf
from infotune.search.plan.workload import Option, Workload
from infotune.search.workers import Call
from infotune.spaces.candidates import FEWEST_LAYERS, Entry
from infotune.spaces.presets import Preset
from infotune.study.plan import Candidate, Resources, most_at_once
from infotune.trainables.backbone import Backbone
from infotune.trainables.data import tokenize
from infotune.trainables.encoders import PackedEncoder
from infotune.trainables.layers import layer_stack
from infotune.trainables.objectives.custom import type_of

FULL_SEARCH = 12  # trials
# Shares of the time: for the probes, for the states, and for those and the least runs together.
_FOR_PROBES, _FOR_STATES, _FOR_THE_LEAST = 0.12, 1 / 3, 0.75
_SECONDS_BESIDES = 30  # for Ray's start and the report
_EPOCHS_OF_A_TRIAL, _EPOCHS_OF_A_SEED = 3, 4
_MORE_LAYERS = (4, 2)  # to train, if not all fit
_SAMPLES = (3000, 2000, 1500, 1000, 600, 300)  # of training rows to probe on
_FEWEST_ROWS = 500


@dataclass(frozen=True)
class Choice:
    backbone: Backbone
    option: Option
    reading: Reading
    datasets: dict[str, Dataset]  # with fewer rows, if not all fit
    candidates: list[Candidate]
    reasons: list[str]


class BackboneChooser:
    """Plans for the time of `horizon`. Only if that `is_firm` may it cut layers or rows."""

    def __init__(
        self,
        request: StudyRequest,
        preset: Preset,
        datasets: dict[str, Dataset],
        resources: Resources,
        meter: Meter,
        horizon: TimeBudget,
        is_firm: bool,
    ) -> None:
        self._request, self._preset, self._datasets = request, preset, datasets
        self._resources, self._horizon, self._is_firm = resources, horizon, is_firm
        self._shelf = Shelf(request.model, datasets)
        self._reasons = self._shelf.reasons
        self._meter = meter
        with collected_messages():
            arms = arms_for(request, preset, datasets)
        kinds = (type_of(a.objective, a.code, datasets[a.task].target.kind) for a in arms)
        self._passes = sum(kind.passes for kind in kinds) / len(datasets)
        self._most_tokens, self._most_at_once = MOST_TOKENS, most_at_once(arms, USUAL_SEEDS)
        self._work, self._lengths = self._measured()

    def choose(self, probes: bool = True) -> Choice:
        options, tried = self._affordable(), list[Probed]()
        for entry in self._shelf.entries if self._request.download else []:
            self._shelf.backbone(entry)
        if len(options) > 1 and probes:
            tried = self._probed(options)
        elif len(options) > 1:
            names = ", ".join(dict.fromkeys(option.entry.model for option in options))
            self._reasons.append(
                f"A study first tries {names} at several depths. This assumes one."
            )
        usable = [each for each in options if each.entry == options[0].entry]
        best = self._best(tried) if tried else usable[(len(usable) - 1) // 2]
        if (deeper := self._deeper(best)) and not probes and self._resources.gpus_per_trial:
            best = deeper
        elif deeper and probes and (both := self._probed([best, deeper])):
            # The top layer alone is tried again, so that both have the same sample.
            tried = [each for each in tried if each.option != best] + both
            best = cheapest_of_the_best(both, self._study_seconds).option
        candidates = [
            Candidate(
                model=each.option.entry.model,
                layers=each.option.layers,
                trained_layers=each.option.trained,
                validation_score=each.score,
                chosen=each.option == best,
            )
            for each in sorted(
                tried, key=lambda p: (p.option.entry.model, p.option.layers, p.option.trained)
            )
        ]
        if (backbone := self._shelf.backbone(best.entry)) is None:  # and so it was never probed
            self._shelf.entries.remove(best.entry)
            return self.choose(probes)
        reading = self._reading(backbone, self._datasets)
        return Choice(backbone, best, reading, self._datasets, candidates, self._reasons)

    def _reading(self, backbone: Backbone, datasets: dict[str, Dataset]) -> Reading:
        return reading_for(self._request, backbone, datasets.values(), self._most_tokens)

    def _measured(self) -> tuple[Workload, NDArray]:
        """Return the work, and the lengths of some rows that are typical of all tasks."""
        backbone = self._shelf.backbone(self._shelf.entries[0])
        assert backbone, "the shelf begins with one that has been loaded"
        sets = self._datasets.values()
        samples = {name: dataset.sample(500) for name, dataset in self._datasets.items()}
        reading = self._reading(backbone, samples)
        tokens = [
            tokenize(backbone.tokenizer, d.splits["train"], *reading) for d in samples.values()
        ]
        sizes = [sum(map(len, dataset.splits.values())) for dataset in sets]
        lengths = np.hstack([np.resize(t.lengths, n) for t, n in zip(tokens, sizes, strict=True)])
        seconds = self._meter.layer_seconds(backbone.model, tokens[0])
        rows = {split: sum(len(dataset.splits[split]) for dataset in sets) for split in SPLITS}
        unit = seconds / backbone.model.config.hidden_size**2
        return Workload(rows, float(lengths.mean()), unit), lengths

    def _option(self, entry: Entry, layers: int) -> Option:
        # The listed candidates are all on the packed path, and need not be loaded to tell.
        loaded = self._shelf.backbone(entry) if self._request.model else None
        asked = given(self._request, "trained_layers") or [1]
        if loaded and layer_stack(loaded.model) is None:
            asked = ["all"]
        trained = min(layers, max(layers if count == "all" else count for count in asked))
        is_packed = not loaded or PackedEncoder.supports(loaded.model)
        return Option(
            entry, layers, trained, is_packed, "mean" not in given(self._request, "pooling")
        )

    def _listed(self, entry: Entry) -> list[Option]:
        depths, deepest = entry.depths, max(entry.depths)
        if asked := given(self._request, "layers"):
            depths = [max(deepest if count == "all" else count for count in asked)]
        trained = [count for count in given(self._request, "trained_layers") if count != "all"]
        depths = [depth for depth in depths if max(trained, default=0) <= depth <= deepest]
        return [self._option(entry, depth) for depth in depths]

    def _affordable(self) -> list[Option]:
        """List the options worth trying. A wide backbone must leave time for a whole search."""
        entries = self._shelf.entries
        listed = [option for entry in entries for option in self._listed(entry)]
        if not listed:  # the plan refuses such layers, and says why
            return [self._option(entries[0], max(entries[0].depths))]
        narrow = [o for o in listed if o.entry.width == min(e.entry.width for e in listed)]
        wide = [o for o in listed if o not in narrow and (self._request.model or self._has_time(o))]
        if options := [o for o in listed if o in narrow + wide and self._is_feasible(o)]:
            if any(option not in options for option in narrow):
                self._reasons.append(
                    "The deeper candidates' states would take too much of the time."
                )
            return options
        cheapest = min(listed, key=self._study_seconds)
        if self._is_firm and not is_fixed_by(self._request) and self._drop_tokens(cheapest):
            return [cheapest]
        if not self._is_firm or given(self._request, "layers"):
            return [cheapest]
        for layers in range(cheapest.layers - 1, max(FEWEST_LAYERS, cheapest.trained) - 1, -1):
            if self._is_feasible(cheapest := self._option(cheapest.entry, layers)):
                break
        self._reasons.append(f"The time allows a pass through only {cheapest.layers} layers.")
        self._drop_rows(cheapest)
        return [cheapest]

    def _drop_tokens(self, option: Option) -> bool:
        """Halve the tokens that a row may have until the option is feasible, if that is enough."""
        while self._most_tokens > FEWEST_TOKENS and not self._is_feasible(option):
            self._most_tokens //= 2
            length = float(np.minimum(self._lengths, self._most_tokens).mean())
            self._work = replace(self._work, tokens_per_row=length)
        if self._lengths.max() > self._most_tokens:
            self._reasons.append(
                f"The time allows {self._most_tokens:,} tokens a row, so a longer text keeps its "
                "start and its end. A longer --time-limit reads more."
            )
        return self._is_feasible(option)

    def _drop_rows(self, option: Option) -> None:
        whole, share = self._work, 1.0
        while not self._is_feasible(option) and share * whole.rows["train"] > _FEWEST_ROWS:
            share *= 0.9
            rows = {split: count * share for split, count in whole.rows.items()}
            self._work = replace(whole, rows=rows | {"test": whole.rows["test"]})
        for name, dataset in self._datasets.items() if share < 1 else ():
            sizes = {split: len(dataset.splits[split]) for split in SPLITS[:2]}
            kept = {split: max(_FEWEST_ROWS, int(share * count)) for split, count in sizes.items()}
            self._datasets = self._datasets | {name: (sample := dataset.sample(kept))}
            if (count := len(sample.splits["train"])) < sizes["train"]:
                self._reasons.append(
                    f"Even so, only {count:,} of the {sizes['train']:,} training rows of {name} "
                    "fit in the time. A longer --time-limit uses more."
                )

    def _deeper(self, option: Option) -> Option | None:
        """Find the most layers that there is time to train, if that is more than the top one."""
        if given(self._request, "trained_layers") or len(given(self._request, "layers")) > 1:
            return None
        counts = [n for n in (option.layers, *_MORE_LAYERS) if option.trained < n <= option.layers]
        options = (replace(option, trained=count) for count in counts)
        return next(filter(self._has_time, options), None)

    def _worker_seconds(self) -> float:
        # Runs that share a GPU gain nothing by it, and a search can use only so many devices.
        workers = min(self._resources.devices, self._most_at_once)
        return (self._horizon.left() - _SECONDS_BESIDES) * workers

    def _is_feasible(self, option: Option) -> bool:
        states, seconds = self._work.states(option), self._worker_seconds()
        runs = (1 + FEWEST_SEEDS) * self._passes * self._work.epoch(option)
        return states <= _FOR_STATES * seconds and states + runs <= _FOR_THE_LEAST * seconds

    def _has_time(self, option: Option) -> bool:
        return self._study_seconds(option) <= _FOR_THE_LEAST * self._worker_seconds()

    def _study_seconds(self, option: Option) -> float:
        trials = FULL_SEARCH * self._request.search
        epochs = trials * _EPOCHS_OF_A_TRIAL + USUAL_SEEDS * _EPOCHS_OF_A_SEED
        # Small data takes more epochs, to get its steps.
        recipe = Recipe(self._request, self._preset, self._datasets, option).usual()
        length = max(int(each["epochs"]) for each in recipe.task_settings.values())
        runs = epochs * length / _EPOCHS_OF_A_SEED * self._passes
        return self._work.states(option) + runs * self._work.epoch(option)

    def _best(self, probed: Sequence[Probed]) -> Option:
        """Time that would go unused costs nothing."""
        free = _FOR_THE_LEAST * self._worker_seconds()
        return cheapest_of_the_best(probed, lambda o: max(free, self._study_seconds(o))).option

    def _probed(self, options: Sequence[Option]) -> list[Probed]:
        """Try the options on the largest sample that their share of the time allows."""
        meter, seconds = self._meter, _FOR_PROBES * self._horizon.limit
        assert isinstance(meter, TimedSteps), "only a dry run has no worker, and it probes nothing"
        by_entry = [(entry, list(own)) for entry, own in groupby(options, lambda o: o.entry)]
        fitting = (n for n in _SAMPLES if self._probe_seconds(by_entry, n, meter.cores) <= seconds)
        rows = next(fitting, _SAMPLES[-1])
        sizes = {"train": rows, "validation": max(rows // 2, _SAMPLES[-1]), "test": 0}
        samples = {name: dataset.sample(sizes) for name, dataset in self._datasets.items()}
        loaded = [(found, own) for entry, own in by_entry if (found := self._shelf.backbone(entry))]
        # Twice its share, since the sample was sized by arithmetic, and the machine may slow down.
        # A backbone that has been begun gets more, since most of its cost is then already spent.
        to_begin, to_end = (self._horizon.part(times * seconds) for times in (2, 3))
        now_doing("trying backbones on a sample")
        tried = list[Probed]()

        def calls() -> Iterator[Call]:
            for backbone, own in loaded:
                if to_begin.is_spent() and len(tried) > 1:
                    return
                reading = self._reading(backbone, samples)
                settings = {
                    (option.layers, option.trained, task): self._probe_settings(
                        reading, samples, option, task
                    )
                    for option in own
                    for task in samples
                }
                inputs = meter.workers.share(backbone), own, samples, settings
                time, fewest = self._horizon.limited_to(to_end.left()), 2 - len(tried)
                yield partial(probe_for, time, fewest, *inputs, self._resources.device_type)

        for found in meter.workers.map(calls(), self._resources):
            tried += found
        return tried

    def _probe_seconds(
        self, by_entry: Iterable[tuple[Entry, list[Option]]], rows: int, cores: float
    ) -> float:
        whole, tasks = self._work.rows, len(self._datasets)
        train, validation = min(whole["train"], rows * tasks), rows * tasks / 2
        sizes = {"train": train, "validation": min(whole["validation"], validation)}
        work, (_, epochs) = replace(self._work, rows=sizes), shape_of_a_probe(train / tasks)
        # A small step gains little from more cores.
        return sum(
            max(map(work.states, own)) / cores**0.8
            + epochs * sum(map(work.epoch, own)) / cores**0.3
            for _, own in by_entry
        )

    def _probe_settings(
        self, reading: Reading, samples: dict[str, Dataset], option: Option, task: str
    ) -> Settings:
        preset = Recipe(self._request, self._preset, self._datasets, option, reading).usual()
        values = preset.settings_for(task, self._datasets[task].target.kind, "ce")
        asked = (name for name in self._request.settings if name in Settings.model_fields)
        values |= {name: each[0] for name in asked if len(each := given(self._request, name)) == 1}
        batch, epochs = shape_of_a_probe(len(samples[task].splits["train"]))
        return Settings.parse(
            values | option.settings | {"batch_size": batch, "epochs": epochs}, "ce"
        )
