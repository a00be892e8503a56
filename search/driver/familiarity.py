"""Give a model the distance and the threshold by which it marks unfamiliar rows."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from infotune.models.description import DISTANCE, Familiarity, marked_of
from infotune.search.driver.ensembling import member_name
from infotune.study.folder import Study
from infotune.study.runs import Run
from infotune.trainables.training.distance import Distance

_ROUNDING = 0.01  # of a row's features, between the shared states and a model's own


def familiarity_of(
    study: Study, seeds: Sequence[Run], members: Collection[str]
) -> tuple[Familiarity | None, dict[str, Tensor]]:
    """Take the distance of the first of the `seeds` that suits a model of these `members`.

    Under folds, the threshold comes from all folds that its objective's seeds have left out.
    """
    stored = [(run, own) for run in seeds for own in study.whole_outputs([run.key])]
    stored = [(run, own) for run, own in stored if "distances" in own]  # as older seeds have none
    for seed, own in stored:
        if (layers := int(own["layers"][0])) or member_name(seed) in members:
            fold_of = study.plan.tasks[seed.task].fold_of
            by_fold = {
                fold_of("seed", run.seed): each["distances"]
                for run, each in [*stored, (seed, own)]
                if run.settings == seed.settings
            }
            distances = np.sort(np.concatenate([*by_fold.values()]))
            # Where the rows hardly vary, rounding alone would take each far from them.
            by_rounding = _ROUNDING**2 * float(np.square(own["whitening"]).sum(axis=0).mean())
            familiarity = Familiarity(
                layers=layers,
                member="" if layers else member_name(seed),
                # A little above, so that rounding marks no row that equals this one.
                threshold=max(1.001 * float(distances[-marked_of(len(distances))]), by_rounding),
                held_rows=len(distances),
            )
            return familiarity, {DISTANCE + n: torch.tensor(own[n]) for n in Distance.TENSORS}
    return None, {}
