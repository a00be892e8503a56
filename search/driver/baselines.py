"""Score the baselines that a study asks for and does not have yet."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from infotune.baselines.chat import ChatClient, ChatError
from infotune.baselines.fitted import Fitted
from infotune.baselines.frozen import fit_frozen_baseline, mean_states, rows_used
from infotune.baselines.tfidf import fit_tfidf
from infotune.baselines.words import fit_word_baseline
from infotune.baselines.zero_shot import score_zero_shot
from infotune.data.dataset import SPLITS
from infotune.heartbeat import AbandonedError, Result, call_until
from infotune.messages import user_log
from infotune.search.budget import TimeBudget
from infotune.search.driver.lifecycle import Callbacks, RunContext
from infotune.search.engine.inputs import SharedInputs, chunks_by_length
from infotune.search.forecast import Forecast
from infotune.search.workers import Call
from infotune.study.files import write_arrays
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
                _save(study, [_frozen(task, context, inputs, check)])
            elif name == "tfidf":
                _save(study, _tfidfs(task, context, own))
            else:
                fit = partial(_fit, name, task, study, context, callbacks.interruption.check)
                study.save_baseline(_within(own, fit))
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


def _within(budget: TimeBudget, fit: Callable[[], Result]) -> Result:
    return call_until(fit, budget.is_spent) if budget.is_limited else fit()


def _save(study: Study, members: list[Fitted]) -> None:
    """Keep each as a possible member, and record the best on validation as the baseline."""
    task = members[0].baseline.task
    for each in members if study.plan.ensemble else []:
        write_arrays(study.baseline_weights_file(task, each.name), each.weights)
        study.save_outputs(f"{task}/{each.name}", each.outputs)
    merit, baselines = study.plan.tasks[task].target.merit, [each.baseline for each in members]
    study.save_baseline(max(baselines, key=lambda each: merit(each.validation_score or 0)))


def _tfidfs(task: str, context: RunContext, budget: TimeBudget) -> list[Fitted]:
    """Fit it on the backbone's tokens and then, if the time allows, on characters."""
    prepared = context.prepared
    fit = partial(fit_tfidf, prepared.datasets[task], prepared.backbones[task].tokenizer)
    tokens = _within(budget, fit)
    try:
        return [tokens, _within(budget, partial(fit, "characters", like=tokens.baseline))]
    except AbandonedError:
        user_log.info(f"the time limit leaves no room to try TF-IDF on characters for {task}.")
        return [tokens]


def _fit(name: str, task: str, study: Study, context: RunContext, check: Call) -> Baseline:
    dataset, plan = context.prepared.datasets[task], context.prepared.plan
    if name == "llm" and plan.llm:
        client = ChatClient(plan.llm, context.budget.clock)
        return score_zero_shot(dataset, client, study.answers_file(task), check)
    return fit_word_baseline(name, dataset, check)


def _frozen(task: str, context: RunContext, inputs: SharedInputs, check: Call) -> Fitted:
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
    # Test rows keep float32, so that the saved model repeats their predictions.
    precision = "bfloat16" if plan.trains_in_bfloat16 else "auto"
    how = {s: (resources.device_type, "float32" if s == "test" else precision) for s in SPLITS}
    calls = (
        partial(mean_states, inputs.models[task], inputs.deepest(view, split), rows, *how[split])
        for split, rows, _ in parts
    )
    width = prepared.backbone.model.config.hidden_size
    features = {split: np.empty((len(rows), width), np.float32) for split, rows in used.items()}
    for (split, _, places), found in zip(parts, workers.map(calls, resources, check), strict=True):
        features[split][places] = found
    fit = partial(fit_frozen_baseline, prepared.datasets[task], plan.model, features, used["train"])
    fitted: Fitted
    [fitted] = workers.map([fit], resources, check)
    seconds = round(time.perf_counter() - began, 2)
    return fitted._replace(baseline=fitted.baseline.model_copy(update={"seconds": seconds}))
