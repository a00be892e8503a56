"""The papers' analyses: what each one measures. They know nothing of Ray."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from infotune.analyses import ood, representation, retraining, robustness, sensitivity, transfer
from infotune.analyses.variants import Case, Unfit, Variant


class Analysis(NamedTuple):
    variants: Callable[[Case], Iterable[Variant | Unfit]]
    flags: tuple[str, ...] = ()  # that not every analysis takes
    needs_test: bool = True


ANALYSES = {
    "ood": Analysis(ood.variants, ("--target",), needs_test=False),
    "low-data": Analysis(retraining.low_data, ("--levels",)),
    "label-noise": Analysis(retraining.label_noise, ("--levels",)),
    "robustness": Analysis(robustness.variants, ("--levels",)),
    "transfer": Analysis(transfer.variants, ("--target", "--metric"), needs_test=False),
    "representation": Analysis(representation.variants),
    "sensitivity": Analysis(sensitivity.variants, ("--vary",), needs_test=False),
}
