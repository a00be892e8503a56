"""The report's findings, in sentences."""

from collections.abc import Sequence

from infotune.config import show_score
from infotune.messages import counted
from infotune.reports.content.verdicts import comparisons_in, listed, verdict_lines
from infotune.reports.data.commands import longer_runs_command, resume_as_given, stronger_command
from infotune.reports.data.fairness import layers_in_words
from infotune.reports.data.groups import ComparisonGroup, ObjectiveResult
from infotune.reports.data.shipped import Shipped
from infotune.reports.data.summary import Report
from infotune.scoring.kinds import kind_of
from infotune.spaces.presets import PRACTICAL
from infotune.study.model_to_use import ModelToUse
from infotune.study.runs import Baseline

METHOD = (
    "Scores are the mean ± sample standard deviation over seeds. They are in percent, but an "
    "error (rmse, mae) has the labels' units. The validation "
    "split chose the settings, each seed's best epoch and the model to use, whose interval "
    "comes from 1,000 resamples of the test rows. Each objective is "
    "compared with a reference objective by a t-test, whose variance has three parts: the seeds, "
    "the choice of test rows (from 1,000 resamples), and the search (from the test scores of its "
    "four best trials, which choose nothing, each weighted by its chance to win on validation). "
    "The test of the settings leaves out the last. A "
    "verdict needs p < 0.05 after Holm's correction over all comparisons in this report. The "
    "intervals are not corrected. No test can allow for settings that the search never reached."
)

OUT_OF_FOLD = (
    "There is no test split, so each row is scored by the seed that left its fold out, and ± is "
    "the spread of the folds. Each fifth of the rows is answered by the members, weights and "
    "decision rule that the other rows choose. The first fold chose the backbone and the settings, "
    "so if the model to use scores lower without it, that score is given. It is also lowered by "
    "the share of texts whose class has no other, since about as many new rows will have an "
    "unknown class. Objectives are compared fold by fold, with Nadeau and Bengio's variance, which "
    "allows for shared training rows."
)

_MOST_METRICS_NAMED = 3
_METRIC_WORDS = {name: name.upper() for name in ("f1", "mcc", "roc", "auc", "rmse", "mae")}
_METRIC_WORDS |= {name: name.title() for name in ("pearson", "spearman")}
_AGAINST = {"better": "beats", "worse": "is worse than", "inconclusive": "cannot be told from"}
_BASELINES = {
    "tfidf": "a linear model on TF-IDF",
    "frozen": "a linear model on the frozen encoder",
    "fasttext": "a bag of word and subword embeddings",
    "bilstm": "a bidirectional LSTM",
    "llm": "a language model with no examples",
}
_LINEAR_MEMBERS = {
    "frozen": _BASELINES["frozen"],
    "tfidf": "TF-IDF on tokens",
    "tfidf-characters": "TF-IDF on characters",
}


def headline(report: Report, group: ComparisonGroup) -> str:
    return " ".join(opening(report, group))


def opening(report: Report, group: ComparisonGroup) -> list[str]:
    """Name the model to use, with its score beside the best baseline, and give the verdicts."""
    if shipped := group.shipped:
        sentences = _recommendation(group, shipped)
    else:
        sentences = [f"On {group.title}, there is no model to use yet."]
    if not group.entries:
        sentences.append("The study was stopped before any network had been trained.")
    elif unbeaten_baseline(group):
        sentences.append("Fine-tuning did not pay: on average, no objective beats the baseline.")
    if (previous := report.previous) and previous.task == group.task:
        sentences.append(f"The new model {_AGAINST[previous.verdict]} that of {previous.study}.")
    if comparison := _comparison(report, group):
        sentences.append(f"{comparison[0].upper()}{comparison[1:]}.")
    return sentences


def _recommendation(group: ComparisonGroup, shipped: Shipped) -> list[str]:
    model, target = shipped.model, group.record.target
    name = "ensemble" if model.seed is None else f"{_title(model.objective, group)} model"
    score = f"Its {group.record.scored_as} {metric_title(group.metrics)} is "
    score += f"{show_score(model.test_score)} (" + "lower is better; " * target.lower_is_better
    score += f"95% interval: {' to '.join(map(show_score, shipped.interval))})"
    rival, best = shipped.to_beat
    baseline = _best_baseline(group)
    if shipped.beats_constant and baseline and group.beats(baseline.test_score, best):
        rival, best = f"the best baseline, {_BASELINES[baseline.name]}", baseline.test_score
    advice = f"On {group.title}, use the {name}."
    if not shipped.beats_constant:
        advice = f"On {group.title}, do not ship the {name}: it is not clearly better than {rival}."
        rival = "that answer" if rival.endswith("answer") else rival
    sentences = [advice, f"{score}, against {show_score(best)} for {rival}."]
    if model.scored_rows:
        sentences.append(
            f"There is no test split: each of {model.scored_rows:,} rows was scored by models that "
            "had not trained on it."
        )
    if model.optimism:
        sentences.append(
            f"Its score is corrected from {show_score(model.test_score + model.optimism)}, for "
            "choices made on the same rows and for any very rare classes. The others are not."
        )
    return sentences + _on_new_texts(shipped)


