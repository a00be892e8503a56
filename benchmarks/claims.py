"""Print a finished study's comparisons with and without the prior correction.

    python benchmarks/claims.py STUDY [STUDY ...]

The figures without it come from the same weights. The search, the epochs and the finalists' scores
are those that the study had with it.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import load_file

from infotune.cluster.resources import Machine
from infotune.reports.data.groups import ObjectiveResult, comparison_groups
from infotune.reports.data.results import Scores
from infotune.request.training import Placement
from infotune.scoring.metrics import measure, overall, resampled_scores
from infotune.scoring.significance import Sample, differences
from infotune.search.plan.prepared import Prepared
from infotune.search.plan.reload import prepare_again
from infotune.study.folder import Study
from infotune.trainables.objectives import objective_type
from infotune.trainables.training.trained import Trained


def uncorrected(entry: ObjectiveResult, prepared: Prepared) -> Sample:
    task = entry.arm.task
    dataset, model = prepared.datasets[task], prepared.backbones[task].model
    kind, guesses = objective_type(entry.name, "classification"), []
    for run in entry.seeds:
        weights = load_file(entry.study.weights_file(run))
        weights.pop("offsets", None)
        settings = kind.settings_type.model_validate(run.settings)
        objective = kind(settings, model.config.hidden_size, dataset.target)
        trained = Trained.load(model, objective, settings, weights, run.seed, torch.device("cpu"))
        guesses.append(
            trained.outputs(prepared.tokens[prepared.longest_view(task)]["test"]).argmax(axis=1)
        )
    target, labels = dataset.target, dataset.splits["test"].labels
    scores = [overall(measure(target, labels, each)) for each in guesses]
    return replace(entry.sample, scores=scores, resampled=resampled_scores(target, labels, guesses))


def main() -> None:
    for folder in sys.argv[1:]:
        study = Study.open(Path(folder))
        prepared = prepare_again(study, study.plan, Placement(), [Machine(1, 0)])
        for group in comparison_groups([study]):
            entries = sorted(group.entries, key=lambda entry: entry is not group.reference)
            print(f"\n{group.task} with {group.model}")
            for title, samples in (
                ("corrected", [entry.sample for entry in entries]),
                ("uncorrected", [uncorrected(entry, prepared) for entry in entries]),
            ):
                compared = [None, *differences([(each, samples[0]) for each in samples[1:]])]
                for entry, sample, found in zip(entries, samples, compared, strict=True):
                    line = f"{title:<12}{entry.name:<5}test {Scores.of(sample.scores)}"
                    if title == "corrected":
                        line += f", validation {entry.result.validation}"
                    if found and found.interval:
                        line += ", {:+.2f} ({:+.2f} to {:+.2f})".format(
                            found.difference, *found.interval
                        )
                        line += f", {found.verdict}; its settings {found.verdict_for_settings}"
                    print(line, flush=True)


if __name__ == "__main__":
    main()
