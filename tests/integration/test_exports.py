"""Exports, as `pipeline` and ONNX Runtime run them."""

import copy
import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from huggingface_hub import ModelCard
from support import FIXTURES, read_json, split_of
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, pipeline

import infotune
from infotune.config import Settings
from infotune.data.builtin import load_task
from infotune.predictor.exports import closed_form, distillation
from infotune.predictor.exports.closed_form import Affine, in_closed_form
from infotune.scoring.decision import DecisionRule
from infotune.trainables.data import tokenize
from infotune.trainables.encoders import encoder_for
from infotune.trainables.objectives.heads import (
    GaussianHead,
    LatentHead,
    LinearHead,
    NativeLayer,
    WholeHead,
)

HEADS = {
    "relu": lambda: LinearHead(32, 5, 0.1),
    "linear": lambda: LinearHead(32, 5, 0.1, relu=False),
    "normalized": lambda: GaussianHead(32, 5, 0.1, normalize=True),
    "latent": lambda: LatentHead(32, 8, 5, 0.1),
}
FAMILIES = ["bert", "roberta", "xlm-roberta", "electra", "distilbert", "mpnet", "modernbert"]
TEXTS = load_task("demo").splits["test"].texts


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_the_closed_form_gives_each_built_in_heads_outputs(tiny, family):
    backbone = tiny(family)
    torch.manual_seed(0)
    model = copy.deepcopy(backbone.model)
    for name, tensor in model.named_parameters():
        if "norm" in name.lower() and name.endswith("weight"):
            tensor.uniform_(0.5, 1.5)  # all start at 1, which would hide a forgotten one
    inputs = backbone.tokenizer(TEXTS[:12], padding=True, truncation=True, max_length=64)
    inputs = inputs.convert_to_tensors("pt")
    tokens = tokenize(backbone.tokenizer, split_of(TEXTS[:12]), 64)
    last = Affine(torch.diag(torch.rand(5) + 5).double(), torch.randn(5).double())
    for name, make in HEADS.items():
        for pooling in ("first",) if name == "relu" else ("first", "mean"):
            head = make().eval()
            stock = in_closed_form(
                model, WholeHead(torch.nn.Identity(), head, DecisionRule()), pooling, last
            )
            if (family, name) == ("modernbert", "relu"):
                assert stock is None
                continue
            z = encoder_for(model).configure(Settings(pooling=pooling))(tokens)
            wanted = head(z) @ last.weight.float() + last.bias.float()
            # Normalising leaves one of the 32 directions out of the length.
            slack = 0.08 if name == "normalized" else 2e-3
            torch.testing.assert_close(stock(**inputs).logits, wanted, atol=slack, rtol=0)


def outputs_of(folder, texts, pairs=None):
    """What an export gives, by the lines in its card, with each class's probability."""
    names = list(read_json(folder / "config.json")["id2label"].values())
    if not (folder / "model.onnx").exists():
        classify = pipeline("text-classification", model=str(folder), truncation=True, top_k=None)
        rows = [{"text": text} for text in texts]
        for row, pair in zip(rows, pairs or [], strict=False):
            row["text_pair"] = pair
        return pd.DataFrame({e["label"]: e["score"] for e in row} for row in classify(rows))[names]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    assert session.get_outputs()[0].name == "logits"
    parts = []
    for rows in (slice(0, 1), slice(1, None)):
        given = (texts[rows], pairs and pairs[rows])
        inputs = tokenizer(*given, padding=True, truncation=True, return_tensors="np")
        parts.append(torch.tensor(session.run(None, dict(inputs))[0]))
    logits = torch.cat(parts)
    numbers = read_json(folder / "config.json")["problem_type"] == "regression"
    return pd.DataFrame((logits if numbers else logits.softmax(1)).numpy(), columns=names)


@pytest.mark.parametrize("form", ["transformers", "onnx"])
def test_an_export_gives_the_stored_predictions(form, cli, searched, tmp_path):
    study = infotune.load_study(searched[0] / "study")
    out, _ = cli("export", study.path, "--objective=cifm", f"--format={form}", "--out=out")
    assert "prediction on 100.00% of 48 validation rows" in out
    model = infotune.load_model(study.path, objective="cifm")
    texts = [*TEXTS, "my parcel " * 300 + "card " * 50]
    found = outputs_of(tmp_path / "out", texts)
    np.testing.assert_allclose(found, model.predict_proba(texts), atol=1e-3)
    seed = read_json(model.path / "infotune.json")["seed"]
    stored = study.predictions("demo", "cifm", seed).prediction
    assert list(found.idxmax(axis=1))[:-1] == list(stored)
    card = ModelCard.load(tmp_path / "out/README.md")
    [result] = card.data.eval_results
    wanted = study.seeds.query(f"objective == 'cifm' and seed == {seed}").validation_score.item()
    assert result.metric_value == pytest.approx(wanted, abs=1e-3)
    assert card.data.pipeline_tag == "text-classification"
    for file in (tmp_path / "out").iterdir():
        assert str(searched[0].parent).encode() not in file.read_bytes(), file.name


