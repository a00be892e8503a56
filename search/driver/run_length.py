"""Spend spare time on longer runs, as long as validation says that they pay."""

from functools import partial

from infotune.config import Settings
from infotune.messages import user_log
from infotune.models.description import known_settings
from infotune.search.driver.lifecycle import Callbacks, RunContext
from infotune.search.engine.inputs import SharedInputs
from infotune.search.plan.prepared import View
from infotune.search.plan.probe import Tried, among_the_best, merged, try_settings
from infotune.search.schedule import policy
from infotune.study.folder import Study
from infotune.study.plan import Plan
from infotune.trainables.training.states import cached_depth


def lengthen_runs(
    study: Study, context: RunContext, callbacks: Callbacks, inputs: SharedInputs
) -> None:
    """Call it before the first run, so that all runs have the same length."""
    prepared, best = context.prepared, None

    def tried(plan: Plan) -> Tried | None:
        callbacks.progress.doing(f"trying runs of {plan.steps:,} steps")
        found: list[Tried] = []
        for task, dataset in prepared.datasets.items():
            point = next(arm for arm in plan.arms if arm.task == task).first_settings
            data = inputs.data(View.of(task, point), cached_depth(prepared.backbone.model, point))
            how = dataset.splits["validation"].labels, known_settings(Settings, point)
            call = partial(
                try_settings, inputs.models[task], data, *how, plan.resources.device_type
            )
            found += context.executor.map([call], plan.resources, callbacks.interruption.check)
        targets = [dataset.target for dataset in prepared.datasets.values()]
        return merged(found, targets) if all(found) else None

    for longer in context.longer:
        plan = study.plan
        if not policy.has_time_to_try(longer, context.budget.left()):
            return
        if not ((best := best or tried(plan)) and (new := tried(longer))):
            return  # the trials will tell the user of the divergence
        pays = 0 not in among_the_best([best, new])
        found = (
            f"Runs of {longer.steps:,} steps score {new.score:.3g} on validation, against "
            f"{best.score:.3g} for {plan.steps:,}, so "
            f"{'all runs are that long' if pays else 'they are not clearly better'}."
        )
        user_log.info(found[0].lower() + found[1:])
        changes = (
            {"arms": longer.arms, "steps": longer.steps} if pays else {"longer_did_not_pay": True}
        )
        study.update_plan(reasons=[*plan.reasons, found], **changes)
        if not pays:
            return
        best = new
