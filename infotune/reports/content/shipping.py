"""What someone must know before shipping the model to use, and what to try next."""

from infotune.messages import counted
from infotune.reports.content.answers import (
    next_command,
    still_improving,
    title_of,
    unbeaten_baseline,
)
from infotune.reports.content.classes import ClassScore, weakest_first
from infotune.reports.content.verdicts import Advice, advice, comparisons_in, listed
from infotune.reports.data.commands import folder_as_given, resume_as_given, with_corrections
from infotune.reports.data.groups import ComparisonGroup
from infotune.reports.data.mistakes import TestedRows
from infotune.reports.data.summary import Report
from infotune.reports.data.suspects import SUSPECTS
from infotune.study.runs import SHORTENED_FOR_TIME

_WEAK_F1 = 50
_MOST_CLASSES_NAMED = 3
_POOR_CALIBRATION = 10  # percent


def must_know(report: Report, group: ComparisonGroup) -> list[str]:
    lines = [text[0].upper() + text[1:] for text in group.record.giveaways]
    lines += _weak_classes(group.shipped.tested) if group.shipped else []
    if group.shipped and (error := group.shipped.model.calibration_error or 0) > _POOR_CALIBRATION:
        lines.append(
            f"Do not rely on its probabilities: on the {group.record.scored_as} rows, its "
            f"confidence is off by {error:.0f} points on average."
        )
    return lines + limits_of_the_verdict(report, group)


def limits_of_the_verdict(report: Report, group: ComparisonGroup) -> list[str]:
    lines = []
    is_cut = (e for e in group.entries if any(r.reason == SHORTENED_FOR_TIME for r in e.seeds))
    if cut := [title_of(each, group) for each in is_cut]:
        lines.append(f"The time limit shortened runs of {listed(cut)}, which may cost them points.")
    if comparisons_in(report, group) and group.entries[0].arm.values("trained_layers") != ["all"]:
        lines.append(
            "The lower layers were frozen. The papers train every layer, so a verdict here holds "
            "only for this way of training."
        )
    return lines


def next_steps(report: Report, group: ComparisonGroup, full_paths: bool = False) -> list[Advice]:
    """Say first what may give a better model, and then what would settle a verdict."""
    if (shipped := group.shipped) and shipped.model.is_provisional:
        command = shipped.study.resume_command if full_paths else resume_as_given(shipped.study)
        return [Advice("The study was stopped early, and this trains the rest.", [command])]
    reasons = ["A stronger model may beat the baseline."] * bool(unbeaten_baseline(group))
    if short := [title_of(entry, group) for entry in still_improving(group)]:
        reasons.append(
            f"Longer runs may score higher, since the best epoch of {listed(short)} was the last."
        )
    for_the_model = [Advice(" ".join(reasons), [next_command(group)])] if reasons else []
    return _on_labels(report, group, full_paths) + for_the_model + advice(report, group, full_paths)


def _on_labels(report: Report, group: ComparisonGroup, full_paths: bool) -> list[Advice]:
    found = next((each for each in report.suspect_labels if each.task == group.task), None)
    if not (found and group.shipped):
        return []
    study, rows = group.shipped.study, sum(group.record.rows.values())
    file = f"{study.path if full_paths else folder_as_given(study)}/report/{SUSPECTS}"
    among = f"the {rows:,} rows" if found.checked == rows else f"{found.checked:,} checked rows"
    count = counted(found.suspects, "has a suspect label", "have a suspect label")
    text = f"Of {among}, {count}{f', which {file} lists' * bool(found.suspects)}."
    if found.helps_more == "more labels":
        more = "There is no clear sign that many are wrong, so more labels are likely to help more."
        return [Advice(f"{text} {more}", [])]
    text += (
        f" About {found.noise:.0%} of all labels seem to be wrong, so correcting these is likely "
        "to help more than labelling as many new rows."
    )
    if command := with_corrections(study.manifest, file):
        return [Advice(f"{text} Edit the labels in that file, and run:", [command])]
    return [Advice(text, [])]


def _weak_classes(tested: TestedRows) -> list[str]:
    if tested.target.kind == "regression":
        return []
    weak = [each for each in weakest_first(tested) if each.rows and each.f1 < _WEAK_F1]
    count = len(weak) if len(weak) <= _MOST_CLASSES_NAMED + 1 else _MOST_CLASSES_NAMED

    def named(each: ClassScore) -> str:
        missed = f"{each.rows - each.right:,} of its {counted(each.rows, f'{tested.kind} row')}"
        return f"“{each.name}” (F1 {each.f1:.1f}, with {missed} missed)"

    if not weak:
        return []
    which = "classes by F1 are" if weak[1:] else "class by F1 is"
    text = f"The weakest {which} {listed([*map(named, weak[:count])])}."
    if others := weak[count:]:
        most_missed = max(others, key=lambda each: each.rows - each.right)
        text += (
            f" Another {len(others):,} are under {_WEAK_F1}, of which {named(most_missed)} has "
            "the most misses."
        )
    return [text]