@pytest.mark.parametrize("form", ["transformers", "onnx"])
@pytest.mark.slow
def test_pairs_with_two_targets_keep_their_units(form, custom_study, tmp_path):
    model = infotune.load_model(custom_study / "study", task="pairs", objective="vib")
    folder = model.export(tmp_path / "out", format=form)
    found = outputs_of(folder, TEXTS, TEXTS[::-1])
    assert list(found) == ["asks", "size"]
    np.testing.assert_allclose(found, model.predict(TEXTS, TEXTS[::-1]), atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["roberta", "mpnet", "modernbert"])
def test_other_families_are_exported(family, tiny, tmp_path):
    source = shutil.copytree(FIXTURES / "model-format-3", tmp_path / "model")
    for file in [*source.glob("tokenizer*"), source / "config.json"]:
        file.unlink()
    shutil.copytree(tiny(family).name, source, dirs_exist_ok=True)
    model = infotune.load_model(source)
    for form in ("onnx", "transformers"):
        found = outputs_of(model.export(tmp_path / form, format=form), TEXTS)
        np.testing.assert_allclose(found, model.predict_proba(TEXTS), atol=1e-3)


@pytest.mark.slow
def test_int8_quantises_the_encoder_and_stays_close(cli, searched, tmp_path):
    cli("export", searched[0] / "study", "--format=onnx", "--int8", "--out=out")
    model = infotune.load_model(searched[0] / "study")
    np.testing.assert_allclose(
        outputs_of(tmp_path / "out", TEXTS), model.predict_proba(TEXTS), atol=0.1
    )
    graph = onnx.load(tmp_path / "out/model.onnx").graph
    assert sum(node.op_type == "MatMulInteger" for node in graph.node) == 3 * 6


def test_a_head_of_ones_own_is_distilled(cli, custom_study, tmp_path, monkeypatch):
    monkeypatch.setattr(distillation, "_STEPS", 150)
    flags = ["--task=pairs", "--objective=deep-head", "--trust-code", "--format=transformers"]
    _, err = cli("export", custom_study / "study", *flags, "--out=out")
    assert "trained to copy it" in err
    model = infotune.load_model(custom_study / "study/models/pairs/deep-head", trust_code=True)
    pairs = [" ".join(text.split()[:3]) for text in TEXTS]
    wanted = np.array(model.predict(TEXTS, pairs))
    assert ((outputs_of(tmp_path / "out", TEXTS, pairs) - wanted).std() < 0.4 * wanted.std(0)).all()
    assert "was trained to copy" in (tmp_path / "out/README.md").read_text()

    shutil.copytree(model.path, tmp_path / "alone")
    _, err = cli("export", "alone", *flags[2:], "--out=other", status=2)
    assert "Name the study in place of the model, or use --format onnx" in err
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize("pattern", ["study-format-1/models/*/*", "model-format-3"])
def test_older_models_are_exported_too(pattern, tmp_path):
    model = infotune.load_model(sorted(FIXTURES.glob(pattern))[0])
    found = outputs_of(model.export(tmp_path / "out", format="transformers"), TEXTS)
    np.testing.assert_allclose(found, model.predict_proba(TEXTS), atol=1e-3)


def test_an_export_that_fails_its_check_leaves_nothing(cli, searched, tmp_path, monkeypatch):
    monkeypatch.setattr(closed_form, "_OVER_RESIDUAL", 1e-9)
    _, err = cli("export", searched[0] / "study", "--format=transformers", "--out=out", status=2)
    assert "agrees with the original only to" in err
    assert not list(tmp_path.iterdir())


def test_mistakes_in_the_command(cli, tmp_path):
    model = FIXTURES / "model-format-3"
    flags = ["--format=transformers", "--out=out"]
    assert "Use --format onnx" in cli("export", model, *flags, "--int8", status=2)[1]
    (tmp_path / "out").mkdir()
    (tmp_path / "out/mine.json").write_text(json.dumps(1))
    assert "never overwritten" in cli("export", model, *flags, status=2)[1]


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
@pytest.mark.parametrize("top_k", [{}, {"top_k": None}])
def test_a_studys_own_folder_gives_no_random_labels(searched, top_k):
    folder = str(searched[0] / "study/models/demo/ce")
    assert not AutoModel.from_pretrained(folder, output_loading_info=True)[1]["missing_keys"]
    own = AutoModelForSequenceClassification.from_pretrained(folder, num_labels=3)
    assert own.classifier.out_features == 3
    with pytest.raises(ValueError, match="infotune export FOLDER"):
        pipeline("text-classification", model=folder)("Where is my parcel?", **top_k)


@pytest.mark.parametrize("family", ["bert", "roberta", "electra", "distilbert", "modernbert"])
@torch.no_grad()
def test_a_native_head_is_transformers_own_classifier(tiny, family):
    backbone, last = tiny(family), Affine(torch.eye(5).double(), torch.zeros(5).double())
    head = WholeHead(
        NativeLayer(backbone.model.config), LinearHead(32, 5, 0, False), DecisionRule()
    )
    torch.manual_seed(0)
    for tensor in head.parameters():
        tensor.add_(0.1 * torch.randn_like(tensor))
    stock = in_closed_form(backbone.model, head, "first", last)
    found = stock(**backbone.tokenizer(TEXTS[:6], padding=True, return_tensors="pt")).logits
    z = encoder_for(backbone.model)(tokenize(backbone.tokenizer, split_of(TEXTS[:6]), 128))
    torch.testing.assert_close(found, head(z), atol=1e-4, rtol=0)
    assert stock.config.num_hidden_layers == backbone.depth
