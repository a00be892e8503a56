import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import split_of, without_dropout

from infotune.config import Settings
from infotune.trainables.data import tokenize
from infotune.trainables.encoders import PackedEncoder, StockEncoder, encoder_for
from infotune.trainables.encoders.dropout import dropout
from infotune.trainables.encoders.packed import FAMILIES
from infotune.trainables.layers import view_of

TEXTS = ["", "No.", "Where is my parcel? " * 40, "a <pad> or [PAD] in it", "ünï 🙂", "It broke."]
PAIRS = ["Why?", "I was charged twice for the order.", "help " * 90, "no", "x", "Yes it did."]


class FewKernels(PackedEncoder):
    """The form that a GPU runs."""

    def prefers_few_kernels(self):
        return True


def assert_matches_transformers(backbone, encoder_type, texts, pairs=None, pooling="first"):
    """Outputs and every gradient, against one padded pass through the model's own `forward`."""
    model = copy.deepcopy(backbone.model).eval()
    encoder = encoder_type(copy.deepcopy(model)).configure(Settings(pooling=pooling))
    padded = backbone.tokenizer(
        texts, pairs, padding=True, truncation=True, max_length=128, return_tensors="pt"
    )
    states, lengths = model(**padded).last_hidden_state, padded["attention_mask"].sum(dim=1)
    if pooling == "first":
        lengths = [1] * len(texts)
    expected = torch.stack([row[:n].mean(dim=0) for row, n in zip(states, lengths, strict=True)])
    actual = encoder(tokenize(backbone.tokenizer, split_of(texts, pairs), 128))
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)

    direction = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0))
    expected.backward(direction)
    actual.backward(direction)
    ours, theirs = (
        {name: 0 * p if p.grad is None else p.grad for name, p in side.named_parameters()}
        for side in (encoder.model, model)
    )
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("pairs", [None, PAIRS], ids=["single", "pairs"])
@pytest.mark.parametrize("encoder_type", [PackedEncoder, FewKernels, StockEncoder])
@pytest.mark.parametrize("family", FAMILIES)
def test_outputs_and_gradients_match(tiny, family, encoder_type, pairs):
    assert_matches_transformers(tiny(family), encoder_type, TEXTS, pairs)


@pytest.mark.parametrize("encoder_type", [PackedEncoder, FewKernels, StockEncoder])
@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "electra", "modernbert"])
def test_mean_pooling_matches(tiny, family, encoder_type):
    assert_matches_transformers(tiny(family), encoder_type, TEXTS, PAIRS, pooling="mean")


@pytest.mark.parametrize(
    "name",
    [
        "google/bert_uncased_L-2_H-128_A-2",
        pytest.param("FacebookAI/roberta-base", marks=pytest.mark.slow),
    ],
)
def test_pretrained_models_match_on_pairs(pretrained, name):
    assert_matches_transformers(pretrained(name), PackedEncoder, TEXTS, PAIRS)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_modernbert_base_is_as_near_to_float64_as_the_stock_model_is(pretrained):
    """Its activations are so large that two orders of float32 sums differ visibly."""
    backbone, texts = (
        pretrained("answerdotai/ModernBERT-base"),
        ["Where is my parcel? " * 16, "No."],
    )
    padded = backbone.tokenizer(texts, padding=True, return_tensors="pt")
    tokens = tokenize(backbone.tokenizer, split_of(texts), 128)
    assert tokens.lengths[0] > backbone.model.config.sliding_window + 1

    def results(kind, encode):
        model = copy.deepcopy(backbone.model).to(kind)
        z = encode(model)
        z[:, ::2].sum().backward()
        return [z.detach(), torch.cat([tensor.grad.flatten() for tensor in model.parameters()])]

    exact, stock = (
        results(kind, lambda model: model(**padded).last_hidden_state[:, 0])
        for kind in (torch.float64, torch.float32)
    )
    ours = results(torch.float32, lambda model: PackedEncoder(model)(tokens))
    for truth, theirs, mine in zip(exact, stock, ours, strict=True):
        assert (mine - truth).norm() < min(3 * (theirs - truth).norm(), 1e-4 * truth.norm())


@given(lengths=st.lists(st.integers(0, 40), min_size=1, max_size=12))
@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_any_mix_of_lengths_matches(tiny, family, lengths):
    words = ["my", "parcel", "is", "not", "the", "order", "?"]
    texts = [" ".join(words[(n + k) % 7] for k in range(n)) for n in lengths]
    assert_matches_transformers(tiny(family), PackedEncoder, texts)


def test_other_encoders_use_the_stock_model(tiny):
    family = "albert"
    encoder = encoder_for(tiny(family).model)
    assert type(encoder) is StockEncoder
    assert_matches_transformers(tiny(family), StockEncoder, TEXTS, PAIRS)
    first = {id(tensor) for tensor in encoder.first_layer().parameters()}
    names = [name for name, tensor in encoder.named_parameters() if id(tensor) in first]
    assert len(names) == 16
    assert all(".0." in name for name in names)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_listed_families_take_the_padding_free_path(tiny, family):
    assert type(encoder_for(tiny(family).model)) is PackedEncoder


