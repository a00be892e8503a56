"""A user's objective, and infotune's objectives in a user's loop."""

import copy
import runpy

import numpy as np
import pytest
import torch
from support import CPU, ROOT, read_csv, read_json, trainer_for

import infotune
from infotune.data.builtin import load_task

HEAD = "import infotune\nclass Mine(infotune.Objective):\n"
TERMS = HEAD + "    def terms(self, encoder, batch):\n        z = encoder(batch.tokens)\n"


@pytest.fixture
def plan(cli, tiny, tmp_path):
    def dry_run(objective, source=None, status=0):
        if source is not None:
            (tmp_path / "mine.py").write_text(source)
        arguments = ["--task=demo", "--preset=smoke", "--model", tiny().name, "--dry-run"]
        return "".join(cli("search", *arguments, "--objective", objective, status=status))

    return dry_run


def test_the_example_is_planned_with_its_own_grid_and_the_shared_one(plan):
    text = plan(f"ce,{ROOT}/examples/focal.py:Focal")
    assert "focal: 3 points; focus=0.5..5" in text
    assert "Shared   weight_decay=0,0.001,0.01" in text


def test_a_class_cannot_take_a_built_in_name(plan):
    assert "own-spc: 3 of 3 points" in plan("mine.py:Spc", HEAD.replace("Mine", "Spc") + "    pass")


@pytest.mark.parametrize(
    ("objective", "source", "message"),
    [
        ("mine.py", "", "names no class"),
        ("absent.py:Mine", "", "cannot read absent.py"),
        ("mine.py:Yours", HEAD + "    pass", "named 'Yours'. It has: Mine"),
        ("mine.py:Mine", "class Mine: pass", "no subclass of infotune.Objective"),
        ("mine.py:Mine", "x = 1\ndef (", "mine.py, line 2: SyntaxError"),
        ("mine.py:Mine", "import my_helper", "may import only installed packages"),
        ("mine.py:Mine", HEAD + "    settings_type = dict", "an infotune.Settings class"),
        ("mine.py:Mine", HEAD + "    grid = {'focus': [1]}", "unknown setting 'focus' for mine"),
        ("mine.py:Mine", TERMS + "        return z.nothing", "line 5: AttributeError"),
        ("mine.py:Mine", TERMS + "        return z.sum()", "must return a dict"),
        ("mine.py:Mine", TERMS + "        return {'task': z}", "a tensor of one number"),
        ("mine.py:Mine", HEAD + "    weights = lambda self: {'tsak': 2}", "names 'tsak'"),
        (
            "mine.py:Mine",
            HEAD + "    class settings_type(infotune.Settings):\n        focus: float",
            "give the setting 'focus' a default",
        ),
    ],
)
def test_a_mistake_shows_before_any_trial(plan, objective, source, message):
    error = plan(objective, source, status=2)
    assert message in error
    assert len(error.splitlines()) == 1


def test_workers_search_it_within_its_ranges(custom_study):
    study = infotune.load_study(custom_study / "study")
    trials = study.trials.query("objective == 'shrink'")
    assert list(trials.status) == ["completed"] * 4
    assert trials.shrink.between(0.001, 1).all()
    assert trials.learning_rate.between(0.003, 0.03).all()
    assert trials.shrink.nunique() == 2
    assert study.curves.query("objective == 'shrink'")["loss:size"].gt(0).all()
    assert len(study.trials) == len(read_csv(study.path / "trials.csv")) == 12
    assert (
        "class Shrink" in read_json(study.path / "study.json")["plan"]["arms"][0]["code"]["source"]
    )


def test_the_example_loop_learns(pretrained, capsys):
    pretrained("google/bert_uncased_L-2_H-128_A-2")
    runpy.run_path(ROOT / "examples/custom_loop.py")
    terms, predictions = capsys.readouterr().out.splitlines()
    assert "perturbed_infonce" in terms
    assert predictions == "[1, 1, 0, 0]"


@pytest.mark.parametrize("objective", ["cifm", "spc", "mine-ib"])
def test_a_learner_has_the_gradients_of_a_search_and_can_accumulate(tiny, objective):
    trainer, backbone = trainer_for(tiny(), objective), tiny()
    model = copy.deepcopy(backbone.model)
    learner = infotune.Learner(model, objective, classes=4)
    batch = trainer.data.train.batch(np.arange(8), CPU)
    texts = load_task("demo").splits["train"].texts[:8]
    inputs = backbone.tokenizer(texts, padding=True, return_tensors="pt")
    for tensor in model.parameters():
        tensor.grad = torch.ones_like(tensor)
    learner._objective.load_state_dict(trainer.objective.state_dict())

    torch.manual_seed(0)
    expected = trainer.objective.backward(trainer.encoder, batch)
    torch.manual_seed(0)
    torch.testing.assert_close(learner.backward(inputs, batch.labels), expected)
    ours, theirs = (m.encoder.layer[0].output.dense.weight for m in (model, trainer.encoder.model))
    torch.testing.assert_close(ours.grad, theirs.grad + 1)


def test_a_learner_takes_one_number_a_row(tiny):
    learner = infotune.Learner(copy.deepcopy(tiny().model), "mse", targets=1).eval()
    inputs = tiny().tokenizer(["my order", "a refund?"], padding=True, return_tensors="pt")
    labels = torch.tensor([1, 5])
    expected = (learner(inputs).flatten() - labels).square().mean()
    torch.testing.assert_close(learner.backward(inputs, labels)["task"], expected)


def test_a_learner_takes_a_precision(tiny):
    inputs = tiny().tokenizer(["my order", "a refund?"], padding=True, return_tensors="pt")

    def loss(precision):
        torch.manual_seed(0)
        learner = infotune.Learner(
            copy.deepcopy(tiny().model), "ce", classes=2, precision=precision
        )
        return learner.backward(inputs, torch.tensor([0, 1]))["task"].item()

    assert 0 < abs(loss("bfloat16") - loss("auto")) < 0.05


@pytest.mark.parametrize(
    ("objective", "options", "message"),
    [
        ("ce", {}, "one of classes= and targets="),
        ("ce-scl", {"targets": 1}, "does not fit numeric targets"),
        ("ce", {"classes": 2, "learning_rate": 1}, "would do nothing here"),
        ("spc", {"classes": 2, "tau": 1}, "unknown setting 'tau'"),
    ],
)
def test_a_learners_mistakes(tiny, objective, options, message):
    with pytest.raises(infotune.UsageError, match=message):
        infotune.Learner(copy.deepcopy(tiny().model), objective, **options)
