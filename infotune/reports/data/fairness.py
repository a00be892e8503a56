"""Find where the objectives of a comparison had different budgets or settings."""

from collections.abc import Callable
from functools import partial

from infotune.config import Range, Settings, Value, show_choices
from infotune.reports.data.commands import resume_as_given
from infotune.reports.data.groups import ComparisonGroup, ObjectiveResult
from infotune.study.baselines import missing_baselines, too_many_classes
from infotune.study.plan import Arm
from infotune.study.runs import ENDED_FOR_TIME, SHORTENED_FOR_TIME

# Pruning and patience make epochs differ a little in every search.
_NOTABLE_RATIO = 1.25


def budget_notes(group: ComparisonGroup) -> list[str]:
    entries = group.entries

    def listed(value: Callable[[ObjectiveResult], object]) -> str:
        return "; ".join(f"{entry.name} {value(entry)}" for entry in entries)

    def differ(value: Callable[[ObjectiveResult], object]) -> bool:
        return any(value(entry) != value(entries[0]) for entry in entries)

    def far_apart(values: list[float]) -> bool:
        return bool(values) and max(values) > _NOTABLE_RATIO * min(values)

    notes = []
    if cut := [entry for entry in entries if entry.arm.trials_asked]:
        counts = "; ".join(f"{e.name} {e.arm.trials} of {e.arm.trials_asked}" for e in cut)
        notes.append(f"The time limit cut the trials short: {counts}.")
    stopped = {e.name: sum(run.reason == ENDED_FOR_TIME for run in e.trials) for e in entries}
    if counts := "; ".join(f"{name} {count}" for name, count in stopped.items() if count):
        notes.append(f"The time limit stopped trials before their last epoch: {counts}.")
    short = {e.name: sum(run.reason == SHORTENED_FOR_TIME for run in e.seeds) for e in entries}
    if counts := "; ".join(f"{name} {count}" for name, count in short.items() if count):
        notes.append(f"The time limit shortened seeds, which may lower their scores: {counts}.")
    for study in group.studies:
        if study.manifest.out_of_time:
            done = dict.fromkeys(group.named, 0) | {e.name: len(e.seeds) for e in entries}
            counts = "; ".join(f"{name} {n} of {len(study.plan.seeds)}" for name, n in done.items())
            notes.append(f"The time limit left room for these seeds: {counts}.")
        if asked := study.plan.seeds_asked:
            more = {"searches" if study.plan.arms[0].searches > 1 else "seeds": asked}
            notes.append(
                f"The time limit left room for only {len(study.plan.seeds)} of {asked} seeds. "
                f"`{resume_as_given(study, **more)}` adds the others."
            )
    if differ(lambda entry: entry.result.budget.trials):
        note = f"The number of trials differs: {listed(_trials)}."
        if any(entry.tried_whole_grid for entry in entries):
            note += " A larger space, such as --space wide, gives each the same number."
        notes.append(note)
    if differ(lambda entry: entry.result.seeds):
        notes.append(
            f"The number of seeds differs: {listed(lambda entry: len(entry.result.seeds))}."
        )
    for name in Settings.model_fields:
        if differ(partial(_choices, name)):
            shown = "; ".join(f"{e.name} {show_choices(_choices(name, e))}" for e in entries)
            notes.append(f"The shared setting {name} differs: {shown}.")
    if far_apart([entry.result.budget.epochs for entry in entries]):
        epochs = listed(lambda entry: entry.result.budget.epochs)
        notes.append(f"The total number of epochs differs: {epochs}.")
    if differ(lambda entry: entry.result.budget.device):
        notes.append(f"The devices differ: {listed(lambda entry: entry.result.budget.device)}.")
    elif far_apart([entry.result.budget.seconds for entry in entries]):
        times = listed(lambda entry: duration(entry.result.budget.seconds))
        notes.append(f"The total training time differs: {times}.")
    return notes


def layers_in_words(arm: Arm) -> str:
    """Say which layers are kept and trained. It is empty if all are."""
    kept, trained = (show_choices(arm.choices(name)) for name in ("layers", "trained_layers"))
    keeps = "all the backbone's layers" if kept == "all" else f"the backbone's first {kept} layers"
    top = "only the top one" if trained == "1" else f"only the top {trained}"
    if (kept, trained) == ("all", "all"):
        return ""
    return f"A run keeps {keeps}, and trains {'them all' if trained == 'all' else top}."


def folds_in_words(folds: int, has_test: bool) -> str:
    """It is empty for a single split."""
    text = (
        f"Train and validation are cut into {folds} folds. Trials are scored on the first, which "
        "is the validation split, and each seed leaves one out."
    )
    return (text + " With no test split, scores are out of fold." * (not has_test)) * (folds > 1)


def extension_notes(group: ComparisonGroup) -> list[str]:
    """Say where an objective is not the one that its paper defines."""
    has_spc = any(entry.name == "spc" and not entry.arm.code for entry in group.entries)
    if group.record.target.kind != "multilabel" or not has_spc:
        return []
    return [
        "SPC's paper has no multi-label form. This one is infotune's extension, which takes each "
        "label's binary entropy."
    ]


def baseline_notes(group: ComparisonGroup) -> list[str]:
    """Say where a baseline was left out or given fewer rows, and how many answers were unusable."""
    notes = [
        f"To bound its cost, {baseline.method} learned from {baseline.settings['rows']:,} of the "
        f"{group.record.training_rows:,} training rows."
        for baseline in group.baselines.values()
        if "rows" in baseline.settings
    ]
    if llm := group.baselines.get("llm"):
        fate = "named no one class, and count as wrong"
        if group.record.target.kind == "regression":
            fate = "held no number, and count as the training rows' mean"
        elif group.record.target.kind == "multilabel":
            fate = "named no label and did not say none, and count as having none"
        counts = f"{llm.settings['unusable']:,} of the {llm.settings['answers']:,}"
        notes.append(f"{counts} answers of {llm.model} {fate}.")
    for study in group.studies:
        notes += [
            f"The baseline {name} is missing. `{resume_as_given(study)}` adds it."
            for task, name in missing_baselines(study)
            if task == group.task and name not in (*group.baselines, "llm")
        ]
    asked = any(study.plan.baselines for study in group.studies)
    reason = too_many_classes(group.record.target)
    return [*notes, reason] if asked and reason and not group.baselines else notes


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _trials(entry: ObjectiveResult) -> str:
    trials = entry.result.budget.trials
    return f"{trials} (its whole grid)" if entry.tried_whole_grid else str(trials)


def _choices(setting: str, entry: ObjectiveResult) -> list[Value] | Range:
    return entry.arm.choices(setting)
