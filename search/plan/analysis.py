"""Turn a request for an analysis into runs, so that a mistake shows before Ray starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from infotune.analyses import ANALYSES
from infotune.analyses.ood import PAPERS_TARGET
from infotune.analyses.variants import Case, Inspection, Retraining, Unfit, Variant
from infotune.data.checks import warnings_about
from infotune.data.dataset import Dataset
from infotune.data.selection import load_tasks
from infotune.data.spec import DataSpec, targets_of
from infotune.errors import UsageError, unknown
from infotune.messages import counted, user_log
from infotune.request.training import AnalysisRequest
from infotune.search.plan.prepare import tokenize_splits
from infotune.search.plan.prepared import Prepared, View
from infotune.spaces.presets import load_preset
from infotune.study.analysis_runs import AnalysisRun
from infotune.study.damage import resume_command
from infotune.study.folder import Study
from infotune.study.plan import Arm
from infotune.study.runs import Run


@dataclass
class PlannedRun:
    run: AnalysisRun
    variant: Variant
    arm: Arm
    seed: Run

    @property
    def rows_key(self) -> tuple[str, View]:
        return self.run.variant, View.of(self.run.task, self.run.settings)


def check_flags(request: AnalysisRequest) -> None:
    targets_of(request)
    given = {
        "--target": request.target,
        "--metric": request.metric,
        "--levels": request.levels,
        "--vary": request.vary,
    }
    for flag, value in given.items():
        if value and flag not in ANALYSES[request.analysis].flags:
            takers = " and ".join(name for name, each in ANALYSES.items() if flag in each.flags)
            raise UsageError(f"{flag} is for {takers}, not {request.analysis}. Leave it out.")
    if request.analysis == "transfer" and not request.target:
        raise UsageError(
            "transfer needs a task to transfer to. Give --target a benchmark, all, or your data."
        )


def load_targets(study: Study, request: AnalysisRequest) -> list[Dataset]:
    scores_only = request.analysis == "ood"
    targets = targets_of(request)
    if scores_only:
        targets = [_with_studys_columns(t, study) for t in targets] or [PAPERS_TARGET]
    datasets = list(load_tasks(targets, request.metric, scores_only).values())
    if not scores_only:
        for warning in (text for dataset in datasets for text in warnings_about(dataset)):
            user_log.warning(warning)
    rows = load_preset(study.plan.preset, has_gpu=False).rows
    return [dataset.sample(rows) if rows else dataset for dataset in datasets]


def _with_studys_columns(target: str | DataSpec, study: Study) -> str | DataSpec:
    """Fill in the column names that were not given from the study's own data."""
    [task, *others] = study.plan.tasks.values()
    if isinstance(target, str) or others:
        return target
    source = (task.source or {}) | {"kind": task.target.kind}
    unset = {"text", "text_pair", "label", "kind"} - target.model_fields_set
    return target.model_copy(update={name: source[name] for name in unset & source.keys()})


def plan_analysis_runs(
    study: Study,
    prepared: Prepared,
    request: AnalysisRequest,
    targets: Sequence[Dataset],
    with_weights: Sequence[Run],
) -> list[PlannedRun]:
    known = dict.fromkeys(name for run in study.runs.values() for name in run.settings)
    if stray := [name for name in request.vary if name not in known]:
        raise unknown("setting", stray[0], known, owner="this study")
    if request.seeds and request.seeds > len(study.plan.seeds):
        more = {"searches" if study.plan.arms[0].searches > 1 else "seeds": request.seeds}
        raise UsageError(
            f"the study has {counted(len(study.plan.seeds), 'seed')}. "
            f"`{resume_command(study.path, **more)}` adds more."
        )
    planned, reasons, kept = [], [], {run.key for run in with_weights}
    for arm in _arms_asked(study, request):
        seeds = [run for run in study.runs_of(arm, "seed") if run.status == "completed"]
        if not seeds:
            reasons.append(f"{arm.key} has no completed seed. See the study's report.")
            continue
        if request.analysis == "sensitivity" and arm.searches > 1:
            reasons.append(f"{arm.key} had several searches, so no one choice of settings to vary.")
            continue
        if ANALYSES[request.analysis].needs_test and not study.plan.tasks[arm.task].has_test:
            reasons.append(f"{arm.task} has no test split. A study with --test-size 0.2 has one.")
            continue
        weighed = [run for run in seeds if run.key in kept]
        dataset, settings = prepared.datasets[arm.task], seeds[0].settings
        case = Case(dataset, arm, settings, targets, sorted(set(request.levels)), request.vary)
        for variant in ANALYSES[request.analysis].variants(case):
            if isinstance(variant, Unfit):
                reasons.append(variant.reason)
                continue
            usable = seeds if isinstance(variant, Retraining) else weighed
            if len(usable) < len(seeds[: request.seeds]):
                reasons.append(
                    f"{arm.key} has the weights of {len(usable)} of {len(seeds)} seeds. "
                    "A study with --keep all has every seed's."
                )
            planned += [
                PlannedRun(_analysis_run(request.analysis, variant, seed), variant, arm, seed)
                for seed in usable[: request.seeds]
            ]
    reasons = list(dict.fromkeys(reasons))
    if not planned:
        raise UsageError("\n".join([f"{request.analysis} does not fit this study:", *reasons]))
    for reason in reasons:
        user_log.info(reason)
    return planned


def _arms_asked(study: Study, request: AnalysisRequest) -> list[Arm]:
    arms = study.plan.reported_arms
    for what, asked in (("task", request.task), ("objective", request.objective)):
        known = dict.fromkeys(getattr(arm, what) for arm in arms)
        if stray := [name for name in asked if name not in known]:
            raise unknown(what, stray[0], known, owner="this study")
        arms = [arm for arm in arms if getattr(arm, what) in (asked or known)]
    return arms


def _analysis_run(analysis: str, variant: Variant, seed: Run) -> AnalysisRun:
    run = AnalysisRun(
        **seed.model_dump(include={"task", "objective", "stage", "number", "seed", "settings"}),
        status="waiting",
        analysis=analysis,
        variant=variant.name,
        share_of_rows=variant.share_of_rows if isinstance(variant, Retraining) else 0,
        basis=seed.fingerprint,
    )
    if isinstance(variant, Inspection):
        run.inputs, run.note = variant.inputs, variant.note
    else:
        run.settings |= variant.changes
    return run


def with_tokens_for(planned: Sequence[PlannedRun], prepared: Prepared) -> Prepared:
    tokens, inspected = dict(prepared.tokens), {}
    for each in planned:
        _, view = each.rows_key
        backbone, settings = prepared.backbones[view.task], each.run.settings
        backbone.check_layers(settings["layers"], settings["trained_layers"])
        if isinstance(each.variant, Inspection):
            if each.rows_key not in inspected:
                inspected[each.rows_key] = tokenize_splits(backbone, each.variant.dataset, view)
        elif view not in tokens:
            tokens[view] = tokenize_splits(backbone, prepared.datasets[view.task], view)
    return replace(prepared, tokens=tokens, inspected=inspected)
