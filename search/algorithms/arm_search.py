"""The search of one arm: which run comes next, and when each one should end."""

from collections.abc import Sequence

from infotune.config import Point
from infotune.scoring.metrics import WORST_SCORE
from infotune.search.algorithms.asha import is_hopeless, should_prune
from infotune.search.algorithms.decision import Decision
from infotune.search.algorithms.sampler import SAMPLERS
from infotune.study.plan import Arm
from infotune.study.runs import Run, Stage, best_on_validation

# Trials train with this plus the search seed, so that no lucky trial is also a reported seed.
TRIAL_SEED_OFFSET = 10_000


class ArmSearch:
    """Runs an arm's trials, and then the winner's seeds.

    `earlier` holds the runs of a study that is being resumed. The unfinished ones go first.
    `siblings` is the list of the arm's independent searches, to which the caller adds this one.
    """

    def __init__(
        self,
        arm: Arm,
        search_seed: int,
        seeds: list[int],
        earlier: Sequence[Run] = (),
        siblings: "list[ArmSearch] | None" = None,
    ) -> None:
        self.number = len(siblings or [])
        self._siblings = [self] if siblings is None else siblings
        search_seed += self.number
        self.arm = arm
        self.trials = [run for run in earlier if run.stage == "trial"]
        self.reruns = [run for run in earlier if run.stage == "seed"]
        self._seeds = self._all_seeds = seeds
        self._trial_seed = TRIAL_SEED_OFFSET + search_seed
        self._sampler = SAMPLERS[arm.sampler](arm.grid, arm.trials, search_seed, arm.starts)
        self._waiting = [run for run in earlier if not run.ended]
        self._open_trials = len(self.trials)
        self._choice: list[Point | None] = []  # once the search has ended
        for trial in self.trials:
            self._sampler.mark_tried(trial.settings)
            self.observe(trial)

    @property
    def searching(self) -> bool:
        return bool(self._open_trials) or len(self.trials) < self.arm.trials

    @property
    def exhausted(self) -> bool:
        """Whether no further run will start, unless a running one is requeued."""
        if self.searching or self._outdated():
            return False
        return self._chosen() is None or not (self._waiting or self._missing_seeds())

    @property
    def wanted_slots(self) -> int:
        if self.searching:
            left = self._open_trials + self.arm.trials - len(self.trials)
            return min(left, self.arm.trials_at_once)
        unended = sum(not run.ended for run in self.reruns)
        return 0 if self._chosen() is None else unended + len(self._missing_seeds())

    def next_trial(self, most: int | None = None) -> Run | None:
        """Return a trial to train, unless that would make more than `most`, or too many at once."""
        if waiting := self._take_waiting("trial"):
            return waiting
        if len(self.trials) >= min(self.arm.trials, most or self.arm.trials):
            return None
        if self._open_trials >= self.arm.trials_at_once:
            return None
        point = self._sampler.ask()
        assert point is not None, "a plan never has more trials than points"
        # A record that was copied from the storage may have a gap.
        numbers = (trial.number for search in self._siblings for trial in search.trials)
        number = max(numbers, default=0) + 1
        self.trials.append(self._run("trial", number, self._trial_seed, point | self.arm.fixed))
        self._open_trials += 1
        return self.trials[-1]

    def next_seed(self) -> Run | None:
        """Return the next seed to train, or None while trials still run or when none is left."""
        if self.searching or self._chosen() is None:
            return None
        if waiting := self._take_waiting("seed"):
            return waiting
        return self._begin_seed(missing[0]) if (missing := self._missing_seeds()) else None

    def epochs_waiting(self) -> list[int]:
        """List the epochs left for each seed that is waiting for a worker."""
        if self.searching or (settings := self._chosen()) is None or self._outdated():
            return []
        unbegun = [int(settings["epochs"])] * len(self._missing_seeds())
        return unbegun + [run.epochs_left for run in self._waiting]

    def longest_seed(self) -> Run | None:
        """Return the waiting seed that has the most epochs left."""
        if missing := self._missing_seeds():
            return self._begin_seed(missing[0])
        self._waiting.sort(key=lambda run: run.epochs_left, reverse=True)
        return self._take_waiting("seed")

    def drop_outdated(self) -> list[Run]:
        """Remove and return the seeds whose settings an extended search has beaten."""
        outdated = self._outdated()
        self.reruns = [run for run in self.reruns if run not in outdated]
        self._waiting = [run for run in self._waiting if run not in outdated]
        return outdated

    def decide(self, run: Run, finished: bool) -> Decision:
        """Say what should follow the run's latest score, and change nothing."""
        if finished:
            return Decision.COMPLETE
        if run.stage == "trial" and self._falls_behind(run):
            return Decision.PRUNE
        return Decision.CONTINUE

    def observe(self, run: Run) -> None:
        """Learn from a run that has a new epoch or has failed."""
        if run.stage != "trial":
            return
        self._open_trials -= run.ended
        if run.ended or self._has_reached_a_rung(run):
            # A failure counts as the worst score, so that the sampler steers away from it.
            self._sampler.tell(run.settings, WORST_SCORE if run.merit is None else run.merit)

    def requeue(self, run: Run) -> None:
        self._waiting.append(run)

    def end_search(self, trials: int) -> None:
        """Begin no more than so many trials, for the time limit."""
        if trials < self.arm.trials:
            changes = {"trials": trials, "trials_asked": self.arm.trials_asked or self.arm.trials}
            self.arm = self.arm.model_copy(update=changes)

    def allow_seeds(self, count: int) -> None:
        """Begin only those of its seeds that are among the study's first `count`."""
        self._seeds = [seed for seed in self._all_seeds if seed < count]

    def _falls_behind(self, trial: Run) -> bool:
        arm = self.arm
        if not trial.epochs:
            return is_hopeless(trial, self.trials, arm.early_margin)
        return should_prune(trial, self.trials, arm.rungs, arm.margin, arm.counts_gain)

    def _begin_seed(self, seed: int) -> Run:
        self.reruns.append(self._run("seed", seed, seed, self._chosen() or {}))
        return self.reruns[-1]

    def _take_waiting(self, stage: Stage) -> Run | None:
        for place, run in enumerate(self._waiting):
            if run.stage == stage:
                return self._waiting.pop(place)
        return None

    def _has_reached_a_rung(self, running: Run) -> bool:
        """Return whether a running trial's score should already guide the sampler.

        With many workers, most points are chosen before the trials beside them have ended.
        """
        return bool(self.arm.rungs) and len(running.epochs) >= self.arm.rungs[0]

    def _chosen(self) -> Point | None:
        if not self._choice:
            winner = best_on_validation(self.trials)
            self._choice = [
                (winner.settings if winner else None) if self.trials else self.arm.first_settings
            ]
        return self._choice[0]

    def _outdated(self) -> list[Run]:
        return [] if self.searching else [r for r in self.reruns if r.settings != self._chosen()]

    def _missing_seeds(self) -> list[int]:
        started = {run.seed for run in self.reruns}
        return [seed for seed in self._seeds if seed not in started]

    def _run(self, stage: Stage, number: int, seed: int, settings: Point) -> Run:
        return Run(
            task=self.arm.task,
            objective=self.arm.objective,
            stage=stage,
            number=number,
            seed=seed,
            search=self.number,
            settings=settings,
        )
