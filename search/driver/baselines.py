"""Score the baselines that a study asks for and does not have yet."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np

from infotune.baselines.chat import ChatClient, ChatError
from infotune.baselines.fitted import Fitted
from infotune.baselines.frozen import fit_frozen_baseline, mean_states, names_as_texts, rows_used
from infotune.baselines.tfidf import fit_tfidf, most_rows
from infotune.baselines.words import fit_word_baseline
from infotune.baselines.zero_shot import score_zero_shot
from infotune.config import Target
from infotune.data.dataset import SPLITS, Split
from infotune.heartbeat import AbandonedError, in_threads
from infotune.messages import user_log
from infotune.models.tfidf import Units
from infotune.search.driver.lifecycle import Callbacks, RunContext
from infotune.search.engine.inputs import SharedInputs, chunks_by_length
from infotune.search.schedule import policy
from infotune.search.schedule.budget import TimeBudget
from infotune.search.workers import Call
from infotune.study.files import write_arrays
from infotune.study.folder import Study
from infotune.study.runs import Baseline
from infotune.trainables.data import tokenize
from infotune.trainables.worker.memory import return_freed_memory
from infotune.trainables.worker.shared import SharedTokens

_FIRST_ROWS = 25_000  # of TF-IDF, on which it chooses its settings
_NAME_TOKENS = 32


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
    for task, name in wanted:
        callbacks.progress.doing(f"fitting the baseline {name} for {task}")
        own = budget.part(policy.FOR_A_BASELINE * budget.left())

        def check(own: TimeBudget = own) -> None:
            callbacks.interruption.check()
            if own.is_spent():
                raise AbandonedError

        try:
            if inputs:
                _save(study, [_frozen(task, context, inputs, check)])
            elif name == "tfidf":
                for members in _tfidfs(task, context, check):
                    _save(study, members)
            else:
                fit = partial(_fit, name, task, study, context, callbacks.interruption.check)
                study.save_baseline(*in_threads([fit], 1, check))
        except ChatError as error:  # the report will name it as missing
            user_log.warning(
                f"{error}. The study goes on, and `{study.resume_command}` asks again."
            )
        except AbandonedError:
            if (task, name) not in study.baselines:
                user_log.warning(
                    f"the baseline {name} for {task} is left out, since it would use up the time "
                    f"limit. `{study.resume_command}` adds it later."
                )
        return_freed_memory()
        callbacks.interruption.check()


def _save(study: Study, members: list[Fitted]) -> None:
    """Keep each as a possible member, and record the best on validation as the baseline."""
    task = members[0].baseline.task
    for each in members:
        if study.plan.ensemble:
            write_arrays(study.baseline_weights_file(task, each.name), each.weights)
        study.save_outputs(f"{task}/{each.name}", each.outputs)
    study.save_baseline(max(members, key=partial(_merit, study.plan.tasks[task].target)).baseline)


def _tfidfs(task: str, context: RunContext, check: Call) -> Iterator[list[Fitted]]:
    """Fit it on tokens and on characters, and then on more rows. Yields the best ones so far."""
    prepared, budget, best = context.prepared, context.budget, dict[str, Fitted]()
    dataset, tokenizer = prepared.all_rows[task], prepared.backbones[task].tokenizer
    share = budget.part(policy.most_for_tfidf(budget.limit, len(prepared.all_rows)))
    most = {units: most_rows(dataset, units) for units in get_args(Units)}
    rows: dict[Units, int | None] = {units: min(_FIRST_ROWS, most[units]) for units in most}
    while wanted := [(units, count) for units, count in rows.items() if count]:
        for units, count in wanted:
            like = best["tokens"].baseline if best else None
            fit = partial(fit_tfidf, dataset, tokenizer, units, count, like)
            [new] = in_threads([fit], 1, check)
            old = best.get(units, new)
            better = max(new, old, key=partial(_merit, dataset.target))
            best[units] = better._replace(outputs=old.outputs | better.outputs)
            yield [*best.values()]
            left = share.left() / sum(map(bool, rows.values()))
            rows[units] = policy.more_rows(count, new.baseline.seconds, most[units], left)


def _merit(target: Target, fitted: Fitted) -> float:
    return target.merit(fitted.baseline.validation_score or 0)


def _fit(name: str, task: str, study: Study, context: RunContext, check: Call) -> Baseline:
    dataset, plan = context.prepared.all_rows[task], context.prepared.plan
    if name == "llm" and plan.llm:
        client = ChatClient(plan.llm, context.budget.clock)
        return score_zero_shot(dataset, client, study.answers_file(task), check)
    return fit_word_baseline(name, dataset, check)


def _frozen(task: str, context: RunContext, inputs: SharedInputs, check: Call) -> Fitted:
    prepared, began = context.prepared, time.perf_counter()
    plan, view, workers = prepared.plan, prepared.longest_view(task), context.executor
    resources, tokens = plan.resources, prepared.tokens[view]
    used = {split: np.arange(len(tokens[split])) for split in SPLITS}
    used["train"] = rows_used(tokens["train"], plan.frozen_tokens)
    dataset, shared = prepared.datasets[task], {s: inputs.deepest(view, s) for s in SPLITS}
    names = names_as_texts(dataset.target)
    used["names"] = order = np.arange(len(names))
    tokenizer = prepared.backbones[task].tokenizer
    tokens = tokens | {"names": tokenize(tokenizer, Split(names, None, order, order), _NAME_TOKENS)}
    shared["names"] = SharedTokens(workers.share(tokens["names"]))
    parts = [
        (split, rows[places], places)
        for split, rows in used.items()
        for places in chunks_by_length(tokens[split].lengths[rows], resources.device_type)
    ]
    how = {split: (resources.device_type, plan.precision_of_states(split)) for split in used}
    calls = (
        partial(mean_states, inputs.models[task], shared[split], rows, *how[split])
        for split, rows, _ in parts
    )
    width = prepared.backbone.model.config.hidden_size
    features = {split: np.empty((len(rows), width), np.float32) for split, rows in used.items()}
    for (split, _, places), found in zip(parts, workers.map(calls, resources, check), strict=True):
        features[split][places] = found
    splits = {**dataset.splits, "train": dataset.splits["train"].take(used["train"])}
    dataset = replace(dataset, splits=splits)
    fit = partial(fit_frozen_baseline, dataset, plan.model, features)
    fitted: Fitted
    [fitted] = workers.map([fit], resources, check)
    facts: dict[str, Any] = {"seconds": round(time.perf_counter() - began, 2)}
    if (count := len(dataset.trained_on)) < len(prepared.datasets[task].trained_on):
        facts["settings"] = fitted.baseline.settings | {"rows": count}
    return fitted._replace(baseline=fitted.baseline.model_copy(update=facts))
