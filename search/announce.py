"""The plan, in the words shown before a study starts."""

import math
import sys
from pathlib import Path

from infotune.config import describe, show_choices
from infotune.study.plan import Arm, Manifest


def tell(message: str) -> None:
    print(f"note: {message}", file=sys.stderr, flush=True)


def plan_text(manifest: Manifest, folder: Path, disk_bytes: int) -> str:
    plan, resources = manifest.plan, manifest.plan.resources
    share = f"{resources.cpus_per_trial:g} CPU"
    if resources.gpus_per_trial:
        share += f" and {resources.gpus_per_trial:g} GPU"
    rows = [("Preset", f"{plan.preset}, with {plan.model}")]
    for name, task in plan.tasks.items():
        counts = " / ".join(f"{count:,} {split}" for split, count in task.rows.items())
        rows += [("Task", f"{name}: {counts}; ranked by {', '.join(task.target.metrics)}")]
        rows += [("", task.credit)] if task.credit else []
        for arm in plan.arms:
            if arm.task == name:
                rows += _arm_rows(arm)
    most = sum((arm.trials + len(plan.seeds)) * arm.most_epochs for arm in plan.arms)
    rows += [
        ("Test", f"on seeds {', '.join(map(str, plan.seeds))}"),
        ("Compute", f"at most {most:,} epochs; {resources.concurrency} at once, each with {share}"),
        ("Disk", f"at most {math.ceil(disk_bytes / 1e6):,} MB of weights and checkpoints"),
        ("Study", str(folder)),
        *([("Storage", manifest.storage)] if manifest.storage else []),
        ("MLflow", manifest.tracking_uri or ""),
    ]
    return "\n".join(f"{label:<9}{text}" for label, text in rows)


def _arm_rows(arm: Arm) -> list[tuple[str, str]]:
    if not arm.trials:
        return [("Train", f"{arm.objective}: {describe(arm.fixed)}")]
    among = "" if arm.points is None else f" of {arm.points}"
    budget = f"{arm.objective}: {arm.trials}{among} points"
    if arm.first:
        budget += ", the published one first" if arm.first_is_published else ", the defaults first"
    if arm.rungs:
        budget += f"; pruned after epoch {', '.join(map(str, arm.rungs))}"
    grid = " ".join(f"{name}={show_choices(values)}" for name, values in arm.grid.items())
    return [("Search", budget), *([("", grid)] if grid else []), ("", describe(arm.fixed))]
