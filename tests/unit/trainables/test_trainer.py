import copy
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import CPU, demo_data, run, trainer_for, weights_of, without_dropout
from torch.nn import functional

from infotune.data.builtin import load_task
from infotune.trainables.training.trainer import DivergedError


def train(trainer):
    while not trainer.finished:
        trainer.run_epoch()
    return [epoch.model_dump(exclude={"seconds"}) for epoch in trainer.epochs]


@pytest.mark.parametrize("weight_decay", [0, 0.01])
@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_steps_equal_a_plain_pytorch_loop_with_the_whole_vocabulary(tiny, family, weight_decay):
    backbone = replace(tiny(family), model=without_dropout(copy.deepcopy(tiny(family).model)))
    # 40 planned steps, so 4 of warm-up.
    settings = {"epochs": 10, "batch_size": 52, "learning_rate": 0.002, "dropout": 0}
    trainer = trainer_for(backbone, "ce", weight_decay=weight_decay, **settings)
    model, head = copy.deepcopy(backbone.model), copy.deepcopy(trainer.objective.head.linear)
    tensors = [*model.parameters(), *head.parameters()]
    optimizer = torch.optim.Adamax(tensors, weight_decay=weight_decay)
    split = load_task("demo").splits["train"]

    for step, share in enumerate([0.25, 0.5, 0.75, 1, 1, 1]):
        rows = np.arange(8) + 8 * step
        trainer.step(trainer.data.train.batch(rows, CPU))
        trainer.outputs(trainer.data.validation.tokens)  # scoring must disturb nothing
        inputs = backbone.tokenizer(split.take(rows).texts, padding=True, return_tensors="pt")
        logits = head(model(**inputs).last_hidden_state[:, 0].relu())
        optimizer.zero_grad()
        functional.cross_entropy(logits, torch.tensor(split.labels[rows])).backward()
        torch.nn.utils.clip_grad_norm_(tensors, 1)
        optimizer.param_groups[0]["lr"] = 0.002 * share
        optimizer.step()

    ours = weights_of(trainer)
    for name, expected in model.state_dict().items():
        # A key's bias cancels in the softmax, so Adamax moves it on rounding noise alone.
        if not name.endswith("key.bias"):
            torch.testing.assert_close(ours[f"encoder.{name}"], expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(ours["head.linear.weight"], head.weight.data, atol=1e-5, rtol=0)


@pytest.mark.parametrize("objective", ["cifm", "spc"])
def test_a_run_depends_on_its_seed_and_on_nothing_before_it(tiny, objective):
    first = train(trainer_for(tiny(), objective, epochs=2))
    assert train(trainer_for(tiny(), objective, epochs=2, seed=1, weight_decay=0.01)) != first
    assert train(trainer_for(tiny(), objective, epochs=2, seed=1)) != first
    assert train(trainer_for(tiny(), objective, epochs=2)) == first


def test_an_epoch_has_every_row_once(tiny):
    examples = replace(demo_data(tiny()).train, labels=np.arange(208))
    batches = list(examples.shuffled(50, seed=0, device=CPU))
    rows = torch.cat([batch.labels for batch in batches]).tolist()
    assert [len(batch.labels) for batch in batches] == [50, 50, 50, 50, 8]
    assert rows != sorted(rows) == list(range(208))


@pytest.mark.parametrize("recipe", ["paper", "released"])
def test_patience_counts_from_the_best_epoch_of_the_recipe(tiny, recipe):
    epochs = train(trainer_for(tiny(), "ce", recipe=recipe, epochs=40, patience=4))
    by_score = np.argmax([epoch["score"] for epoch in epochs]) + 1
    by_loss = np.argmin([epoch["validation_loss"] for epoch in epochs]) + 1
    assert by_score != by_loss
    assert epochs[-1]["best_epoch"] == (by_score if recipe == "paper" else by_loss)
    assert len(epochs) == epochs[-1]["best_epoch"] + 4


def test_loading_earlier_weights_gives_the_earlier_outputs(tiny):
    trainer = trainer_for(tiny(), "spc", weight_decay=0.01)
    tokens = trainer.data.validation.tokens
    trainer.run_epoch()
    weights, outputs = weights_of(trainer), trainer.outputs(tokens)
    trainer.run_epoch()
    assert not np.array_equal(trainer.outputs(tokens), outputs)
    trainer.weights.load(weights)
    assert np.array_equal(trainer.outputs(tokens), outputs)


def test_a_loss_that_is_not_finite_ends_the_run(tiny):
    with pytest.raises(DivergedError, match="'task' is nan"):
        trainer_for(tiny(), "ce", learning_rate=1e30).run_epoch()


@pytest.mark.parametrize("family", ["distilbert", "electra", "albert"])
def test_other_encoders_train(tiny, family):
    settings = {"epochs": 10, "patience": 10, "radius": 0.1, "learning_rate": 0.003}
    epochs = train(trainer_for(tiny(family), "cifm", **settings))
    assert epochs[-1]["losses"]["task"] < 0.8 * epochs[0]["losses"]["task"]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs PyTorch with oneDNN")
def test_a_worker_keeps_no_kernel_for_a_shape(tmp_path):
    lines = [
        "import torch",
        "from infotune.trainables.worker.memory import keep_freed_memory as keep",
    ]
    program = "; ".join([*lines, "keep()", *["torch.nn.functional.gelu(torch.ones(9, 64))"] * 2])
    done = run(["-c", program], tmp_path, command=[sys.executable], ONEDNN_VERBOSE="profile_create")
    assert (done.stdout.count("cache_miss"), done.stdout.count("cache_hit")) == (2, 0)


GROWTH_OVER_NEW_SHAPES = """
import psutil, torch
from infotune.trainables.worker.memory import keep_freed_memory

keep_freed_memory()
rows, sizes = torch.ones(600, 64, dtype=torch.bfloat16), []
for count in range(600, 100, -1):
    rows[:count] @ rows[:64]
    sizes.append(psutil.Process().memory_info().rss)
print(sizes[-1] - sizes[100])
"""


def test_a_worker_does_not_grow_with_each_shape_of_a_bfloat16_product(tmp_path):
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        pytest.skip("needs oneDNN with bfloat16")
    done = run(["-c", GROWTH_OVER_NEW_SHAPES], tmp_path, command=[sys.executable])
    assert int(done.stdout) < 16e6  # bytes; the kept kernels would take ten times that


@pytest.mark.parametrize("objective", ["cifm", "spc"])
def test_bfloat16_on_a_cpu_rounds_the_gradients_and_leaves_the_scoring_exact(tiny, objective):
    exact, rough = (
        trainer_for(tiny("roberta"), objective, precision=p) for p in ("auto", "bfloat16")
    )
    tokens = exact.data.validation.tokens
    np.testing.assert_array_equal(rough.outputs(tokens), exact.outputs(tokens))

    def gradient(trainer):
        torch.manual_seed(0)  # the same dropout masks
        trainer.step(trainer.data.train.batch(np.arange(32), CPU))
        tensors = [tensor for tensor in trainer.encoder.parameters() if tensor.grad is not None]
        return torch.cat([tensor.grad.flatten() for tensor in tensors])

    expected = gradient(exact)
    assert 1e-4 < (gradient(rough) - expected).norm() / expected.norm() < 0.05
    assert {tensor.dtype for tensor in weights_of(rough).values()} == {torch.float32}