def _on_new_texts(shipped: Shipped) -> list[str]:
    if not (found := shipped.without_lookalikes):
        return []
    rows = found.lookalikes + found.rows
    alike = f"But {found.lookalikes:,} of the {rows:,} {shipped.tested.kind} rows closely "
    alike += "resemble a training row"
    if found.score is None:
        return [f"{alike}, so that says little of texts in other words."]
    return [f"{alike}, and on the others it is {show_score(found.score)}."]


def metric_title(metrics: Sequence[str]) -> str:
    """Name the metric as prose does, such as "macro F1" or "F1 of irony"."""
    names = []
    for metric in metrics:
        name, _, of = metric.partition(":")
        words = " ".join(_METRIC_WORDS.get(word, word) for word in name.split("_"))
        names.append(f"{words} of {of}" if of else words)
    if len(names) > _MOST_METRICS_NAMED:
        return f"mean of {len(names)} metrics"
    return f"mean of {listed(names)}" if names[1:] else names[0]


def next_command(group: ComparisonGroup) -> str:
    """Give the command that may mend a weak or an unfinished model. It is empty if none is."""
    short, study = still_improving(group), group.study
    plan = study.plan
    # More time buys both longer runs and a stronger backbone, but the user's own would be lost.
    keeps_model = short and plan.preset == PRACTICAL and "model" in study.manifest.request
    if unbeaten_baseline(group) and not keeps_model:
        seconds = sum(run.seconds for run in study.runs.values()) / plan.resources.concurrency
        return stronger_command(study.manifest, seconds)
    return longer_runs_command(short[0].study.manifest, short[0].arm) if short else ""


def _best_baseline(group: ComparisonGroup) -> Baseline | None:
    merit = group.record.target.merit
    return max(group.baselines.values(), key=lambda each: merit(each.test_score), default=None)


def unbeaten_baseline(group: ComparisonGroup) -> Baseline | None:
    """One lucky seed does not beat it. An ensemble with a network in it may."""
    best, scores = _best_baseline(group), [entry.result.test.mean for entry in group.entries]
    model = group.shipped.model if group.shipped else None
    if model and model.seed is None and any(m.name not in _LINEAR_MEMBERS for m in model.members):
        scores.append(model.test_score + model.optimism)
    is_beaten = best and any(group.beats(each, best.test_score) for each in scores)
    return None if is_beaten or not scores else best


def still_improving(group: ComparisonGroup) -> list[ObjectiveResult]:
    """List the objectives for which most seeds were best in their last possible epoch.

    There are none where longer runs have been tried and did not pay, or where folds keep the last.
    """
    return [
        entry
        for entry in group.entries
        if not entry.study.plan.longer_did_not_pay
        and group.record.folds == 1
        and 2 * sum(run.best_epoch == run.settings["epochs"] for run in entry.seeds)
        > len(entry.seeds)
    ]


def _comparison(report: Report, group: ComparisonGroup) -> str:
    titles = {entry.name: title_of(entry, group) for entry in group.entries}
    comparisons = list(comparisons_in(report, group).values())
    if not comparisons:
        return ""
    reference = titles[comparisons[0].against]
    better, worse, unclear = (
        [titles[c.objective] for c in comparisons if c.verdict == verdict]
        for verdict in ("better", "worse", "inconclusive")
    )
    clauses = []
    if better:
        clauses.append(f"{listed(better)} {'beat' if better[1:] else 'beats'} {reference}")
    if worse:
        clauses.append(f"{listed(worse)} {'are' if worse[1:] else 'is'} worse than {reference}")
    if unclear:
        # With "or", since they are compared with the reference and not with each other.
        others = listed(unclear, "or")
        clauses.append(f"there is no clear difference between {reference} and {others}")
        if all(c.too_few_rows for c in comparisons if c.verdict == "inconclusive"):
            clauses[-1] += ", and too few rows to find a small one"
    of_objectives = all("search" in c.covers for c in comparisons)
    start = "over all seeds, " if of_objectives else "with these settings, "
    return start + "; ".join(clauses)


