import pytest
import torch
from scipy.stats import binom
from support import arms_of, manifest_of, prepared_for

from infotune.cluster.resources import Machine, allocate_resources
from infotune.config import Range, Settings
from infotune.errors import UsageError
from infotune.messages import collected_messages
from infotune.reports.data.commands import _repeated
from infotune.request.objectives import OBJECTIVE_NAMES
from infotune.spaces.presets import load_preset
from infotune.study.plan import Arm
from infotune.trainables.objectives import OBJECTIVES

ROBERTA, BERT = "FacebookAI/roberta-base", "google-bert/bert-base-uncased"


def arms(objectives, task="meld", kind="classification", preset="paper", model=ROBERTA, **asked):
    with collected_messages() as notes:
        planned = arms_of(task, kind, preset, model, objective=objectives, **asked)
    return *planned, [note.getMessage() for note in notes]


@pytest.mark.parametrize(
    ("objective", "classification", "regression"),
    [("ce", 3, 3), ("ifm", 36, 27), ("cifm", 216, 162), ("pc", 30, 30), ("spc", 210, 30)],
)
def test_grids_have_the_papers_sizes(objective, classification, regression):
    assert arms(objective)[0].points == classification
    assert arms(objective, task="other", kind="regression")[0].points == regression
    assert arms(objective, space="wide")[0].points == 15 * classification


def test_the_paper_preset_is_the_papers_protocol():
    arm, notes = arms("cifm")
    assert (arm.trials, arm.departures, notes) == (16, [], [])
    assert arm.fixed == {
        "learning_rate": 5e-5,
        "dropout": 0.2,
        "batch_size": 128,
        "epochs": 20,
        "patience": 5,
        "warmup": 0.1,
        "max_tokens": 128,
        "windows": 1,
        "keep_tail": False,
        "recipe": "paper",
        "optimizer": "adamax",
        "schedule": "constant",
        "pooling": "first",
        "layers": "all",
        "trained_layers": "all",
        "native_head": False,
        "head_start": "random",
        "head_rate": 1,
        "class_weight": "none",
        "prior_correction": False,
        "tuned_threshold": False,
        "backbone_dropout": "pretrained",
        "precision": "auto",
    }


@pytest.mark.parametrize(("preset", "errors"), [("paper", 2), ("cpu", 0)])
def test_the_margin_follows_the_preset_and_the_validation_split(tiny, preset, errors):
    plan = prepared_for(objective="cifm", preset=preset, model=tiny().name).plan
    rows = plan.tasks["demo"].rows["validation"]
    assert plan.arms[0].margin == pytest.approx(errors * 100 * binom.std(rows, 0.5) / rows)


