"""Learn spaces/portfolio.yaml from the recorded trials, and test it on data sets that it never saw.

    python benchmarks/portfolio.py          # leaves out each data set in turn
    python benchmarks/portfolio.py --write  # learns from all of them

As in auto-sklearn and AutoGluon, each next point is the one that most raises the best validation
score so far, on average over the data sets. Test scores choose nothing.
"""

import argparse
import statistics
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from record_trials import CANDIDATES, EARLY_RUNGS, FOLDER, candidates, read_trials

from infotune.search.algorithms.arm_search import ArmSearch
from infotune.search.algorithms.decision import carry_out
from infotune.spaces.portfolio import FILE, Moves, moved
from infotune.study.plan import Arm
from infotune.study.runs import EarlyScore, Epoch, Run

LENGTH = 8
_HEADER = """\
# The first points of a search under `practical`, in order. `benchmarks/portfolio.py` writes this.
# Each number moves a setting by so many places from its default, along its values in rising order.
"""

Trial = dict[str, Any]  # as recorded


class Outcome(NamedTuple):
    regret: float  # on validation, below the best trial that was recorded
    test_gain: float  # over the first trial
    epochs: float


@dataclass(frozen=True)
class Record:
    """One objective's trials on one data set."""

    arm: Arm
    trials: list[Trial]
    plain_search: list[Trial]

    def trial(self, moves: Moves) -> Trial:
        point = moved(self.arm.grid, self.arm.first_settings, moves)
        return next(trial for trial in self.trials if trial["point"] == point)

    def outcome(self, trials: list[Trial], epochs: float) -> Outcome:
        best, choice = max(map(score, self.trials + self.plain_search)), max(trials, key=score)
        return Outcome(best - score(choice), choice["test"] - trials[0]["test"], epochs)

    def plainly(self, count: int) -> Outcome:
        trials = self.plain_search[:count]
        return self.outcome(trials, sum(len(trial["validation"]) for trial in trials))

    def searched(self, portfolio: list[Moves], count: int) -> Outcome:
        """Play the first points through the product's own search, with its pruning."""
        first, *others = [*{id(trial): trial for trial in map(self.trial, portfolio)}.values()]
        trials = [first, *others][:count]
        changes = {"portfolio": [trial["point"] for trial in others], "trials": len(trials)}
        search = ArmSearch(self.arm.model_copy(update=changes), 0, [])
        runs = [_played(search, trial) for trial in trials]
        ended = [t for t, run in zip(trials, runs, strict=True) if run.status == "completed"]
        epochs = sum(run.stopped_at.rung if run.stopped_at else len(run.epochs) for run in runs)
        return self.outcome(ended, epochs)


def score(trial: Trial) -> float:
    return trial["validation"][trial["best_epoch"][-1] - 1]


def _played(search: ArmSearch, trial: Trial) -> Run:
    run = search.next_trial()
    assert run, "the search has a trial for each"
    early = [
        EarlyScore(rung=rung, steps=0, score=merit, merit=merit)
        for rung, merit in zip(EARLY_RUNGS, trial["early"], strict=True)
        if rung in search.arm.rungs
    ]
    blanks: dict[str, Any] = {"losses": {}, "validation_loss": 0, "metrics": {}, "seconds": 1}
    epochs = [
        Epoch(number=number, score=merit, best_epoch=best, **blanks)
        for number, (merit, best) in enumerate(
            zip(trial["validation"], trial["best_epoch"], strict=True), 1
        )
    ]
    scores: list[Any] = [*early, *epochs]
    for each in scores:
        (run.epochs if isinstance(each, Epoch) else run.early_scores).append(each)
        carry_out(search.decide(run, each is epochs[-1]), run)
        search.observe(run)
        if run.ended:
            break
    return run


def records_of(objective: str) -> dict[str, Record]:
    records = {}
    for file in sorted(FOLDER.glob("*.jsonl")):
        lines = [line for line in read_trials(file.stem) if line["objective"] == objective]
        whole = {key: line[key] for line in lines for key in ("arm", "plain_search") if key in line}
        if len(whole) == 2:
            arm = Arm(**whole["arm"], departures=[])
            records[file.stem] = Record(
                arm, [e for e in lines if "point" in e], whole["plain_search"]
            )
    return records


def learnt(records: list[Record]) -> list[Moves]:
    """The defaults come first. Between points that add as much, the better one on average wins.

    The candidates were drawn on the grids for classes, which the prior correction tells.
    """
    drawn = candidates(next(each.arm for each in records if each.arm.fixed["prior_correction"]))
    scores = np.array([[score(record.trial(moves)) for record in records] for moves in drawn])
    chosen = [0]
    while len(chosen) < LENGTH:
        with_each = np.maximum(scores, scores[chosen].max(axis=0)).mean(axis=1)
        order = np.lexsort((-scores.mean(axis=1), -with_each))
        chosen.append(next(place for place in order.tolist() if place not in chosen))
    return [drawn[place] for place in chosen]


def left_out(records: dict[str, Record]) -> dict[str, list[Outcome]]:
    outcomes: dict[str, list[Outcome]] = {}
    for name, record in records.items():
        portfolio = learnt([each for other, each in records.items() if other != name])
        ways = {"the first trial alone": record.plainly(1)}
        ways |= {f"plain search, {count} trials": record.plainly(count) for count in (5, 16)}
        ways |= {f"portfolio, {n} trials": record.searched(portfolio, n) for n in (5, LENGTH)}
        for way, outcome in ways.items():
            outcomes.setdefault(way, []).append(outcome)
    return outcomes


def show(title: str, outcomes: dict[str, list[Outcome]]) -> None:
    print(f"\n{title:26}{'regret':>14}{'test gain':>14}{'epochs':>14}")
    for way, own in outcomes.items():
        cells = (
            f"{statistics.fmean(each):.2f} ± {statistics.stdev(each) / len(each) ** 0.5:.2f}"
            for each in zip(*own, strict=True)
        )
        print(f"{way:26}" + "".join(f"{cell:>14}" for cell in cells))


def as_yaml(records: dict[str, dict[str, Record]]) -> str:
    lines = []
    for objective, own in records.items():
        points = (
            ", ".join(f"{n}: {m}" for n, m in each.items()) for each in learnt([*own.values()])
        )
        lines += [f"{objective}:", *(f"  - {{{point}}}" for point in points)]
    return _HEADER + "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    records = {objective: records_of(objective) for objective in CANDIDATES}
    if parser.parse_args().write:
        FILE.write_text(as_yaml(records), "utf-8")
        return
    together: dict[str, list[Outcome]] = {}
    for objective, own in records.items():
        show(f"{objective}, {len(own)} data sets", outcomes := left_out(own))
        for way, found in outcomes.items():
            together.setdefault(way, []).extend(found)
    show("all three", together)


if __name__ == "__main__":
    main()
