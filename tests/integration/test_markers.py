"""A label that is about a marked span."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import KEYWORDS, exported_outputs, in_letters, prepared_for, read_json, split_of

import infotune
from infotune.config import Settings
from infotune.predictor.exports.modeling_infotune import InfotuneConfig, Windows
from infotune.trainables.data import marker_ids, tokenize
from infotune.trainables.encoders import PackedEncoder, StockEncoder

MARKERS = ("<e>", "</e>")


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert"])
@pytest.mark.parametrize("kind", [PackedEncoder, StockEncoder])
def test_z_is_the_stock_models_state_of_the_span_in_the_plain_text(tiny, family, kind):
    plain, marked = tiny(family), tiny(family).with_markers(MARKERS, pools_span=True)
    texts = ["is my <e> card late </e> again", "the card", "my <e> parcel </e>"]
    tokens, wanted = tokenize(marked.tokenizer, split_of(texts), 128), []
    for text in texts:
        before, _, rest = text.partition(" <e>")
        span, _, after = rest.partition(" </e>")
        states = plain.model(**plain.tokenizer([before + span + after], return_tensors="pt"))[0][0]
        start, stop = (len(plain.tokenizer(t).input_ids) - 1 for t in (before, before + span))
        wanted.append(states[start:stop] if span else states)
    for pooling, reduce in (("first", lambda each: each[0]), ("mean", lambda each: each.mean(0))):
        found = kind(marked.model).configure(Settings(pooling=pooling))(tokens)
        torch.testing.assert_close(found, torch.stack([*map(reduce, wanted)]), atol=1e-4, rtol=0)


def test_a_cut_keeps_the_span_and_an_export_cuts_alike(tiny):
    tokenizer = tiny().with_markers(MARKERS, pools_span=True).tokenizer
    words = st.lists(st.sampled_from(["my", "is", "late"]), max_size=20).map(" ".join)
    reading = st.tuples(st.integers(8, 30), st.booleans(), st.integers(1, 3))

    @given(st.lists(st.tuples(words, words, words), min_size=1), reading, st.booleans())
    def check(rows, reading, is_second):
        texts = [[f"{a} <e> card {b} </e> my" for a, b, _ in rows], [f"is {c}" for *_, c in rows]]
        split = split_of(*texts[:: -1 if is_second else 1])
        tokens = tokenize(tokenizer, split, *reading)
        assert set(tokenizer.convert_ids_to_tokens(tokens.ids[tokens.first_pooled])) == {"card"}
        config = InfotuneConfig()
        config.update(dict(zip(("max_tokens", "keep_tail", "windows"), reading, strict=True)))
        config.update({"special_tokens": [1, 1, 1], "separator_id": tokenizer.sep_token_id})
        config.update({"marker_ids": marker_ids(tokenizer)})
        inputs = tokenizer(split.texts, split.pairs, padding=True, return_tensors="pt")
        found = Windows(config, inputs.input_ids, inputs.attention_mask, None)
        real, (wanted, _) = (found.real * found.used.flatten(0, 1)).bool(), tokens.windows()
        assert found.inputs["input_ids"][real].tolist() == wanted.ids.tolist()
        assert found.pooled[real].tolist() == wanted.pooled.tolist()

    check()


def marked_rows():
    """Every text has all four keywords, so only the marks give its class."""
    rng, rows = np.random.default_rng(0), []
    for number in range(400):
        words = [*rng.permutation([*KEYWORDS, "my", "the"]), in_letters(number)]
        label = KEYWORDS[number % 4]
        rows.append((" ".join(words).replace(label, f"[[{label}]]"), label))
    return pd.DataFrame(rows, columns=["text", "label"])


@pytest.fixture
def trained(cli, tiny, store, no_page):
    marked_rows().to_csv("rows.csv", index=False)
    flags = ["--data=rows.csv", "--markers=[[,]]", "--objective=ce", "--seeds=2", "--steps=60"]
    cli("train", *flags, "--folds=1", "--model", tiny().name, "--set", "layers=2", "--out=study")
    return infotune.load_model("study")


def test_the_marked_word_decides_in_a_resumed_study_and_in_its_model(trained, cli, tmp_path):
    cli("resume", "study", "--seeds=3")
    [result] = read_json(tmp_path / "study/report/report.json")["results"]
    assert len(result["seeds"]) == 3
    assert min(result["test"]["values"]) > 90
    texts = [" ".join(KEYWORDS).replace(word, f"[[ {word} ]]") for word in KEYWORDS]
    assert list(trained.predict(texts)) == list(KEYWORDS)
    with pytest.raises(
        infotune.UsageError, match=r"one span between '\[\[' and '\]\]'.*'no marks'"
    ):
        trained.predict([texts[0], "no marks"])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["transformers", "onnx"])
def test_an_export_reads_the_span(trained, form, tmp_path):
    texts = [*marked_rows().text[:9], "my " * 200 + f"[[{KEYWORDS[1]}]]" + " the" * 200]
    model = infotune.load_model("study", objective="ce")
    found = exported_outputs(model.export(tmp_path / "one", format=form), texts)
    np.testing.assert_allclose(found, model.predict_proba(texts), atol=1e-3)
    found = exported_outputs(trained.export(tmp_path / "all", format=form), texts)
    assert list(found.idxmax(axis=1)) == trained.predict(texts)


@pytest.mark.parametrize("text", ["none", "[[a]] [[b]]", "]]a[[", "[[open", "[[ ]]"])
def test_a_row_without_exactly_one_span_is_refused_by_its_line(cli, text):
    rows = marked_rows()
    rows.loc[5, "text"] = text
    rows.to_csv("rows.csv", index=False)
    _, error = cli("data", "--data=rows.csv", "--markers=[[,]]", status=2)
    assert "line 7: this row needs exactly one span between '[[' and ']]'" in error


def test_the_spans_of_one_text_share_a_split(rows_of):
    rows = [
        (f"{' '.join(KEYWORDS)} {in_letters(number)}".replace(word, f"<e> {word} </e>"), word)
        for number in range(200)
        for word in KEYWORDS
    ]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv("rows.csv")
    found = pd.DataFrame(rows_of("--data=rows.csv", "--markers=<e>,</e>", "--folds=1"))
    assert (len(found), found.split.nunique()) == (800, 3)
    assert found.groupby(found.text.str.split().str[-1]).split.nunique().max() == 1


@pytest.mark.parametrize("markers", ["<e>", "a,b,c", "<e>,", "< e>,</e>"])
def test_markers_are_two_words(cli, markers):
    assert "two marks" in cli("data", "--data=rows.csv", f"--markers={markers}", status=2)[1]


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "markers"), [("practical", MARKERS), ("cpu", ())])
def test_only_the_default_departs_from_the_papers_on_claire(benchmarks, tiny, preset, markers):
    prepared = prepared_for(task="claire", preset=preset, model=tiny().name)
    assert prepared.plan.tasks["claire"].markers == markers
    [splits] = prepared.tokens.values()
    assert (splits["train"].marked is not None) == bool(markers)