@pytest.mark.parametrize(
    ("bfloat16", "capabilities", "gpus", "warned"),
    [
        (True, {"avx2": True, "avx512_bf16": False}, 0, True),
        (True, {"avx512_bf16": True}, 0, False),
        (True, {"neon": True, "bf16": True}, 0, False),
        (True, {"avx2": True}, 1, False),
        (False, {"avx2": True}, 0, False),
    ],
)
def test_bfloat16_warns_where_it_is_emulated(
    tiny, monkeypatch, messages, bfloat16, capabilities, gpus, warned
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    settings = {"precision": "bfloat16" if bfloat16 else "auto"}
    prepared_for([Machine(cpus=2, gpus=gpus)], preset="cpu", model=tiny().name, settings=settings)
    assert any("no bfloat16 instructions" in line for line in messages) == warned


def test_auto_follows_the_gpu():
    assert [load_preset("auto", gpu).name for gpu in (True, False)] == ["paper", "practical"]


@pytest.mark.parametrize("gpus", [0, 1])
def test_the_default_trains_ce_for_its_verdict_on_any_machine(benchmarks, tiny, gpus):
    request = {"task": "meld", "objective": "cifm", "model": tiny().name}
    plan = prepared_for([Machine(cpus=2, gpus=gpus)], **request).plan
    assert [arm.objective for arm in plan.arms] == ["cifm", "ce"]
    assert ("--baselines ce,tfidf" in _repeated(manifest_of(plan, **request)).command()) == gpus


def test_departures_from_the_protocol_are_named_whatever_the_preset():
    arm, _ = arms("ce", model="tiny", settings={"epochs": ["3"], "dropout": ["0", "0.2"]})
    assert arm.departures == ["another backbone", "dropout=0,0.2", "epochs=3"]


def test_published_settings_go_first_and_follow_the_backbone():
    roberta = {"beta": 1, "tau": 1, "rate": 1, "radius": 1, "weight_decay": 0}
    assert arms("cifm")[0].first == roberta
    assert arms("cifm", model=BERT)[0].first == roberta | {
        "beta": 0.1,
        "tau": 0.1,
        "weight_decay": 0.001,
    }
    arm, [note] = arms("cifm", model="tiny", space="wide")
    assert arm.first == roberta | {"learning_rate": 5e-5, "dropout": 0.2}
    assert "borrows" in note
    assert arms("cifm", settings={"beta": ["2", "3"]})[0].first is None


def test_where_nothing_is_published_the_defaults_go_first():
    ce, cifm, _ = arms("ce,cifm", space="wide")
    assert ce.first == {"weight_decay": 0, "learning_rate": 5e-5, "dropout": 0.2}
    assert ce.first.items() <= cifm.first.items()


@pytest.mark.parametrize("space", ["paper", "wide"])
def test_every_objective_gets_the_same_shared_settings(space):
    *planned, _ = arms(",".join(OBJECTIVES), space=space)
    shared = [{name: arm.choices(name) for name in Settings.model_fields} for arm in planned]
    assert shared == [shared[0]] * 12
    assert {arm.trials for arm in planned} == ({16} if space == "wide" else {3, 12, 16})


@pytest.mark.parametrize(("objective", "reason"), [("ce-cp", "entropy"), ("CE+SCL", "one class")])
def test_an_objective_that_needs_classes_is_refused_for_numbers(objective, reason):
    with pytest.raises(UsageError, match=f"does not fit stsb, whose targets are numbers.*{reason}"):
        arms(objective, task="stsb", kind="regression")


def test_a_space_file_with_ranges_and_a_shared_section(tmp_path):
    file = tmp_path / "space.yaml"
    file.write_text(
        "all: {epochs: {low: 2, high: 30}}\n"
        "ifm: {beta: {low: 1e-3, high: 1, log: true}, tau: {low: 1, high: 2}}"
    )
    ce, ifm, _ = arms("ce,ifm", space=str(file))
    assert (ce.points, ce.trials, ce.most_epochs, ifm.points, ifm.trials) == (29, 16, 30, None, 16)
    assert ifm.grid["beta"] == Range(low=0.001, high=1, log=True)
    stored = Arm.model_validate_json(ifm.model_dump_json())
    assert (stored.grid["tau"].whole, stored.grid["epochs"].whole) == (False, True)


def test_set_fixes_a_setting_or_replaces_its_grid_in_the_objectives_that_have_it():
    overrides = {"beta": ["0.5"], "gamma": ["2", "1", "1.0"], "normalize": ["true"]}
    ce, spc, _ = arms("mse,spc,ce", settings=overrides)
    assert (ce.objective, ce.trials, "beta" in ce.fixed) == ("ce", 3, False)
    assert spc.grid == {"gamma": [1, 2], "weight_decay": [0, 0.001, 0.01]}
    assert (spc.fixed["beta"], spc.fixed["normalize"], spc.trials) == (0.5, True, 6)


def test_train_takes_the_defaults_then_the_published_settings_then_set():
    def own(**asked):
        arm, _ = arms("spc", search=False, **asked)
        assert arm.trials == 0
        return [arm.fixed[name] for name in ("beta", "gamma", "normalize")]

    assert own() == [0.1, 0.1, False]
    assert own(published=True) == [1, 0.05, True]
    assert own(published=True, settings={"beta": ["7"]}) == [7, 0.05, True]


@pytest.mark.parametrize("preset", ["paper", "practical"])
def test_the_default_weight_of_a_term_suits_the_kind_of_task(preset):
    def beta(kind):
        return arms("cifm", task="other", kind=kind, preset=preset, search=False)[0].fixed["beta"]

    assert beta("regression") == beta("multilabel") <= beta("classification") / 10


def test_the_names_that_the_command_line_knows_are_the_objectives():
    assert set(OBJECTIVE_NAMES) == set(OBJECTIVES)


def test_gamma_is_refused_for_regression_where_it_would_do_nothing():
    with pytest.raises(UsageError, match="unknown setting 'gamma'"):
        arms("spc", kind="regression", settings={"gamma": ["1", "2"]})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_space_file(tmp_path, encoding):
    file = tmp_path / "space.yaml"
    file.write_text("ifm:\r\n  learning_rate: [1e-4, 2e-5]\r\n  tau: 0.3\r\n", encoding)
    arm, _ = arms("ifm", space=str(file))
    assert (arm.grid, arm.fixed["tau"]) == ({"learning_rate": [2e-5, 1e-4]}, 0.3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no grid for ifm"),
        ("spc: {beta: [1]}", "no grid for ifm"),
        ("ifm: {beta: [1}", "line 1"),
        ("ifm:\n  beta: [1]\n  beta: [2]", "line 3: 'beta' is given twice"),
        ("ifm: {beta: []}", "no values"),
        ("ifm: {bta: [1]}", "Did you mean 'beta'"),
        ("ifm: {beta: [yes]}", "not a true/false setting"),
        ("ifm: {beta: [[1]]}", "valid number"),
        ("ifm: {beta: {low: 2, high: 1}}", "low must be below high"),
        ("ifm: {beta: {low: 0, high: 1, log: true}}", "must start above 0"),
        ("ifm: {beta: {min: 0, max: 1}}", "Write it as {low"),
        ("ifm: {tau: {low: 0, high: 1}}", "tau=0 is not allowed"),
        ("ifm: {epochs: {low: 1.5, high: 3}}", "valid integer"),
        ("ifm: {layers: {low: 1, high: 3}}", "cannot take a range"),
        ("ifm: {max_tokens: {low: 8, high: 99}}", "cannot take a range"),
        ("all: {dropout: 0}\nIFM: {beta: 1}", "Did you mean 'ifm'"),
    ],
)
def test_a_bad_space_file(tmp_path, text, message):
    (tmp_path / "space.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        arms("ifm", space=str(tmp_path / "space.yaml"))


@pytest.mark.parametrize(
    ("machine", "asked", "expected"),
    [
        (Machine(8, 0, 64e9), {}, (8, 0)),
        (Machine(8, 0, 8e9), {}, (3, 0)),
        (Machine(8, 0, 1e9), {}, (1, 0)),
        (Machine(8, 0, 8e9), {"concurrency": 99}, (8, 0)),
        (Machine(8, 0, 64e9), {"cpus_per_trial": 3}, (2, 0)),
        (Machine(8, 2, 64e9), {}, (2, 1)),
        (Machine(8, 2, 64e9), {"gpus_per_trial": 0.4}, (4, 0.4)),
        (Machine(8, 2, 64e9), {"gpus_per_trial": 0}, (8, 0)),
    ],
)
def test_as_many_trials_run_at_once_as_fit(machine, asked, expected):
    unset = dict.fromkeys(["concurrency", "cpus_per_trial", "gpus_per_trial"])
    resources = allocate_resources([machine], **unset | asked, bytes_per_trial=2e9)
    assert (resources.concurrency, resources.gpus_per_trial) == expected


def test_a_trial_must_fit_on_one_node_and_a_gpu_is_shared_within_its_node():
    nodes = [Machine(0, 0), Machine(16, 0), Machine(8, 1), Machine(2, 2)]

    def share(cpus, gpus):
        asked = {"cpus_per_trial": cpus, "gpus_per_trial": gpus}
        return allocate_resources(nodes, concurrency=None, bytes_per_trial=1, **asked).concurrency

    assert [share(1, None), share(1, 0.3), share(4, 0.25), share(4, 0)] == [3, 5, 2, 6]
    with pytest.raises(UsageError, match="12 CPU and 1 GPU fits on no machine"):
        share(12, 1)


def test_the_grid_sampler_gets_every_point_and_no_pruner_means_no_rungs(tmp_path):
    arm, _ = arms("cifm", sampler="grid", pruner="none")
    assert (arm.sampler, arm.trials, arm.rungs) == ("grid", 216, [])
    assert arms("cifm", sampler="grid", trials=5)[0].trials == 5
    (tmp_path / "space.yaml").write_text("ifm: {beta: {low: 0.1, high: 1}}")
    with pytest.raises(UsageError, match="cannot try every point of ifm"):
        arms("ifm", sampler="grid", space=str(tmp_path / "space.yaml"))
