"""How much each arm may train: its trials, its rungs, and later extensions."""

from collections import Counter

from infotune.data.dataset import Dataset
from infotune.errors import UsageError
from infotune.request.training import ResumeRequest, StudyRequest, seeds_for
from infotune.search.algorithms.asha import margin_for, rungs_for
from infotune.spaces.presets import Preset
from infotune.study.folder import Study
from infotune.study.plan import FINALISTS, WAVES, Arm, Plan
from infotune.study.runs import EARLY_ROWS

_EARLY_ERRORS = 2  # by which a trial must be behind within its first epoch


def trials_for(devices: float, preset: Preset) -> int:
    """Choose the trials of a search that has so many devices to itself."""
    return min(max(preset.trials, WAVES * int(devices)), preset.most_trials or preset.trials)


def with_budget(arm: Arm, request: StudyRequest, preset: Preset) -> Arm:
    """Give the arm its sampler, its number of trials, and the epochs at which they are pruned."""
    usual = preset.trials
    if request.sampler == "grid":
        if arm.points is None:
            raise UsageError(
                f"--sampler grid cannot try every point of {arm.objective}, whose space has a "
                "range of real numbers. List the values, or choose another sampler."
            )
        usual = arm.points
    rungs = []
    if request.pruner == "asha":
        rungs = rungs_for(arm.most_epochs, max(map(float, arm.values("warmup"))), preset.grace)
    trials = arm.trials_within(request.trials or usual)
    return arm.model_copy(
        update={
            "sampler": request.sampler,
            "trials": trials,
            "searches": request.searches,
            "finalists": FINALISTS,
            "rungs": rungs,
            "counts_gain": preset.grace is not None,
        }
    )


def suited_to(dataset: Dataset, arm: Arm, preset: Preset) -> Arm:
    """Margins follow the size of the validation split, and finalists need a test split."""
    rows = len(dataset.splits["validation"])
    changes = {
        "margin": margin_for(rows, preset.margin),
        "early_margin": margin_for(min(rows, EARLY_ROWS), _EARLY_ERRORS),
        "finalists": arm.finalists * dataset.has_test,
    }
    return arm.model_copy(update=changes)


def extended_plan(study: Study, request: ResumeRequest) -> Plan:
    """Return the study's plan with the totals that the flags of `resume` ask for."""
    plan = study.plan
    if request.seeds and request.seeds < len(plan.seeds):
        raise UsageError(f"the study has {len(plan.seeds)} seeds. --seeds can only raise that.")
    arms, seed_count = plan.arms, request.seeds
    if (request.trials or request.searches) and not any(a.trials or a.trials_asked for a in arms):
        raise UsageError("`infotune train` began this study, so it has no search to extend.")
    if (searches := request.searches or arms[0].searches) > 1 or arms[0].searches > 1:
        if searches < len(plan.seeds):
            raise UsageError(
                f"the study has {len(plan.seeds)} seeds, and each needs a search of its own. "
                "Give --searches at least that."
            )
        seed_count = seeds_for(searches, request.seeds)
        arms = [arm.model_copy(update={"searches": searches}) for arm in arms]
    if trials := request.trials:
        begun = Counter(
            (r.task, r.objective, r.search) for r in study.runs.values() if r.stage == "trial"
        )
        if trials < (started := max(begun.values(), default=0)):
            raise UsageError(f"the study has begun {started} trials. Give --trials at least that.")
        arms = [
            arm.model_copy(update={"trials": arm.trials_within(trials), "trials_asked": None})
            for arm in arms
        ]
    seeds = list(range(seed_count)) if seed_count else plan.seeds
    asked = plan.seeds_asked if len(seeds) < (plan.seeds_asked or 0) else None
    return plan.model_copy(update={"arms": arms, "seeds": seeds, "seeds_asked": asked})
