"""Every decision on how a study spends its time. Each is a pure function of costs and the record.

The cheap, whole models come first, and later work is begun only if it can end. No run is ever cut
short. What is given up first is trials, then seeds, and then whole objectives.
"""

from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from infotune.search.schedule.cost import Option
from infotune.search.schedule.forecast import Forecast
from infotune.spaces.candidates import FEWEST_LAYERS
from infotune.study.plan import Plan
from infotune.study.runs import Run

SECONDS_PER_TASK = 900  # by default
FULL_SEARCH, SHORT_SEARCH, FEWEST_SEEDS = 12, 5, 2
USUAL_STEPS = 400  # of a run
# Shares of the whole time.
FOR_PROBES, _FOR_TFIDF, FOR_MORE_FROZEN_ROWS = 0.12, 0.2, 0.06
# Shares of the time that is left.
FOR_A_BASELINE, _FOR_STATES, _FOR_ALL = 0.5, 0.4, 0.85
_MARGIN = 1.15  # for work that is slower than that before it
_FEWEST_TOKENS, _FEWEST_ROWS = 128, 500
AMPLE_ROWS = 20_000  # from which a larger model goes before further rows, epochs and trials
_MORE_LAYERS = (16, 12, 8, 6, 4, 2)  # to train, if not all fit
_LAYERS_OF_A_LARGE_ONE = 6
_PROBE_ROWS = (3000, 2000, 1500, 1000, 600, 300)


class Estimate(NamedTuple):
    """Of a study on one option. The last three are wall time, from the baselines to the report."""

    state_bytes: float
    states: float
    least: float  # with two short seeds of the cheapest objective
    seeds: float  # with all seeds, short and unsearched
    whole: float  # with a full search, and runs of the usual length; on ample rows, a short one


class Limits(NamedTuple):
    seconds: float
    state_bytes: float
    is_firm: bool  # or else the seconds only guide the choice, and nothing is cut for them
    keeps_tokens: bool = False  # as the user has set them, and the same for the next
    keeps_layers: bool = False


Price = Callable[[Option], Estimate]


def worth_trying(
    listed: Sequence[Option], price: Price, limits: Limits, rows: int, all_widths: bool
) -> list[Option]:
    """List the options that fit. Unless `all_widths`, a wide one must leave time for a search."""
    narrowest = min(option.entry.width for option in listed)

    def is_affordable(option: Option) -> bool:
        if option.entry.width > 2 * narrowest:  # its top layer alone would hardly repay its trial
            option = replace(option, trained=max(option.trained, _LAYERS_OF_A_LARGE_ONE))
        return option.entry.width == narrowest or has_time(option, price, limits)

    fitting = [
        fitted
        for option in listed
        if all_widths or is_affordable(option)
        if can_end(price(fitted := _with_ample_rows(option, price, limits, rows)), limits)
    ]
    if fitting:
        return fitting
    cheapest = min(listed, key=lambda option: price(option).whole)
    smaller = [*_smaller(_with_ample_rows(cheapest, price, limits, rows), price, limits, rows)]
    in_time = (each for each in smaller if limits.is_firm and can_end(price(each), limits))
    in_memory = (each for each in smaller if price(each).state_bytes <= limits.state_bytes)
    # If no network fits in the time, a sound one is planned all the same, for `resume`.
    return [next(in_time, None) or next(in_memory, smaller[-1])]


def has_time(option: Option, price: Price, limits: Limits) -> bool:
    return price(option).whole <= _FOR_ALL * limits.seconds


def felt_cost(option: Option, price: Price, limits: Limits) -> float:
    """Rank options that score alike. Time that would go unused costs nothing."""
    return max(_FOR_ALL * limits.seconds, price(replace(option, most_rows=None)).whole)


