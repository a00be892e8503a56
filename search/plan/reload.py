"""Load a study's data and backbone again, and refuse them if they have changed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from infotune.cluster.resources import Machine
from infotune.data.builtin import catalog
from infotune.data.custom.load import load_custom
from infotune.data.custom.sources import paths_in
from infotune.data.dataset import Dataset
from infotune.data.spec import DataSpec
from infotune.data.stored import benchmark_of, copy_in, lacks_rows
from infotune.errors import UsageError
from infotune.messages import collected_messages
from infotune.request.training import Placement
from infotune.search.plan.allocation import trials_have_gpu
from infotune.search.plan.prepare import assemble
from infotune.search.plan.prepared import Prepared
from infotune.study.damage import DamagedFileError, damaged_in_encoder
from infotune.study.folder import Study
from infotune.study.moved import after_move
from infotune.study.plan import Plan
from infotune.trainables.backbone import Backbone, load_backbone


def prepare_again(
    study: Study, plan: Plan, request: Placement, nodes: Sequence[Machine]
) -> Prepared:
    datasets = {name: _dataset(study, name) for name in plan.tasks}
    # The share stays unless it is given, since the number of threads changes a score.
    earlier = plan.resources
    gpus: float | None = (
        earlier.gpus_per_trial if request.gpus_per_trial is None else request.gpus_per_trial
    )
    if earlier.share_follows_memory and trials_have_gpu(request, nodes):
        gpus = request.gpus_per_trial  # these GPUs may be others
    options = Placement(
        concurrency=request.concurrency or earlier.concurrency_asked,
        cpus_per_trial=request.cpus_per_trial or earlier.cpus_per_trial,
        gpus_per_trial=gpus,
        checkpoint_every=request.checkpoint_every or f"{earlier.checkpoint_seconds:f}s",
    )
    backbone = _backbone(study)
    with collected_messages():  # they were shown when the study began
        return assemble(
            backbone,
            datasets,
            plan.arms,
            options,
            nodes,
            lambda resources: plan.model_copy(update={"resources": resources}),
            len(plan.seeds),
            max(record.sampled_rows or 0 for record in plan.tasks.values()),
            earlier.gpu_bytes,
        )


def wants_gpu(study: Study, request: Placement) -> bool:
    asked = request.gpus_per_trial
    return bool(study.plan.resources.gpus_per_trial if asked is None else asked)


def _backbone(study: Study) -> Backbone:
    plan = study.plan
    name = plan.model
    if Path(name).is_absolute() and not Path(name).is_dir():
        copy, moved = study.backbone_folder, after_move(Path(name), study.path)
        damaged = damaged_in_encoder(copy)
        if copy.is_dir() and damaged and not moved.is_dir():
            raise DamagedFileError(damaged[0], cure=f"Or put {name} back.")
        name = str(moved if damaged else copy)
    backbone = load_backbone(name, None if Path(name).is_absolute() else plan.model_revision)
    if backbone.fingerprint() != plan.model_fingerprint:
        then = f" at its revision {plan.model_revision}" if plan.model_revision else ""
        raise UsageError(
            f"the weights of {backbone.name} have changed since the study began{then}. "
            "Restore them, or begin a new study."
        )
    return backbone.with_prefix(plan.prefix)


def _dataset(study: Study, name: str) -> Dataset:
    """Read the study's own copy of the rows. Only without one is their source read again."""
    record = study.plan.tasks[name]
    if name in catalog():
        what, dataset = f"the task {name}", benchmark_of(study, name)
    elif record.source and lacks_rows(study, name) and paths_in(record.source["data"])[0].exists():
        with collected_messages():
            spec = DataSpec(**record.source)
            what, dataset = spec.data, load_custom(spec, folds=record.folds)
    else:
        what, dataset = str(study.rows_file(name)), copy_in(study, name)
    if (dataset := dataset.sample(record.rows)).fingerprint() != record.fingerprint:
        raise UsageError(f"{what} has changed since the study began. Restore it, or begin anew.")
    marks: Any = {"markers": record.markers, "pools_span": True} if record.markers else {}
    return replace(dataset, name=name, target=record.target, **marks)
