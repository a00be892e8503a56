"""Exports, as `pipeline` and ONNX Runtime run them."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st
from support import FIXTURES, exported_outputs, read_json, split_of, untrained_model
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    pipeline,
)

import infotune
from infotune.data.builtin import load_task
from infotune.predictor.exports import formats
from infotune.predictor.exports.classifiers import is_stock, own_classifier, stock_classifier
from infotune.predictor.exports.modeling_infotune import Windows
from infotune.trainables.data import tokenize

FAMILIES = ["bert", "roberta", "xlm-roberta", "electra", "distilbert", "mpnet", "modernbert"]
TEXTS = load_task("demo").splits["test"].texts
LONG = ["my parcel " * 40 + "card " * 9 + "\r\nthanks\n", "my parcel " * 300 + "card " * 50]


def assert_computes(classifier, model, texts):
    inputs = formats.export_tokenizer(model)(texts, padding=True, return_tensors="pt")
    found = classifier(**inputs).logits.detach()
    np.testing.assert_allclose(found, model.scores(texts, None).outputs, atol=2e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_native_head_is_a_stock_classifier(tiny, family, tmp_path):
    settings = {"native_head": True, "max_tokens": tiny(family).token_limit()}
    for objective in ("ce", "spc", "vib"):
        model = untrained_model(tmp_path / objective, tiny(family), objective, **settings)
        assert is_stock(model._predictor)
        stock = stock_classifier(model._predictor)
        assert_computes(stock, model._predictor, TEXTS[:8])
        assert max(tensor.abs().max() for tensor in stock.parameters()) < 3


@pytest.mark.parametrize(
    ("family", "objective", "settings"),
    [
        ("bert", "ce", {"keep_tail": True}),
        ("roberta", "spc", {"normalize": True, "native_head": True}),
        ("mpnet", "vib", {"pooling": "mean"}),
        ("modernbert", "ce", {"pooling": "mean", "keep_tail": True}),
        ("distilbert", "ce", {"native_head": True}),
        ("bert", "ce", {"windows": 4, "keep_tail": True}),
        ("roberta", "ce", {"windows": 40, "pooling": "mean"}),
    ],
)
def test_any_other_model_is_computed_by_its_own_class(tiny, family, objective, settings, tmp_path):
    model = untrained_model(tmp_path, tiny(family), objective, max_tokens=24, **settings)._predictor
    assert not is_stock(model)
    assert_computes(own_classifier(model)[0], model, [*TEXTS[:8], *LONG, ""])


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_an_export_cuts_a_pair_as_the_model_does(tiny, family, tmp_path):
    model = untrained_model(tmp_path, tiny(family), pairs=True)._predictor
    own, tokenizer = own_classifier(model)[0], model.tokenizer
    text = st.lists(st.sampled_from(["my", "card", "is", "late"]), min_size=1, max_size=20)

    @given(
        st.lists(st.tuples(text, text), min_size=1),
        st.integers(8, 30),
        st.booleans(),
        st.integers(1, 4),
    )
    def check(rows, limit, keep_tail, windows):
        split = split_of(*([" ".join(words) for words in each] for each in zip(*rows, strict=True)))
        own.config.update({"max_tokens": limit, "keep_tail": keep_tail, "windows": windows})
        inputs = tokenizer(split.texts, split.pairs, padding=True, return_tensors="pt")
        found = Windows(own.config, inputs.input_ids, inputs.attention_mask, None)
        real = found.real * found.used.flatten(0, 1)
        wanted, _ = tokenize(tokenizer, split, limit, keep_tail, windows).windows()
        assert found.inputs["input_ids"][real.bool()].tolist() == wanted.ids.tolist()
        assert [n for n in real.sum(dim=1).tolist() if n] == wanted.lengths.tolist()

    check()


@pytest.mark.parametrize("form", ["transformers", "onnx"])
def test_an_export_gives_the_stored_predictions(form, cli, searched, tmp_path):
    study = infotune.load_study(searched[0] / "study")
    out, _ = cli("export", study.path, "--objective=cifm", f"--format={form}", "--out=out")
    assert "prediction on 100.00% of 48 validation rows" in out
    model = infotune.load_model(study.path, objective="cifm")
    texts = [*TEXTS, *LONG]
    found = exported_outputs(tmp_path / "out", texts)
    np.testing.assert_allclose(found, model.predict_proba(texts), atol=1e-3)
    seed = read_json(model.path / "infotune.json")["seed"]
    stored = study.predictions("demo", "cifm", seed).prediction
    if form == "transformers":
        classify = pipeline("text-classification", model="out", trust_remote_code=True)
        assert [row["label"] for row in classify(TEXTS)] == list(stored)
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
    found = exported_outputs(folder, TEXTS, TEXTS[::-1])
    assert list(found) == ["asks", "size"]
    np.testing.assert_allclose(found, model.predict(TEXTS, TEXTS[::-1]), atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_other_families_are_exported(family, tiny, tmp_path):
    source = shutil.copytree(FIXTURES / "model-format-3", tmp_path / "model")
    for file in [*source.glob("tokenizer*"), source / "config.json"]:
        file.unlink()
    shutil.copytree(tiny(family).name, source, dirs_exist_ok=True)
    model = infotune.load_model(source)
    for form in ("onnx", "transformers"):
        found = exported_outputs(model.export(tmp_path / form, format=form), TEXTS + LONG)
        np.testing.assert_allclose(found, model.predict_proba(TEXTS + LONG), atol=1e-3)


def test_int8_quantises_the_encoder_and_stays_close(cli, searched, tmp_path):
    cli("export", searched[0] / "study", "--format=onnx", "--int8", "--out=out")
    model = infotune.load_model(searched[0] / "study")
    np.testing.assert_allclose(
        exported_outputs(tmp_path / "out", TEXTS), model.predict_proba(TEXTS), atol=0.1
    )
    graph = onnx.load(tmp_path / "out/model.onnx").graph
    assert sum(node.op_type == "MatMulInteger" for node in graph.node) == 3 * 6


def test_a_head_of_ones_own_is_exported_without_its_study(cli, custom_study, tmp_path):
    shutil.copytree(custom_study / "study/models/pairs/deep-head", tmp_path / "alone")
    cli("export", "alone", "--trust-code", "--format=transformers", "--out=out")
    wanted = infotune.load_model("alone", trust_code=True).predict(TEXTS, TEXTS[::-1])
    np.testing.assert_allclose(
        exported_outputs(tmp_path / "out", TEXTS, TEXTS[::-1]), wanted, atol=0.02
    )
    with pytest.raises(ValueError, match="trust_remote_code"):
        AutoModelForSequenceClassification.from_pretrained("out", trust_remote_code=False)


@pytest.mark.parametrize("is_native", [True, False])
def test_an_export_runs_in_float16_and_trains_on(tiny, is_native, tmp_path):
    model = untrained_model(tmp_path / "model", tiny(), native_head=is_native, max_tokens=130)
    folder = model.export(tmp_path / "out", format="transformers")
    assert any(folder.glob("*.py")) != is_native
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    half, whole = (
        AutoModelForSequenceClassification.from_pretrained(folder, trust_remote_code=True, dtype=d)
        for d in (torch.float16, torch.float32)
    )
    before = whole(**inputs).logits.detach()
    torch.testing.assert_close(half(**inputs).logits.float(), before, atol=0.05, rtol=0)
    rows = [{**tokenizer(text), "labels": n % 4} for n, text in enumerate(TEXTS)]
    options = {"max_steps": 5, "learning_rate": 2e-5, "use_cpu": True, "save_strategy": "no"}
    options = TrainingArguments(tmp_path / "more", **options)
    Trainer(whole, options, train_dataset=rows, processing_class=tokenizer).train()
    assert 0 < (whole.eval()(**inputs).logits - before).abs().max() < 0.2


@pytest.mark.parametrize("form", ["transformers", "onnx"])
def test_several_labels_and_windows_are_exported(one_layer, form, tmp_path):
    model = untrained_model(tmp_path / "model", one_layer, kind="multilabel", windows=3)
    found = exported_outputs(model.export(tmp_path / "out", format=form), TEXTS + LONG)
    np.testing.assert_allclose(found, model.predict_proba(TEXTS + LONG), atol=1e-3)


@pytest.mark.parametrize("pattern", ["study-format-1/models/*/*", "model-format-3"])
def test_older_models_are_exported_too(pattern, tmp_path):
    model = infotune.load_model(sorted(FIXTURES.glob(pattern))[0])
    found = exported_outputs(model.export(tmp_path / "out", format="transformers"), TEXTS)
    np.testing.assert_allclose(found, model.predict_proba(TEXTS), atol=1e-3)


def test_a_tokenizer_with_a_prefix_gets_the_name_that_transformers_4_knows_too(tmp_path):
    folder = infotune.load_model(FIXTURES / "model-format-4").export(
        tmp_path, format="transformers"
    )
    assert (
        read_json(folder / "tokenizer_config.json")["tokenizer_class"] == "PreTrainedTokenizerFast"
    )


def test_an_export_that_differs_only_on_long_texts_fails(cli, tiny, tmp_path, monkeypatch):
    untrained_model(tmp_path / "model", tiny(), native_head=True, max_tokens=40, keep_tail=True)
    monkeypatch.setattr(formats, "is_stock", lambda model: True)
    _, err = cli("export", "model", "--format=transformers", "--out=out", status=2)
    assert "long texts" in err
    assert [file.name for file in tmp_path.iterdir()] == ["model"]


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