def test_views_repeat_the_rows_with_their_own_dropout(tiny):
    tokens = tokenize(tiny().tokenizer, split_of(TEXTS), 128)
    encoder = PackedEncoder(copy.deepcopy(tiny().model)).train()
    first, second = encoder(tokens, views=2).chunk(2)
    assert (first != second).any(dim=1).all()
    without_dropout(encoder)
    torch.testing.assert_close(encoder(tokens, views=2), encoder(tokens).repeat(2, 1))


@pytest.mark.parametrize("encoder_type", [PackedEncoder, FewKernels])
@pytest.mark.parametrize(
    "site",
    [
        "embeddings.dropout",
        "encoder.layer.0.attention.self.dropout",
        "encoder.layer.0.attention.output.dropout",
        "encoder.layer.0.output.dropout",
        "encoder.layer.2.attention.self.dropout",
    ],
)
def test_each_dropout_adds_as_much_noise_as_in_the_stock_model(tiny, encoder_type, site):
    model = without_dropout(copy.deepcopy(tiny().model)).train()
    model.get_submodule(site).p = 0.2
    model.encoder.layer[2].attention.self.value.bias.data *= 20  # dropout scales it too
    tokens = tokenize(tiny().tokenizer, split_of(["Where is my parcel?"]), 128)
    torch.manual_seed(0)
    with torch.no_grad():
        ours, stock = (kind(model)(tokens, views=3000) for kind in (encoder_type, StockEncoder))
    ours, stock = (z.std(dim=0).mean().item() for z in (ours, stock))
    assert stock > 0.01
    assert ours == pytest.approx(stock, rel=0.05)


@pytest.mark.parametrize(
    ("family", "setting"),
    [
        *(("distilbert", name) for name in ("dropout", "attention_dropout")),
        *(("electra", f"{name}_dropout_prob") for name in ("hidden", "attention_probs")),
        *(("modernbert", f"{name}_dropout") for name in ("embedding", "attention", "mlp")),
    ],
)
def test_each_familys_dropout_adds_the_stock_models_noise(tiny, family, setting):
    config = view_of(tiny(family).model, dropout=0).config
    config.update({setting: 0.2})
    model = type(tiny(family).model)(config).train()
    model.load_state_dict(tiny(family).model.state_dict())
    tokens = tokenize(tiny(family).tokenizer, split_of(["Where is my parcel?"]), 128)
    torch.manual_seed(0)
    with torch.no_grad():
        *ours, stock = (
            kind(model)(tokens, views=2000).std(dim=0).mean().item()
            for kind in (PackedEncoder, FewKernels, StockEncoder)
        )
    assert stock > 0.01
    assert ours == pytest.approx([stock] * 2, rel=0.05)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    values = torch.ones(1001, 999, requires_grad=True)
    torch.manual_seed(0)
    dropped = dropout(values, rate)
    assert (dropped == 0).float().mean().item() == pytest.approx(rate, abs=0.002)
    assert dropped.max().item() == pytest.approx(1 / (1 - rate), rel=1e-3)
    dropped.sum().backward()
    assert torch.equal(values.grad, dropped)
    assert not torch.equal(dropout(values, rate), dropped)
    torch.manual_seed(0)
    assert torch.equal(dropout(values, rate), dropped)


@pytest.mark.parametrize("encoder_type", [FewKernels, StockEncoder])
def test_bfloat16_gives_nearly_the_same_float32_output(tiny, encoder_type):
    tokens = tokenize(tiny().tokenizer, split_of(TEXTS), 128)
    encoder = encoder_type(copy.deepcopy(tiny().model))
    exact = encoder(tokens)
    encoder.uses_bfloat16 = lambda: True
    rough = encoder(tokens)
    rough.sum().backward()
    assert not torch.equal(rough, exact)
    torch.testing.assert_close(rough, exact, atol=0.1, rtol=0)


def test_an_adapter_around_attentions_weights_is_not_passed_over(tiny):
    class Shifted(torch.nn.Linear):
        def forward(self, hidden):
            return super().forward(hidden) + hidden

    backbone = copy.deepcopy(tiny())
    backbone.model.encoder.layer[-1].attention.self.value.__class__ = Shifted
    assert_matches_transformers(backbone, encoder_for, TEXTS)


@pytest.mark.parametrize("encoder_type", [PackedEncoder, FewKernels])
def test_gradients_under_dropout_equal_finite_differences(tiny, encoder_type):
    tokens = tokenize(tiny().tokenizer, split_of(TEXTS), 16)
    encoder = encoder_type(copy.deepcopy(tiny().model)).train()
    weight = encoder.word_embeddings()
    rng = torch.Generator().manual_seed(0)
    direction, probe = (torch.randn(shape, generator=rng) for shape in (weight.shape, (12, 32)))
    direction[encoder.model.config.pad_token_id] = 0  # it is given no gradient
    start = weight.data.clone()

    def value(distance):
        weight.data = start + distance * direction
        torch.manual_seed(0)
        return (encoder(tokens, views=2) * probe).sum()

    value(0).backward()
    slope = (value(1e-3) - value(-1e-3)).item() / 2e-3
    assert (weight.grad * direction).sum().item() == pytest.approx(slope, rel=0.01)
