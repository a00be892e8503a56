"""The tensors that a run changes: the present ones, the best so far, and those of its file."""

import torch
from torch import Tensor, nn

from infotune.scoring.decision import STORED, DecisionRule
from infotune.trainables.encoders import Encoder
from infotune.trainables.training.vocabulary import TrainingVocabulary


class RunWeights:
    """Names the tensors `encoder.*`, `native.*` and `head.*`. Frozen ones are left out."""

    def __init__(self, encoder: Encoder, head: nn.Module, vocabulary: TrainingVocabulary) -> None:
        parts = {"encoder": encoder.model, "native": encoder.native, "head": head}
        self._predictor, self._vocabulary = nn.ModuleDict(parts), vocabulary
        self._frozen = {id(each) for each in encoder.model.parameters() if not each.requires_grad}
        self._best: dict[str, Tensor] = {}  # on the device

    def for_a_file(self, rule: DecisionRule) -> dict[str, Tensor]:
        """Return what prediction needs, on the CPU. Further training may change it."""
        state = self._trained_of(self._vocabulary.whole_state(self._predictor), self._predictor)
        parts = rule.model_dump(include=STORED)
        return on_cpu(state | {n: torch.tensor(v) for n, v in parts.items() if v}, copy=False)

    def compact(self, module: nn.Module) -> dict[str, Tensor]:
        """Return the live tensors of a module that holds the encoder."""
        return self._trained_of(self._vocabulary.compact_state(module), module)

    def load(self, state: dict[str, Tensor], module: nn.Module | None = None) -> None:
        """Load what any of the other methods returned."""
        module = self._predictor if module is None else module
        learned = {n: tensor for n, tensor in state.items() if n not in STORED}
        self._vocabulary.load(module, self._frozen_in(module) | learned)

    def keep_as_best(self) -> None:
        """Set the present weights aside, on the device and in the same memory each time."""
        state = self.compact(self._predictor)
        self._best = self._best or {name: torch.empty_like(t) for name, t in state.items()}
        for name, tensor in state.items():
            self._best[name].copy_(tensor)

    def return_to_best(self) -> None:
        self.load(self._best)

    def best(self) -> dict[str, Tensor]:
        return on_cpu(self._best)

    def _frozen_in(self, module: nn.Module) -> dict[str, Tensor]:
        named = module.named_parameters(remove_duplicate=False)
        return {name: tensor for name, tensor in named if id(tensor) in self._frozen}

    def _trained_of(self, state: dict[str, Tensor], module: nn.Module) -> dict[str, Tensor]:
        frozen = self._frozen_in(module)
        return {name: tensor for name, tensor in state.items() if name not in frozen}


def rule_in(weights: dict[str, Tensor]) -> DecisionRule:
    """Read the decision rule from a seed's file."""
    parts = (name for name in STORED if name in weights)
    return DecisionRule.model_validate({name: weights[name].tolist() for name in parts})


def on_cpu(tensors: dict[str, Tensor], copy: bool = True) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=copy).contiguous() for name, tensor in tensors.items()}
