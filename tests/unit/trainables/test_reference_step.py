"""One step's losses and gradients, against figures from the papers' equations and authors' code."""

import copy

import pytest
import torch
from support import FIXTURES, read_json, split_of, without_dropout

from infotune.config import Target
from infotune.trainables.data import Batch, tokenize
from infotune.trainables.encoders import PackedEncoder, StockEncoder
from infotune.trainables.objectives import OBJECTIVES

REFERENCE = read_json(FIXTURES / "reference_step.json")
TARGET = Target(kind="classification", names=("a", "b", "c"), metrics=("macro_f1",))
CASES = [
    pytest.param(
        case,
        recipe,
        id=f"{index}-{case['objective']}-{recipe}",
        marks=[pytest.mark.slow, pytest.mark.xdist_group("roberta")] * ("roberta" in case["model"]),
    )
    for index, case in enumerate(REFERENCE["cases"])
    for recipe in (["paper", "released"] if case["recipe"] == "both" else [case["recipe"]])
]


@pytest.mark.parametrize("encoder_type", [PackedEncoder, StockEncoder])
@pytest.mark.parametrize(("case", "recipe"), CASES)
def test_step_matches_the_reference(pretrained, encoder_type, case, recipe):
    backbone = pretrained(case["model"])
    encoder = without_dropout(encoder_type(copy.deepcopy(backbone.model))).train()
    objective_type = OBJECTIVES[case["objective"]]
    settings = objective_type.settings_type(dropout=0, recipe=recipe, **case["settings"])
    objective = objective_type(settings, encoder.width, TARGET)
    objective.noise = lambda like: torch.tensor(REFERENCE["noise"])
    head = {name.replace("linear", "head"): p for name, p in objective.head.named_parameters()}
    for name, tensor in head.items():
        phase = 2 if name.startswith("log_variance") else 1
        values = 0.05 * torch.sin(phase + torch.arange(tensor.numel(), dtype=torch.float64))
        tensor.data.copy_(values.view(tensor.shape) * name.endswith("weight"))
    tokens = tokenize(backbone.tokenizer, split_of(REFERENCE["texts"]), 128)

    terms = objective.backward(encoder, Batch(tokens, torch.tensor(REFERENCE["labels"])))

    terms["clean_total"] = terms["total"]
    values = {name: terms[name].item() for name in case["terms"]}
    assert values == pytest.approx(case["terms"], rel=1e-3)
    tensors = dict(encoder.model.named_parameters()) | head
    norms = {name: tensors[name].grad.double().norm().item() for name in case["gradient_norms"]}
    assert norms == pytest.approx(case["gradient_norms"], rel=1e-3)
