"""Describe the plan of a study or an analysis, before it starts."""

import math
from collections.abc import Sequence
from pathlib import Path

from infotune.config import Settings, show, show_choices
from infotune.messages import counted
from infotune.reports.data.fairness import folds_in_words, layers_in_words
from infotune.search.plan.estimate import Cost
from infotune.search.schedule.eta import seconds_left_of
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
    rows += _task_rows(plan) + _objective_rows(plan)
    most = sum((arm.all_trials + len(plan.seeds_of(arm))) * arm.most_epochs for arm in plan.arms)
    rows += [
        (
            "Test",
            f"on {counted(len(plan.seeds), 'seed')}, "
            f"against {', '.join(plan.baselines) or 'no baseline'}",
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
    texts = sum(task.rows["test"] or sum(task.rows.values()) for task in plan.tasks.values())
    return f"{texts:,} test texts and the labels' names to {plan.llm.model} at {plan.llm.url}"


def analysis_text(
    name: str, study: Study, analysis_runs: Sequence[AnalysisRun], resources: Resources
) -> str:
    left = [run for run in analysis_runs if not run.ended]
    kept = f"; {len(analysis_runs) - len(left):,} have ended, and are kept" * (
        len(left) < len(analysis_runs)
    )
    rows = [("Analysis", f"{name} of {study.path}: {counted(len(analysis_runs), 'run')}{kept}")]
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
    states = f", with {_size(size)} for the frozen states" if (size := cost.state_bytes) else ""
    hours = f"about {cost.gpu_hours:,.2f} GPU-hours of work, on {resources.devices} GPU(s); "
    return [
        ("Time", f"about {_duration(cost.seconds)}{spread}; less if runs stop early"),
        ("", hours * bool(cost.gpu_hours) + cost.method),
        ("Memory", f"about {_size(cost.memory_bytes)} in all{states}{on_gpu}"),
    ]


def _duration(seconds: float) -> str:
    return f"{max(1, round(seconds / 60))} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def _size(count: float) -> str:
    return f"{math.ceil(count / 1e6)} MB" if count < 1e9 else f"{count / 1e9:,.1f} GB"


def _task_rows(plan: Plan) -> list[tuple[str, str]]:
    rows, everywhere = [], _shared(plan.arms)
    for name, task in plan.tasks.items():
        counts = " / ".join(f"{count:,} {split}" for split, count in task.rows.items() if count)
        metrics = ", ".join(task.target.metrics) + ", lowest first" * task.target.lower_is_better
        arms = [arm for arm in plan.arms if arm.task == name]
        batches = (task.network_rows / int(arm.values("batch_size")[0]) for arm in arms)
        steps = max(arm.most_epochs for arm in arms) * math.ceil(max(batches))
        own = _settings(arms[0], _shared(arms) - everywhere)
        parts = [f"{name}: {counts}", f"ranked by {metrics}", f"up to {steps:,} steps a run", own]
        rows.append(("Task", "; ".join(filter(None, parts))))
        rows += [("", text) for text in filter(None, [folds_in_words(task.folds, task.has_test)])]
        rows += [("", task.credit)] if task.credit and len(plan.tasks) == 1 else []
    return rows


def _objective_rows(plan: Plan) -> list[tuple[str, str]]:
    """Give what all arms share once, and then each objective's own."""
    arms, first = plan.arms, plan.arms[0]
    rows = [("Shared", _settings(first, _shared(arms)) or "the papers' settings")]
    if first.trials:
        rungs = sorted({rung for arm in arms for rung in arm.rungs})
        how = "from a portfolio, then " * any(arm.portfolio for arm in arms)
        how += f"by the {first.sampler} sampler"
        how += f" in each of {first.searches} searches" * (first.searches > 1)
        how += f"; weak trials may stop after epoch {', '.join(map(show, rungs))}" * bool(rungs)
        rows.append(("Search", how))
    tasks_of: dict[str, list[str]] = {}
    for arm in arms:
        peers = [each for each in arms if each.task == arm.task]
        own = _settings(arm, {*arm.fixed, *arm.grid} - _shared(peers))
        among = "" if arm.points is None else f" of {arm.points}"
        parts = [f"{arm.trials}{among} points" * bool(arm.trials), own]
        parts += ["the published settings first"] * bool(arm.first and arm.first_is_published)
        parts += ["as a baseline"] * arm.is_baseline
        text = "; ".join(filter(None, parts)) or "no settings of its own"
        tasks_of.setdefault(f"{arm.objective}: {text}", []).append(arm.task)
    for text, tasks in tasks_of.items():
        rows.append(("Train", text + f" (on {', '.join(tasks)})" * (len(tasks) < len(plan.tasks))))
    return rows


def _shared(arms: Sequence[Arm]) -> set[str]:
    """Name the settings that every objective has, and that are the same in all of these arms."""
    names = Settings.model_fields
    return {n for n in names if all(arm.choices(n) == arms[0].choices(n) for arm in arms)}


def _settings(arm: Arm, names: set[str]) -> str:
    """Show those that are searched, and then those that differ from the papers' protocol."""
    usual = Settings().model_dump()
    shown = (n for n in (*arm.grid, *arm.fixed) if n in names and arm.choices(n) != [usual.get(n)])
    return " ".join(f"{name}={show_choices(arm.choices(name))}" for name in shown)