def findings(report: Report, group: ComparisonGroup) -> list[str]:
    lines = [
        line for c in comparisons_in(report, group).values() for line in verdict_lines(group, c)
    ]
    if (previous := report.previous) and previous.task == group.task:
        lines.insert(
            0,
            f"The new model {_AGAINST[previous.verdict]} that of {previous.study}: "
            f"{show_score(previous.score)} against {show_score(previous.previous_score)}, on the "
            f"{previous.rows:,} {group.record.scored_as} rows that neither trained on "
            f"(95% interval of the difference: {group.signed(*previous.interval)}).",
        )
    partial = [
        f"{entry.result.budget.trials // entry.arm.searches}"
        f"{f' of {entry.arm.points:,}' if entry.arm.points else ''} for {entry.name}"
        for entry in group.entries
        if entry.result.search and not entry.tried_whole_grid
    ]
    if comparisons_in(report, group) and partial:
        lines.append(f"Each search tried only some of the possible settings: {listed(partial)}.")
    for baseline in group.baselines.values():
        below = [
            e.name
            for e in group.entries
            if not group.beats(e.result.test.mean, baseline.test_score)
        ]
        if below:
            lines.append(
                f"{listed(below)} {'do' if below[1:] else 'does'} not beat the baseline, "
                f"{_BASELINES[baseline.name]} ({baseline.method}), which scores "
                f"{show_score(baseline.test_score)}."
            )
    return lines


def model_to_use(group: ComparisonGroup) -> str:
    """Say where the model is, and what it is made of."""
    if not (shipped := group.shipped):
        return f"`{resume_as_given(group.study)}` finishes the study and its model."
    model = shipped.model
    text = f"The model to use is {model.folder} in {shipped.study.path.name}."
    if model.seed is None:
        parts = [member_title(model, each.name) for each in model.contributions if each.weight]
        return f"{text} Validation chose {listed(parts)} for it."
    text += f" It is seed {model.seed}, the best on validation"
    return text + (", of the objective with the best mean there." if group.entries[1:] else ".")


def members_caption(model: ModelToUse) -> str:
    chosen = (
        "These same rows chose the members and their weights, which flatters the last “so far”. "
        "The model's own score is corrected for that."
        if model.scored_rows
        else "Validation alone chose the members and their weights."
    )
    return (
        f"{chosen} “So far” is the score of a member together with those above it. A baseline gets "
        "the ensemble's kind of decision rule here, which may change its score."
    )


def member_title(model: ModelToUse, group: str) -> str:
    """Name a group of the ensemble's members as prose does."""
    if group in _LINEAR_MEMBERS:
        return _LINEAR_MEMBERS[group]
    objective = group.removesuffix(" seeds")
    count = sum(each.name.startswith(f"{objective}/") for each in model.members)
    return f"{counted(count, 'seed') if count else 'the seeds'} of {objective}"


def caveats(report: Report, group: ComparisonGroup) -> list[str]:
    place = (group.task, group.model)
    return [note.text for note in report.notes if (note.task, note.model) == place]


def training_lines(group: ComparisonGroup) -> list[str]:
    """Say how the backbone was chosen and trained, and what that means for a verdict."""
    if not group.entries:
        return group.study.plan.reasons
    entry = group.entries[0]
    lines = [*entry.study.plan.reasons, *filter(None, [layers_in_words(entry.arm)])]
    has_cifm = any(each.name == "cifm" for each in group.entries)
    if has_cifm and entry.arm.values("trained_layers") != ["all"]:
        lines.append(
            "CIFM perturbs the lowest trained layer, and its two views differ only in the trained "
            "layers' dropout. In its paper, it perturbs the word embeddings and the first layer."
        )
    return lines


def method(report: Report) -> str:
    tasks = (task for source in report.studies for task in source.tasks.values())
    return METHOD if all(task.has_test for task in tasks) else f"{METHOD} {OUT_OF_FOLD}"


def provenance(report: Report) -> list[str]:
    """Name the preset and backbone, so that nobody mistakes the scores for the papers' setting."""
    lines = [f"Preset {report.preset}, backbone {report.model}."]
    published = {score.task for score in report.published}
    on_benchmarks = [result for result in report.results if result.task in published]
    departures = dict.fromkeys(item for result in on_benchmarks for item in result.departures)
    if departures:
        lines.append(f"Not comparable with the papers' figures: {', '.join(departures)}.")
    return lines


def p_text(p: float | None) -> str:
    if p is None:
        return ""
    # Rounding must not carry a value across the level.
    return "<0.001" if p < 0.001 else f"{min(p, 0.049) if p < 0.05 else p:.3f}"


def _title(objective: str, group: ComparisonGroup) -> str:
    return next((title_of(e, group) for e in group.entries if e.name == objective), objective)


def title_of(entry: ObjectiveResult, group: ComparisonGroup) -> str:
    """Name an objective as prose does. A user's own keeps its name."""
    if entry.name == "ce":
        return kind_of(group.record.target).loss_title
    return entry.name if entry.arm.code else entry.name.upper()
