"""Score the baselines that a study asks for and does not have yet."""

from collections.abc import Callable, Mapping
from functools import partial

import torch

from infotune.baselines.chat import ChatClient, ChatError
from infotune.baselines.frozen import fit_frozen_baseline
from infotune.baselines.tfidf import fit_baseline
from infotune.baselines.words import fit_word_baseline
from infotune.baselines.zero_shot import score_zero_shot
from infotune.heartbeat import AbandonedError, call_until
from infotune.messages import user_log
from infotune.search.driver.lifecycle import Callbacks, RunContext
from infotune.search.forecast import Forecast
from infotune.search.plan.prepare import cpu_has_bfloat16
from infotune.search.plan.prepared import View
from infotune.study.folder import Study
from infotune.study.runs import Baseline
from infotune.trainables.data import Tokens

_SHARE_OF_SPARE_TIME = 0.5  # for all baselines together
_LEAST_SECONDS = 5  # for each
TokensOf = Callable[[View], Mapping[str, Tokens]]


def fit_baselines(
    wanted: list[tuple[str, str]],
    study: Study,
    context: RunContext,
    callbacks: Callbacks,
    tokens_of: TokensOf,
) -> None:
    """Fit each task's baseline of that name, unless it would take the time of the runs."""
    budget = context.budget
    spare = budget.left() - Forecast(study.plan, study.runs.values()).least()
    share = budget.part(_SHARE_OF_SPARE_TIME * spare)
    for task, name in wanted:
        callbacks.progress.doing(f"fitting the baseline {name} for {task}")
        fit = partial(_fit, name, task, study, context, callbacks, tokens_of)
        own = budget.part(max(share.left(), _LEAST_SECONDS))
        try:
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
    torch.cuda.empty_cache()  # the workers need the GPU's memory


def _fit(
    name: str,
    task: str,
    study: Study,
    context: RunContext,
    callbacks: Callbacks,
    tokens_of: TokensOf,
) -> Baseline:
    prepared, check = context.prepared, callbacks.interruption.check
    dataset, plan = prepared.datasets[task], prepared.plan
    if name == "tfidf":
        return fit_baseline(dataset)
    if name == "frozen":
        device = torch.device(plan.resources.device_type if torch.cuda.is_available() else "cpu")
        bfloat16 = plan.trains_in_bfloat16 and cpu_has_bfloat16()
        backbone, tokens = prepared.backbones[task], tokens_of(prepared.longest_view(task))
        return fit_frozen_baseline(dataset, backbone, tokens, device, bfloat16)
    if name == "llm" and plan.llm:
        client = ChatClient(plan.llm, context.budget.clock)
        return score_zero_shot(dataset, client, study.answers_file(task), check)
    return fit_word_baseline(name, dataset, check)
