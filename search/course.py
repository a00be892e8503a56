"""The course of one arm: which run comes next, and when each one ends. Knows nothing of Ray."""

from infotune.config import Point
from infotune.search.sampler import Sampler
from infotune.search.scheduler import should_prune
from infotune.study.plan import Arm
from infotune.study.runs import Epoch, Run, Stage, best_on_validation
from infotune.tasks.metrics import WORST_SCORE

# Trials train with this plus the search seed, so that no lucky trial is also a reported seed.
TRIAL_SEED_OFFSET = 10_000


class Course:
    def __init__(self, arm: Arm, search_seed: int, seeds: list[int]) -> None:
        self.arm = arm
        self.trials: list[Run] = []
        self.reruns: list[Run] = []
        self._seeds = seeds
        self._trial_seed = TRIAL_SEED_OFFSET + search_seed
        self._sampler = Sampler(arm.grid, arm.trials, search_seed, arm.first)

    @property
    def exhausted(self) -> bool:
        """Whether no further run will ever start."""
        if self._searching():
            return False
        return self._chosen() is None or len(self.reruns) == len(self._seeds)

    def next_run(self) -> Run | None:
        """A run to start now. None while the last trials are still running, and at the end."""
        if len(self.trials) < self.arm.trials:
            point = self._sampler.ask()
            assert point is not None, "a plan never has more trials than points"
            settings = point | self.arm.fixed
            self.trials.append(self._run("trial", len(self.trials) + 1, self._trial_seed, settings))
            return self.trials[-1]
        if self._searching() or self.exhausted:
            return None
        seed = self._seeds[len(self.reruns)]
        self.reruns.append(self._run("seed", seed, seed, self._chosen() or {}))
        return self.reruns[-1]

    def record(self, run: Run, epoch: Epoch, finished: bool) -> None:
        """Add an epoch. The run's status then says whether it goes on."""
        run.epochs.append(epoch)
        if finished:
            run.status = "completed"
        elif run.stage == "trial" and should_prune(run, self.trials, self.arm.rungs):
            run.status = "pruned"
        self._tell_if_ended(run)

    def fail(self, run: Run, reason: str) -> None:
        run.status, run.reason = "failed", reason
        self._tell_if_ended(run)

    def _tell_if_ended(self, run: Run) -> None:
        if run.stage == "trial" and run.status != "running":
            # A failure counts as the worst score, so that TPE steers away from it.
            score = run.validation_score
            self._sampler.tell(run.settings, WORST_SCORE if score is None else score)

    def _searching(self) -> bool:
        running = any(trial.status == "running" for trial in self.trials)
        return running or len(self.trials) < self.arm.trials

    def _chosen(self) -> Point | None:
        if not self.arm.trials:
            return self.arm.fixed
        winner = best_on_validation(self.trials)
        return winner.settings if winner else None

    def _run(self, stage: Stage, number: int, seed: int, settings: Point) -> Run:
        return Run(
            task=self.arm.task,
            objective=self.arm.objective,
            stage=stage,
            number=number,
            seed=seed,
            settings=settings,
        )
