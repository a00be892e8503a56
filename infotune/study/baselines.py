"""Which baselines a study should have."""

from infotune.config import Target
from infotune.study.folder import Study

MOST_CLASSES = 1000


def too_many_classes(target: Target) -> str:
    """Say why no baseline is fitted for this target. Returns no text if one is."""
    if target.kind == "regression" or len(target.names) <= MOST_CLASSES:
        return ""
    return (
        f"The baselines are left out, since they would be too slow with {len(target.names):,} "
        f"classes. They are fitted for up to {MOST_CLASSES:,}."
    )


def missing_baselines(study: Study) -> list[tuple[str, str]]:
    """List each task and baseline that the study asks for, and has no score of."""
    return [
        (task, name)
        for task, record in study.plan.tasks.items()
        for name in study.plan.baselines
        if (task, name) not in study.baselines and not too_many_classes(record.target)
    ]
