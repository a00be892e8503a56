"""Score the baselines that a study asks for and does not have yet."""

import time
from functools import partial
from typing import cast

import numpy as np

from infotune.baselines.chat import ChatClient, ChatError
from infotune.baselines.frozen import fit_frozen_baseline, mean_states, rows_used
from infotune.baselines.tfidf import fit_baseline
from infotune.baselines.words import fit_word_baseline
from infotune.baselines.zero_shot import score_zero_shot
from infotune.data.dataset import SPLITS
from infotune.heartbeat import AbandonedError, call_until
from infotune.messages import user_log
from infotune.search.budget import TimeBudget
from infotune.search.driver.lifecycle import Callbacks, RunContext
from infotune.search.engine.inputs import SharedInputs, chunks_by_length
from infotune.search.forecast import Forecast
from infotune.search.workers import Call
from infotune.study.folder import Study
from infotune.study.runs import Baseline

_SHARE_OF_SPARE_TIME = 0.5  # for all baselines together
_LEAST_SECONDS = 5  # for each


def fit_baselines(
    wanted: list[tuple[str, str]],
    study: Study,
    context: RunContext,
    callbacks: Callbacks,
    inputs: SharedInputs | None = None,
) -> None:
    """Fit each task's baseline of that name, unless it would take the time of the runs.

    Only `frozen` uses the backbone, so it alone needs the workers and their `inputs`.
    """
    budget = context.budget
    spare = budget.left() - Forecast(study.plan, study.runs.values()).least()
    share = budget.part(_SHARE_OF_SPARE_TIME * spare)
    for task, name in wanted:
        callbacks.progress.doing(f"fitting the baseline {name} for {task}")
        own = budget.part(max(share.left(), _LEAST_SECONDS))

        def check(own: TimeBudget = own) -> None:
            callbacks.interruption.check()
            if own.is_spent():
                raise AbandonedError

        try:
            if inputs:
                study.save_baseline(_frozen(task, context, inputs, check))
            else:
                fit = partial(_fit, name, task, study, context, callbacks.interruption.check)
                study.save_baseline(call_until(fit, own.is_spent) if own.is_limited else fit())
        except ChatError as error:  # the report will name it as missing
            user_log.warning(
                f"{error}. The study goes on, and `{study.resume_command}` asks again."
            )
        except AbandonedError:
            user_log.warning(
                f"the baseline {name} for {task} is left out, since it would use up the time "
                f"limit. `{study.resume_command}` adds it later."
            )
        callbacks.interruption.check()


def _fit(name: str, task: str, study: Study, context: RunContext, check: Call) -> Baseline:
    dataset, plan = context.prepared.datasets[task], context.prepared.plan
    if name == "tfidf":
        return fit_baseline(dataset)
    if name == "llm" and plan.llm:
        client = ChatClient(plan.llm, context.budget.clock)
        return score_zero_shot(dataset, client, study.answers_file(task), check)
    return fit_word_baseline(name, dataset, check)


def _frozen(task: str, context: RunContext, inputs: SharedInputs, check: Call) -> Baseline:
    prepared, began = context.prepared, time.perf_counter()
    plan, view, workers = prepared.plan, prepared.longest_view(task), context.executor
    resources, tokens = plan.resources, prepared.tokens[view]
    used = {split: np.arange(len(tokens[split])) for split in SPLITS}
    used["train"] = rows_used(tokens["train"])
    parts = [
        (split, rows[places], places)
        for split, rows in used.items()
        for places in chunks_by_length(tokens[split].lengths[rows], resources.device_type)
    ]
    how = resources.device_type, plan.trains_in_bfloat16
    calls = (
        partial(mean_states, inputs.models[task], inputs.deepest(view, split), rows, *how)
        for split, rows, _ in parts
    )
    width = prepared.backbone.model.config.hidden_size
    features = {split: np.empty((len(rows), width), np.float32) for split, rows in used.items()}
    for (split, _, places), found in zip(parts, workers.map(calls, resources, check), strict=True):
        features[split][places] = found
    fit = partial(fit_frozen_baseline, prepared.datasets[task], plan.model, features, used["train"])
    [baseline] = workers.map([fit], resources, check)
    seconds = round(time.perf_counter() - began, 2)
    return cast(Baseline, baseline).model_copy(update={"seconds": seconds})
