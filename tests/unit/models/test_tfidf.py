"""The hashed TF-IDF, against scikit-learn's on the same n-grams."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from support import split_of

from infotune.data.builtin import load_task
from infotune.models.tfidf import TfIdf, rows_in, separator_in

TEXTS = load_task("demo").splits["train"].texts[:12]
WORDS = st.lists(st.sampled_from(["my", "card", "is", "late", "order"]), max_size=9).map(" ".join)


def ngrams(tokenizer, units):
    if units == "characters":
        return {
            "analyzer": "char",
            "ngram_range": (1, 5),
            "preprocessor": lambda t: f" {t} ".lower(),
        }
    cut = {"tokenizer": lambda text: [*map(str, tokenizer(text).input_ids)], "token_pattern": None}
    return cut | {"ngram_range": (1, 2)}


@pytest.mark.parametrize("units", ["tokens", "characters"])
def test_its_features_are_scikit_learns_in_another_order(one_layer, units):
    tokenizer = one_layer.tokenizer
    train, unseen = (rows_in(units, split_of(t), tokenizer) for t in (TEXTS[:6], TEXTS[6:]))
    ours = TfIdf.counted(units, None, train, most=10**6).matrix(unseen).toarray()
    stock = TfidfVectorizer(binary=True, **ngrams(tokenizer, units)).fit(TEXTS[:6])
    theirs = stock.transform(TEXTS[6:]).toarray()
    # Two n-grams may share a bucket, which moves a product by about one n-gram's part.
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=0.01)
    assert (theirs @ theirs.T)[0, 1:].max() > 0.1


@pytest.mark.parametrize("units", ["tokens", "characters"])
@pytest.mark.parametrize("paired", [False, True])
@given(rows=st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=6))
def test_a_row_gets_the_fitted_outputs_whatever_its_batch(one_layer, units, paired, rows):
    firsts, seconds = map(list, zip(*rows, strict=True))
    found = rows_in(units, split_of(firsts, seconds if paired else None), one_layer.tokenizer)
    tfidf = TfIdf.counted(units, separator_in(units, one_layer.tokenizer, paired), found, 30)
    features = tfidf.matrix(found)
    tfidf.weight, tfidf.bias = torch.randn(features.shape[1], 2), torch.randn(2)
    wanted = features @ tfidf.weight.numpy() + tfidf.bias.numpy()
    alone = [tfidf.outputs(found.take(np.array([row])))[0] for row in range(len(rows))]
    np.testing.assert_allclose(tfidf.outputs(found), wanted, atol=1e-5)
    np.testing.assert_allclose(alone, wanted, atol=1e-5)


def test_a_pairs_last_feature_grows_with_what_its_texts_share(one_layer):
    seconds = ["the order", "my order is", "my card is late"]
    rows = rows_in("tokens", split_of(["my card is late"] * 3, seconds), one_layer.tokenizer)
    separator = separator_in("tokens", one_layer.tokenizer, paired=True)
    none, some, whole = TfIdf.counted("tokens", separator, rows, 99).matrix(rows).toarray()[:, -1]
    assert 2 * none < some < 0.5 < whole <= 1