def larger(
    best: Option, tried: Sequence[Option], price: Price, limits: Limits, rows: int
) -> list[Option]:
    """List `best` with more trained layers, and then the widest backbone that has time for more.

    A top layer alone may not show what a wide backbone can learn. A second layer may cost up to
    half of ample rows.
    """

    def deeper(option: Option) -> Option | None:
        counts = [n for n in (option.layers, *_MORE_LAYERS) if option.trained < n <= option.layers]
        options = [replace(option, trained=count) for count in counts]
        if options and not option.most_rows:
            options += _fewer_rows(options[-1], rows, max(AMPLE_ROWS, rows // 2))
        return next((each for each in options if has_time(each, price, limits)), None)

    wider = [each for each in tried if each.entry.width > best.entry.width]
    wider.sort(key=lambda each: (each.entry.width, each.layers), reverse=True)
    return [*filter(None, (deeper(best), next(filter(None, map(deeper, wider)), None)))]


def probe_rows(seconds_on: Callable[[int], float], limit: float) -> int:
    return next((n for n in _PROBE_ROWS if seconds_on(n) <= FOR_PROBES * limit), _PROBE_ROWS[-1])


def run_length(
    lengths: Sequence[int], forecast_at: Callable[[int], Forecast], seconds_left: float
) -> int:
    """Choose among steps, longest first. Below the usual steps, only the seeds' time counts."""
    for steps, shorter in zip(lengths, [*lengths[1:], 0], strict=True):
        if fits(forecast_at(steps), seconds_left, FULL_SEARCH * (shorter >= USUAL_STEPS)):
            return steps
    return lengths[-1]


def has_time_to_try(longer: Plan, seconds_left: float) -> bool:
    """A run of that length and one of half of it must leave time for a full search with it."""
    forecast = Forecast(longer)
    cheapest = fewest_seeds(longer, forecast, 1)
    runs = (forecast.pace(arm) * arm.most_epochs for arm in longer.arms if cheapest[arm.key])
    return fits(forecast, seconds_left - 1.5 * sum(runs), FULL_SEARCH)


def most_for_tfidf(limit: float, tasks: int) -> float:
    return _FOR_TFIDF * limit / tasks


def more_rows(rows: int, seconds: float, most: int, seconds_left: float) -> int | None:
    """Size a linear model's next fit from its last one. None if it would hardly learn more."""
    fitting = min(most, 4 * rows, rows * seconds_left / (1.5 * max(seconds, 1e-3)))
    return int(fitting) if rows < fitting and fitting >= min(most, 1.5 * rows) else None


class Work(NamedTuple):
    trials: int  # that each search may have begun
    ends_search: bool  # there
    seeds: dict[str, int]  # that each arm may have begun, by its key


def next_work(
    plan: Plan, runs: Iterable[Run], seconds_left: float, slots: int, load: float = 1
) -> Work:
    """Say how far the runs may go. `load` is how much other programs slow this machine."""
    runs = list(runs)
    forecast, trials = Forecast(plan, runs, slots, load), [r for r in runs if r.stage == "trial"]
    begun = Counter((run.task, run.objective, run.search) for run in trials)
    searches = [(a, begun[a.task, a.objective, n]) for a in plan.arms for n in range(a.searches)]
    unfinished = [count for arm, count in searches if count < arm.trials]
    # Searches take turns, so that all get as many trials. One trial alone would choose nothing.
    count = max([fewest_trials(plan), *unfinished])
    goes_on = bool(unfinished) and count > min(unfinished)
    if unfinished and not goes_on and fits(forecast, seconds_left, max(2, count + 1)):
        count, goes_on = max(2, count + 1), True
    # An estimate ends no search while trials are about to measure the pace.
    goes_on |= not forecast.is_measured and any(not run.ended for run in trials)
    return Work(count, not goes_on, _seeds_that_fit(plan, runs, forecast, count, seconds_left))


def work_to_come(plan: Plan, runs: Sequence[Run], seconds_left: float) -> Work:
    """Say how far `next_work` will let the runs go in the end, if their pace holds."""
    work = next_work(plan, runs, seconds_left, plan.resources.concurrency)
    forecast, counts = Forecast(plan, runs), range(1, max(arm.trials for arm in plan.arms) + 1)
    fitting = bisect(counts, False, key=lambda count: not fits(forecast, seconds_left, count))
    return work._replace(trials=max(work.trials, fitting))


def must_end(forecast: Forecast, seconds_left: float, load: float) -> bool:
    """Whether the time that is left is needed to ship the best model so far."""
    return seconds_left < load * forecast.ending()


def fits(
    forecast: Forecast,
    seconds_left: float,
    trials: int | None,
    seeds: dict[str, int] | None = None,
) -> bool:
    return needed(forecast, trials, seeds) <= seconds_left


def needed(forecast: Forecast, trials: int | None, seeds: dict[str, int] | None = None) -> float:
    return _MARGIN * (forecast.runs(trials, seeds) + forecast.ending())


def fewest_trials(plan: Plan) -> int:
    """Seeds need no search where there is a point to begin with."""
    return int(any(arm.grid and arm.first is None for arm in plan.arms))


def fewest_seeds(plan: Plan, forecast: Forecast, count: int) -> dict[str, int]:
    """Give each task's cheapest objective so many seeds, and the others none."""
    cheapest = {a.task: a.key for a in sorted(plan.reported_arms, key=forecast.pace, reverse=True)}
    return {arm.key: count * (arm.key in cheapest.values()) for arm in plan.arms}


def _seeds_that_fit(
    plan: Plan, runs: Sequence[Run], forecast: Forecast, trials: int, seconds_left: float
) -> dict[str, int]:
    """First a model for each task, then two seeds for each verdict, and then the rest in turns."""
    most = len(plan.seeds)
    if fits(forecast, seconds_left, trials):
        return dict.fromkeys((arm.key for arm in plan.arms), most)
    seeds = {arm.key: 0 for arm in plan.arms}
    for run in (run for run in runs if run.stage == "seed"):
        key = f"{run.task}/{run.objective}"
        seeds[key] = max(seeds[key], run.seed + 1)
    keys = [arm.key for arm in sorted(plan.reported_arms, key=forecast.pace)]
    first = fewest_seeds(plan, forecast, 1)
    # A task's first seed needs no margin, since the time has no better use.
    wishes = [(key, 1, _MARGIN * seconds_left) for key in keys if first[key]]
    counts = range(min(FEWEST_SEEDS, most), most + 1)
    for key, count, seconds in wishes + [(key, n, seconds_left) for n in counts for key in keys]:
        if count > seeds[key] and fits(forecast, seconds, trials, seeds | {key: count}):
            seeds[key] = count
    return seeds


def can_end(estimate: Estimate, limits: Limits) -> bool:
    return (
        estimate.state_bytes <= limits.state_bytes
        and estimate.states <= _FOR_STATES * limits.seconds
        and estimate.least <= _FOR_ALL * limits.seconds
    )


def _with_ample_rows(option: Option, price: Price, limits: Limits, rows: int) -> Option:
    """Sample large data until all seeds fit, so that more rows never cost a candidate its place."""
    for sampled in [option, *_fewer_rows(option, rows, AMPLE_ROWS)]:
        estimate = price(sampled)
        in_time = can_end(estimate, limits) and estimate.seeds <= _FOR_ALL * limits.seconds
        if in_time or (not limits.is_firm and estimate.state_bytes <= limits.state_bytes):
            break
    return sampled


def _smaller(option: Option, price: Price, limits: Limits, rows: int) -> Iterator[Option]:
    """Take fewer tokens, then fewer layers, and then fewer rows. Layers save no memory."""
    yield option
    while not limits.keeps_tokens and option.most_tokens > _FEWEST_TOKENS:
        yield (option := replace(option, most_tokens=option.most_tokens // 2))
    for sampled in _fewer_rows(option, option.most_rows or rows, _FEWEST_ROWS):
        if price(option).state_bytes <= limits.state_bytes:
            break
        yield (option := sampled)
    fewest_layers = max(FEWEST_LAYERS, option.trained)
    while limits.is_firm and not limits.keeps_layers and option.layers > fewest_layers:
        if can_end(price(option)._replace(state_bytes=0), limits):
            break
        yield (option := replace(option, layers=option.layers - 1))
    yield from _fewer_rows(option, option.most_rows or rows, _FEWEST_ROWS)


def _fewer_rows(option: Option, rows: int, fewest: int) -> Iterator[Option]:
    while rows > fewest:
        yield replace(option, most_rows=(rows := max(fewest, int(0.9 * rows))))
