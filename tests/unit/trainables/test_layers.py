"""Keeping some of a backbone's layers, training the top of those, and caching the rest."""

import math

import numpy as np
import pytest
import torch
import transformers
from support import CPU, cached, demo_data, keyword_data, split_of, trainer_for, weights_of

from infotune.trainables.backbone import load_backbone
from infotune.trainables.data import tokenize
from infotune.trainables.encoders import encoder_for
from infotune.trainables.layers import view_of
from infotune.trainables.objectives import OBJECTIVES
from infotune.trainables.training.states import frozen_states

FAMILIES = ["bert", "roberta", "distilbert", "electra", "modernbert"]
TOP = {"layers": 2, "trained_layers": 1, "native_head": True, "optimizer": "adamw"}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_states_are_those_of_transformers(tiny, family):
    backbone, texts = tiny(family), ["my parcel is not the order ?", "a card", "is the account my"]
    tokens = tokenize(backbone.tokenizer, split_of(texts), 128)
    with torch.no_grad():
        inputs = (backbone.tokenizer(text, return_tensors="pt") for text in texts)
        found = (backbone.model(**each, output_hidden_states=True) for each in inputs)
        expected = torch.cat([each.hidden_states[2][0] for each in found])
    exact, half = (
        frozen_states(backbone.model, tokens, 2, CPU, exact=each) for each in (True, False)
    )
    np.testing.assert_allclose(exact, expected, atol=1e-5)
    np.testing.assert_array_equal(half, exact.astype(np.float16))


@pytest.mark.parametrize("family", [*FAMILIES, "mpnet", "albert"])
def test_a_cut_model_is_saved_as_an_ordinary_smaller_one(tiny, family, tmp_path):
    backbone, cut = tiny(family), view_of(tiny(family).model, layers=2)
    cut.save_pretrained(tmp_path)
    loaded, report = transformers.AutoModel.from_pretrained(tmp_path, output_loading_info=True)
    assert not report["missing_keys"] | report["unexpected_keys"]
    assert (loaded.config.num_hidden_layers, backbone.depth) == (2, 3)
    tokens = demo_data(backbone).validation.tokens
    ours, theirs, whole = (encoder_for(each)(tokens) for each in (cut, loaded, backbone.model))
    torch.testing.assert_close(ours, theirs)
    assert not torch.allclose(ours, whole, atol=1e-2)


@pytest.mark.parametrize(
    ("family", "objective", "pooling"),
    [("bert", "cifm", "first"), ("distilbert", "spc", "mean"), ("modernbert", "ce", "first")],
)
def test_a_run_from_cached_states_matches_one_that_computes_them(tiny, family, objective, pooling):
    def trained(data):
        settings = TOP | {"pooling": pooling, "learning_rate": 1e-3}
        trainer = trainer_for(tiny(family), objective, data=data, **settings)
        return trainer.run_epoch().losses, trainer.outputs(trainer.data.validation.tokens)

    (losses, outputs), (expected_losses, expected) = trained(cached(1)), trained(demo_data)
    assert losses == pytest.approx(expected_losses, rel=1e-3)
    np.testing.assert_allclose(outputs, expected, atol=3e-3)


@pytest.mark.parametrize("family", ["bert", "mpnet"])
def test_only_the_top_layer_changes_is_stored_and_has_dropout(tiny, family):
    backbone = tiny(family)
    before = backbone.fingerprint()
    trainer = trainer_for(backbone, "cifm", **TOP, weight_decay=1)
    trainer.run_epoch()
    stored = {name for name in weights_of(trainer) if name.startswith("encoder.")}
    assert stored
    assert all(name.startswith("encoder.encoder.layer.1.") for name in stored)
    assert backbone.fingerprint() == before
    training = {name for name, part in trainer.encoder.model.named_modules() if part.training}
    assert training
    assert all(name.startswith("encoder.layer.1") for name in training)


@pytest.mark.parametrize("objective", ["cifm", "ce-at"])
def test_the_perturbation_moves_the_lowest_trained_layer(tiny, objective):
    trainer = trainer_for(tiny(), objective, data=cached(1), trained_layers=2, backbone_dropout=0)
    moved = trainer.objective.moved_tensors(trainer.encoder)
    assert [*map(id, moved)] == [*map(id, trainer.encoder.model.encoder.layer[1].parameters())]
    trainer.objective.head.eval()
    terms = trainer.step(next(trainer.batches(0)))
    assert terms["perturbed_total"] > terms["total"]


@pytest.mark.parametrize("kind", ["classification", "regression"])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_learns_from_cached_states(tiny, objective, kind):
    if kind == "regression" and OBJECTIVES[objective].needs_classes:
        pytest.skip("it needs classes")
    small = {
        n: 0.01 for n in ("beta", "radius") if n in OBJECTIVES[objective].settings_type.model_fields
    }
    settings = TOP | small | {"epochs": 8, "head_start": "prior", "batch_size": 64}
    trainer = trainer_for(tiny(), objective, kind, data=cached(1, keyword_data), **settings)
    assert max(trainer.run_epoch().score for _ in range(8)) > 70


def test_a_restored_run_of_the_top_layer_ends_as_an_undisturbed_one(tiny):
    whole, restored = (trainer_for(tiny(), "cifm", data=cached(1), **TOP) for _ in range(2))
    whole.run_epoch()
    restored.restore(whole.state(), whole.epochs)
    for trainer in (whole, restored):
        trainer.run_epoch()
    torch.testing.assert_close(weights_of(restored), weights_of(whole), atol=0, rtol=0)


def test_a_prefix_is_part_of_the_saved_tokenizer(tiny, tmp_path):
    backbone = tiny().with_prefix("my order")
    backbone.model.save_pretrained(tmp_path)
    backbone.tokenizer.save_pretrained(tmp_path)
    for pair in (None, "the card"):
        expected = tiny().tokenizer("my order a parcel", pair)
        for tokenizer in (backbone.tokenizer, load_backbone(str(tmp_path)).tokenizer):
            assert dict(tokenizer("a parcel", pair)) == dict(expected)


@pytest.mark.parametrize(("family", "depth"), [("bert", 0), ("bert", 2), ("mpnet", 0)])
@torch.no_grad()
def test_a_long_row_is_the_mean_of_its_windows(tiny, family, depth):
    model, tokenizer = tiny(family).model, tiny(family).tokenizer
    texts = ["my card is late " * 9 + "parcel", "my order"]
    tokens = tokenize(tokenizer, split_of(texts), 20, windows=50)
    if depth:
        tokens = tokens.with_states([frozen_states(model, tokens, depth, CPU, exact=True)], depth)
    (first, *body, last), short = tokenizer(texts)["input_ids"]
    count = math.ceil(len(body) / 18)
    parts = [body[n * len(body) // count : (n + 1) * len(body) // count] for n in range(count)]
    rows = [*([first, *part, last] for part in parts), short]
    z = torch.stack([model(torch.tensor([ids])).last_hidden_state[0, 0] for ids in rows])
    wanted = torch.stack([z[:-1].mean(dim=0), z[-1]]).repeat(2, 1)
    torch.testing.assert_close(encoder_for(model)(tokens, views=2), wanted, atol=1e-4, rtol=0)
