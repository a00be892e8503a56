"""Backbones that cannot read a task are found while planning."""

import copy
import io
import json

import pandas as pd
import pytest
import sentencepiece
import torch
import transformers
from support import keyword_rows, prepared_for, save_tiny_model

import infotune
from infotune.data.builtin import load_task
from infotune.trainables.backbone import load_backbone

ROWS = pd.DataFrame(keyword_rows(), columns=["text", "label", "split"])


def planned(model, rows=ROWS, pair=None, **settings):
    return prepared_for(data=rows, text_pair=pair, model=model, preset="smoke", settings=settings)


def changed(backbone, folder, **config):
    settings = copy.deepcopy(backbone.model.config)
    settings.update(config)
    type(backbone.model)(settings).save_pretrained(folder)
    backbone.tokenizer.save_pretrained(folder)
    return folder


def test_unknown_tokens_are_warned_of(one_layer, messages):
    planned(one_layer.name)
    assert not [line for line in messages if "unknown" in line]
    planned(one_layer.name, ROWS.assign(text=[f"พัสดุ{n} ของฉัน" for n in ROWS.index]))
    [line] = [line for line in messages if "reads 100% of the tokens as unknown" in line]
    assert "multilingual-MiniLM" in line


def test_pairs_need_a_second_token_type(one_layer, tmp_path):
    folder = changed(one_layer, tmp_path, type_vocab_size=1)
    planned(folder)
    with pytest.raises(infotune.UsageError, match="no token type for the second"):
        planned(folder, pair="split")


def test_a_text_without_any_token(one_layer, tmp_path):
    changed(one_layer, tmp_path)
    backend = copy.deepcopy(one_layer.tokenizer.backend_tokenizer)
    backend.post_processor = None
    transformers.TokenizersBackend(tokenizer_object=backend).save_pretrained(tmp_path)
    with pytest.raises(infotune.UsageError, match=r"has 1 text for which .* no token at all"):
        planned(tmp_path, ROWS.assign(text=ROWS.text.mask(ROWS.index == 0, "")))


def test_a_model_that_fails_in_bfloat16(tmp_path):
    folder = save_tiny_model(tmp_path, "deberta", layers=1)
    planned(folder)
    with pytest.raises(infotune.UsageError, match=r"in bfloat16: .*Add --set precision=float32"):
        planned(folder, precision="bfloat16")


@pytest.fixture
def pieces():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(load_task("demo").splits["train"].texts),
        model_writer=model,
        vocab_size=200,
        minloglevel=2,
    )
    return model.getvalue()


def test_a_tokenizer_that_has_only_sentencepieces_file(pieces, tmp_path):
    save_tiny_model(tmp_path, "deberta-v2", layers=1)
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"vocab_type": "spm"}))
    (tmp_path / "spm.model").write_bytes(pieces)
    assert "▁parcel" in load_backbone(str(tmp_path)).tokenizer.tokenize("my parcel")


def test_a_class_token_that_comes_last_needs_the_mean(pieces, tmp_path):
    sizes = {"vocab_size": 220, "d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16}
    config = transformers.XLNetConfig(**sizes, initializer_range=0.3)
    transformers.XLNetModel(config).save_pretrained(tmp_path)
    (tmp_path / "spiece.model").write_bytes(pieces)
    planned(tmp_path, pooling="mean")
    with pytest.raises(infotune.UsageError, match="puts its class token last"):
        planned(tmp_path)


def test_a_hub_models_commit_is_recorded(pretrained):
    plan = planned(pretrained("google/bert_uncased_L-2_H-128_A-2").name).plan
    assert len(bytes.fromhex(plan.model_revision)) == 20


def test_a_learner_perturbs_frozen_weights_and_leaves_them_frozen(tiny):
    inputs = tiny().tokenizer(list(ROWS.text[:8]), padding=True, return_tensors="pt")
    found = []
    for trains in (True, False):
        torch.manual_seed(0)
        model = copy.deepcopy(tiny().model)
        learner = infotune.Learner(model, "cifm", classes=4)
        low = [*model.embeddings.parameters(), *model.encoder.layer[0].parameters()]
        for tensor in low:
            tensor.requires_grad_(trains)
        terms = learner.backward(inputs, torch.tensor(list(ROWS.label[:8])))
        found.append((terms, model.encoder.layer[2].output.dense.weight.grad))
    torch.testing.assert_close(*found)
    assert not any(tensor.requires_grad or tensor.grad is not None for tensor in low)
