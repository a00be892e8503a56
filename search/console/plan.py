"""Describe the plan of a study or an analysis, before it starts."""

import math
from collections.abc import Sequence
from pathlib import Path

from infotune.config import describe, show_choices
from infotune.reports.data.fairness import layers_in_words
from infotune.search.forecast import seconds_left_of
from infotune.search.plan.cost import Cost
from infotune.study.analysis_runs import AnalysisRun
from infotune.study.folder import Study
from infotune.study.plan import Arm, Manifest, Plan, Resources


def plan_text(
    manifest: Manifest, folder: Path, disk_bytes: tuple[int, int], cost: Cost | None = None
) -> str:
    plan = manifest.plan
    rows = [("Preset", f"{plan.preset}, with {plan.model}")]
    rows += [("", text) for text in filter(None, [layers_in_words(plan.arms[0])])]
    rows += [("", reason) for reason in plan.reasons]
    for name, task in plan.tasks.items():
        counts = " / ".join(f"{count:,} {split}" for split, count in task.rows.items())
        metrics = ", ".join(task.target.metrics) + ", lowest first" * task.target.lower_is_better
        rows += [("Task", f"{name}: {counts}; ranked by {metrics}")]
        rows += [("", task.credit)] if task.credit else []
        for arm in plan.arms:
            if arm.task == name:
                rows += _arm_rows(arm, task.rows["train"])
    most = sum((arm.all_trials + len(plan.seeds_of(arm))) * arm.most_epochs for arm in plan.arms)
    rows += [
        ("Test", f"on seeds {', '.join(map(str, plan.seeds))}"),
        (
            "Against",
            f"the baselines {', '.join(plan.baselines)}" if plan.baselines else "no baseline",
        ),
        *([("Sends", _sent(plan))] if plan.llm else []),
        ("Compute", f"at most {most:,} epochs; {_at_once(plan.resources)}"),
        *(_cost_rows(cost, plan.resources) if cost else []),
        ("Disk", "about {} at the end; at most {} at the peak".format(*map(_size, disk_bytes))),
        ("Study", str(folder)),
        *([("Storage", manifest.storage)] if manifest.storage else []),
        ("MLflow", f"{manifest.tracking_uri}, in the experiment {manifest.experiment}"),
    ]
    return _lines(rows)


def _sent(plan: Plan) -> str:
    assert plan.llm, "only the baseline llm sends texts out"
    texts = sum(task.rows["test"] for task in plan.tasks.values())
    return f"{texts:,} test texts and the labels' names to {plan.llm.model} at {plan.llm.url}"


def analysis_text(
    name: str, study: Study, analysis_runs: Sequence[AnalysisRun], resources: Resources
) -> str:
    left = [run for run in analysis_runs if not run.ended]
    kept = f"; {len(analysis_runs) - len(left):,} have ended, and are kept" * (
        len(left) < len(analysis_runs)
    )
    rows = [("Analysis", f"{name} of {study.path}: {len(analysis_runs):,} runs{kept}")]
    for arm in study.plan.arms:
        if own := [p for p in analysis_runs if (p.task, p.objective) == (arm.task, arm.objective)]:
            variants = ", ".join(dict.fromkeys(run.variant for run in own))
            seeds = ", ".join(dict.fromkeys(str(run.seed) for run in own))
            rows.append(("", f"{arm.key}: {variants}; on seeds {seeds}"))
    if epochs := sum(run.epochs_left for run in left if run.trains):
        time = _duration(seconds_left_of(study, left) / min(resources.concurrency, len(left)))
        rows.append(("Compute", f"at most {epochs:,} epochs; {_at_once(resources)}"))
        rows.append(("Time", f"about {time}, at the pace of the study's seeds"))
    elif left:
        rows.append(("Compute", f"no fine-tuning; {_at_once(resources)}"))
    return _lines(rows)


def _lines(rows: list[tuple[str, str]]) -> str:
    return "\n".join(f"{label:<9}{text}" for label, text in rows)


def _at_once(resources: Resources) -> str:
    gpus = f" and {resources.gpus_per_trial:g} GPU" * bool(resources.gpus_per_trial)
    return f"{resources.concurrency} at once, each with {resources.cpus_per_trial:g} CPU{gpus}"


def _cost_rows(cost: Cost, resources: Resources) -> list[tuple[str, str]]:
    least, most = _duration(cost.least_seconds), _duration(cost.most_seconds)
    spread = f" ({least} to {most}, depending on the settings tried)" if least != most else ""
    on_gpu = f"; {_size(size)} of a GPU for each run" if (size := resources.gpu_bytes) else ""
    hours = f"about {cost.gpu_hours:,.2f} GPU-hours of work, on {resources.devices} GPU(s); "
    return [
        ("Time", f"about {_duration(cost.seconds)}{spread}; less if runs stop early"),
        ("", hours * bool(cost.gpu_hours) + cost.method),
        ("Memory", f"about {_size(cost.memory_bytes)} in all{on_gpu}"),
    ]


def _duration(seconds: float) -> str:
    return f"{max(1, round(seconds / 60))} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def _size(count: float) -> str:
    return f"{math.ceil(count / 1e6)} MB" if count < 1e9 else f"{count / 1e9:,.1f} GB"


def _arm_rows(arm: Arm, train_rows: int) -> list[tuple[str, str]]:
    steps = arm.most_epochs * math.ceil(train_rows / int(arm.values("batch_size")[0]))
    length = ("", f"a run takes up to {steps:,} steps")
    if not arm.trials:
        return [("Train", f"{arm.objective}: {describe(arm.fixed)}"), length]
    among = "" if arm.points is None else f" of {arm.points}"
    budget = f"{arm.objective}: {arm.trials}{among} points by the {arm.sampler} sampler"
    if arm.searches > 1:
        budget += f" in each of {arm.searches} searches"
    if arm.first:
        budget += (
            ", the published settings first" if arm.first_is_published else ", the defaults first"
        )
    if arm.is_baseline:
        budget += ", as a baseline"
    if arm.rungs:
        budget += f"; weak trials stop after epoch {', '.join(map(str, arm.rungs))}"
        if arm.margin:
            budget += f" if over {arm.margin:.1f} points behind"
    grid = " ".join(f"{name}={show_choices(values)}" for name, values in arm.grid.items())
    return [("Search", budget), *([("", grid)] if grid else []), ("", describe(arm.fixed)), length]
