"""Score the baselines that a study asks for and does not have yet."""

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
from infotune.search.plan.prepare import cpu_has_bfloat16
from infotune.study.baselines import missing_baselines
from infotune.study.folder import Study
from infotune.study.runs import Baseline

_SHARE_OF_TIME_LEFT = 0.5  # for all baselines together
_LEAST_SECONDS = 15  # for each


def fit_baselines(study: Study, context: RunContext, callbacks: Callbacks) -> None:
    deadline, clock = context.options.deadline, context.options.clock
    end = deadline and clock.now() + _SHARE_OF_TIME_LEFT * (deadline - clock.now())
    for task, name in missing_baselines(study):
        callbacks.progress.doing(f"fitting the baseline {name} for {task}")
        try:
            study.save_baseline(_fit_by(end, name, task, study, context, callbacks))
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


def _fit_by(
    end: float | None, name: str, task: str, study: Study, context: RunContext, callbacks: Callbacks
) -> Baseline:
    fit, clock = partial(_fit, name, task, study, context, callbacks), context.options.clock
    if end is None:
        return fit()
    latest = max(end, clock.now() + _LEAST_SECONDS)
    return call_until(fit, lambda: clock.now() > latest)


def _fit(name: str, task: str, study: Study, context: RunContext, callbacks: Callbacks) -> Baseline:
    prepared, check = context.prepared, callbacks.interruption.check
    dataset, plan = prepared.datasets[task], prepared.plan
    on_gpu = plan.resources.gpus_per_trial and torch.cuda.is_available()
    device = torch.device("cuda" if on_gpu else "cpu")
    if name == "tfidf":
        return fit_baseline(dataset)
    if name == "frozen":
        bfloat16 = plan.trains_in_bfloat16 and cpu_has_bfloat16()
        backbone, tokens = prepared.backbones[task], prepared.longest_tokens(task)
        return fit_frozen_baseline(dataset, backbone, tokens, device, bfloat16)
    if name == "llm" and plan.llm:
        client = ChatClient(plan.llm, context.options.clock)
        return score_zero_shot(dataset, client, study.answers_file(task), check)
    return fit_word_baseline(name, dataset, check)
