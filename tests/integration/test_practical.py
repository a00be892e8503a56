"""The preset `practical`: what it plans, how it searches, and what it reports."""

import csv
import shlex
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from infotune.search.plan.new_study import plan_study
from infotune.search.request import Request
from infotune.spaces.ladder import entry_for, load_ladder
from support import (
    ManualClock,
    history_of,
    keyword_rows,
    read_csv,
    read_json,
    signal_after_epochs,
    study_with,
)

import infotune
from infotune.cli import build_parser
from infotune.cli.commands import request_from
from infotune.cluster.resources import Machine
from infotune.data.builtin import load_task
from infotune.data.spec import DataSpec
from infotune.reports.content.answers import headline, next_command
from infotune.reports.data.commands import edited
from infotune.reports.data.groups import comparison_groups
from infotune.reports.data.summary import summarise
from infotune.search.algorithms.arm_search import ArmSearch
from infotune.search.plan import cost, practical
from infotune.search.plan.language import MOST_UNKNOWN, unknown_share
from infotune.search.plan.prepare import load_inputs, prepare
from infotune.search.plan.recipe import LEAST_STEPS, Recipe
from infotune.spaces.presets import load_preset
from infotune.study.folder import Study
from infotune.study.runs import Baseline, Epoch
from infotune.trainables.training.timing import EpochCost

LAPTOP = [Machine(cpus=2, gpus=0)]
BASE, SMALL, _, TINY = (entry.model for entry in load_ladder().english)
[MULTILINGUAL] = (entry.model for entry in load_ladder().multilingual)


@pytest.fixture
def planned(one_layer, monkeypatch):
    """Plan a study on a machine where the small backbone's epoch takes `seconds`."""
    ladder, loaded = load_ladder(), []
    costs = {entry.model: entry.cost for entry in ladder.entries}

    def load(name):
        loaded.append(name)
        return replace(one_layer, name=name)

    def plan(seconds, nodes=LAPTOP, tasks=("demo",), objectives=("ce",), **options):
        def timed(prepared, arm, values, device):
            return EpochCost(seconds * costs.get(prepared.plan.model, 1), 1)

        monkeypatch.setattr(cost, "_time", timed)
        loaded.clear()
        request = Request(list(tasks), list(objectives), clock=ManualClock(), **options)
        return plan_study(request, nodes, on_this_machine=True)

    monkeypatch.setattr(practical, "load_backbone", load)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    plan.loaded = loaded
    return plan


@pytest.mark.parametrize(
    ("seconds", "model", "loaded"),
    [(1, BASE, [SMALL, BASE]), (10, SMALL, [SMALL]), (100, TINY, [SMALL, TINY])],
)
def test_the_strongest_backbone_that_fits_is_taken_and_no_other_is_fetched(
    planned, seconds, model, loaded
):
    prepared, estimate, _ = planned(seconds)
    assert (prepared.plan.model, planned.loaded) == (model, loaded)
    assert 500 < estimate.seconds <= 0.9 * 1200
    assert f"{model} is the strongest backbone" in prepared.plan.reasons[0]


def test_the_time_limit_that_the_plan_names_buys_what_it_promises(planned):
    plan = planned(25).prepared.plan
    assert (plan.model, plan.arms[0].trials) == (SMALL, 2)
    _, longer, stronger = plan.reasons

    def with_limit_in(reason):
        minutes = reason.partition("--time-limit ")[2].partition("m")[0]
        return planned(25, time_limit=60 * int(minutes)).prepared.plan

    assert f"runs of {with_limit_in(longer).steps} steps instead of {plan.steps}" in longer
    assert with_limit_in(stronger).model == BASE


def test_a_study_that_cannot_fit_is_planned_with_its_time(planned):
    prepared, estimate, _ = planned(5000)
    assert prepared.plan.model == TINY
    assert "may take over 20 minutes" in prepared.plan.reasons[0]
    assert estimate.seconds > 1200


def test_more_trials_or_seeds_do_not_weaken_the_backbone(planned):
    plan = planned(10, objectives=["spc"], trials=40, seeds=30).prepared.plan
    assert (plan.model, [arm.trials for arm in plan.arms]) == (SMALL, [15, 40])


def test_trials_that_cannot_fit_the_limit_are_lowered_alike_and_named(planned):
    plan = planned(10, objectives=["ce", "spc"], trials=40, time_limit=1500).prepared.plan
    [trials] = {arm.trials for arm in plan.arms}
    assert f"Only {trials} of the 40 trials fit in the time limit." in plan.reasons


def test_a_gpu_that_cannot_be_timed_gets_the_base_model(planned):
    prepared, estimate, _ = planned(1e6, nodes=[Machine(cpus=8, gpus=2)])
    assert (prepared.plan.preset, prepared.plan.model, estimate) == ("practical", BASE, None)


def test_auto_is_paper_only_for_a_benchmark_on_a_gpu(benchmarks):
    def chosen(task, gpus):
        return load_inputs(Request([task], ["ce"]), [Machine(cpus=4, gpus=gpus)])[0].name

    cases = [("irony", 1), ("irony", 0), ("demo", 1)]
    assert [chosen(*case) for case in cases] == ["paper", "practical", "practical"]


def test_pairs_get_a_backbone_that_has_read_pairs(planned, tmp_path):
    lines = [f"my order {number},the parcel {number},{number % 2}" for number in range(100)]
    (tmp_path / "pairs.csv").write_text("\n".join(["text,other,label", *lines]))
    plan = planned(10, tasks=[DataSpec(data=str(tmp_path / "pairs.csv"), text_pair="other")])
    assert planned.loaded == [SMALL, plan.prepared.plan.model]
    assert plan.prepared.plan.model.startswith("cross-encoder/")


def test_unknown_words_get_the_multilingual_backbone_however_slow(planned, tmp_path):
    lines = [
        f"这款茶壶{word}{number},{number % 2}" for number, word in enumerate(["满意", "失望"] * 50)
    ]
    (tmp_path / "zh.csv").write_text("\n".join(["text,label", *lines]), "utf-8")
    plan = planned(1000, tasks=[DataSpec(data=str(tmp_path / "zh.csv"))]).prepared.plan
    assert plan.model == MULTILINGUAL
    assert "lacks 100% of the words" in plan.reasons[0]


@pytest.mark.parametrize(
    ("text", "foreign"),
    [
        ("@user omg sooo happy with my new phone 😀 #blessed #tgif can't wait to use it", False),
        ("The patient was given metformin for type 2 diabetes, with no sign of acidosis.", False),
        ("Das Paket ist leider beschädigt angekommen, ich möchte mein Geld zurück.", True),
        ("Mi pedido todavía no ha llegado y nadie responde a mis mensajes.", True),
        ("Посылка пришла с опозданием", True),
        ("12 + 34", False),
    ],
)
def test_the_language_check_tells_english_from_other_texts(pretrained, text, foreign):
    assert (unknown_share(pretrained(TINY).tokenizer, [text]) > MOST_UNKNOWN) == foreign


def test_another_model_gets_rates_that_suit_its_size(planned):
    base, large = (entry_for("other", size).learning_rates for size in (85_000_000, 302_000_000))
    assert (base[2], large[2]) == (3e-5, 2e-5)
    plan = planned(1e4, model="other").prepared.plan
    assert (plan.model, planned.loaded) == ("other", ["other"])


@pytest.mark.parametrize("rows", [30, 80, 1500, 10_000, 45_000])
def test_a_run_has_hundreds_of_steps_whatever_the_rows(rows):
    demo = load_task("demo")
    train = demo.splits["train"].take(np.arange(rows) % 200)
    datasets = {"demo": replace(demo, splits={"train": train})}
    preset, entry = load_preset("practical", False), load_ladder().english[1]
    recipe = Recipe(Request(["demo"], ["ce"]), preset, datasets, entry, "auto")
    assert recipe.step_choices()[-1] >= 200
    for steps in recipe.step_choices():
        settings = recipe.sized(steps, 2).settings_on("demo")
        assert (
            LEAST_STEPS <= steps == settings["epochs"] * -(-rows // settings["batch_size"]) < 3000
        )


def searches(one_layer, trials=12, **options):
    request = Request(["demo"], ["spc"], model=one_layer.name, trials=trials, **options)
    plan = prepare(request, LAPTOP).plan
    lender = ArmSearch(plan.arms[0], 0, [])
    return lender, ArmSearch(plan.arms[1], 0, plan.seeds, lender=lender)


def complete(search, trial, score):
    blanks = {"losses": {}, "validation_loss": 0, "metrics": {}, "seconds": 1}
    trial.take_epoch(Epoch(number=1, score=score, best_epoch=1, **blanks))
    trial.complete()
    search.observe(trial)


def test_a_rival_keeps_to_ces_best_and_its_neighbouring_rates(one_layer):
    ce, spc = searches(one_layer, trials=15)
    rates = ce.arm.grid["learning_rate"]
    best = {"learning_rate": rates[0], "dropout": 0.2}
    while trial := ce.next_trial():
        complete(ce, trial, 90 if ce.arm.searched(trial.settings) == best else 50)
    assert [trial.settings["learning_rate"] for trial in ce.trials[:3]] == [
        rates[i] for i in (2, 3, 1)
    ]
    while trial := spc.next_trial():
        complete(spc, trial, 50)
    assert spc.arm.searched(spc.trials[0].settings) == spc.arm.first | best
    assert all(trial.lent == best and trial.settings["dropout"] == 0.2 for trial in spc.trials)
    assert {trial.settings["learning_rate"] for trial in spc.trials} == set(rates[:2])
    assert len({tuple(trial.settings.items()) for trial in spc.trials}) == 15


def test_on_a_large_cluster_no_trial_waits_for_ce(one_layer):
    ce, spc = searches(one_layer)
    started = [search.next_trial() for search in (ce, spc) for _ in range(12)]
    assert all(trial and not trial.lent for trial in started)


@pytest.mark.parametrize(
    "options", [{"space": "wide"}, {"sampler": "grid"}, {"overrides": {"learning_rate": [0.01]}}]
)
def test_a_users_own_grid_is_not_searched_in_stages(one_layer, options):
    [arm] = prepare(Request(["demo"], ["spc"], model=one_layer.name, **options), LAPTOP).plan.arms
    assert (arm.objective, arm.borrowed) == ("spc", [])


@pytest.fixture
def skewed(tmp_path, one_layer):
    """The flags of a small study, on rows that are mostly of one class and partly mislabelled."""
    rng = np.random.default_rng(0)
    rows = [
        (text, "common" if label < 3 or rng.random() < 0.6 else "rare", split)
        for text, label, split in keyword_rows()
    ]
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label", "split"), *rows])
    flags = ["search", "--data=rows.csv", "--split-column=split", "--objective=spc"]
    return [
        *flags,
        "--model",
        one_layer.name,
        "--seeds=2",
        "--concurrency=1",
        "--steps=64",
        "--trials=3",
    ]


@pytest.mark.usefixtures("store")
def test_a_whole_study_reports_exports_analyses_and_repeats(cli, skewed, tmp_path):
    out, err = cli(
        *skewed, "--set", "beta=0.001,0.01", "gamma=0.01", "normalize=false", "--out=study"
    )
    study, report = Study.open(tmp_path / "study"), read_json(tmp_path / "study/report/report.json")
    assert "only to tune the shared settings" in err
    assert "Time     about" in err
    assert [result["objective"] for result in report["results"]] == ["spc"]
    assert [floor["method"] for floor in report["floors"]] == ["tfidf-svm", "frozen-logistic"]
    assert sorted({(run.objective, run.stage) for run in study.runs.values()}) == [
        ("ce", "trial"),
        ("spc", "seed"),
        ("spc", "trial"),
    ]
    assert "ce tuned the shared settings in 3 trials. spc searched from its best" in out

    model, seed = infotune.load_model(study.path), report["results"][0]["exported_seed"]
    assert np.ptp(read_json(model.path / "infotune.json")["offsets"]) > 0.3
    stored = read_csv(study.path / f"predictions/rows/spc/seed-{seed}.csv")
    texts = [text for text, _, split in keyword_rows() if split == "test"]
    assert model.predict(texts) == [row["prediction"] for row in stored]
    assert "rare" in model.predict(texts)

    cli("analyze", "robustness", "study", "--levels=1")
    cells = read_json(study.path / "analyses/robustness.json")["results"]
    [clean] = {cell["mean"] for cell in cells if cell["level"] == 0}
    assert clean == pytest.approx(report["results"][0]["test"]["mean"])


@pytest.mark.usefixtures("store", "no_page")
def test_a_staged_search_resumes_to_the_same_runs_and_never_reads_test_labels(
    cli, skewed, tmp_path
):
    cli(*skewed, "--out=whole")
    rows = read_csv(tmp_path / "rows.csv")
    shutil.move(tmp_path / "rows.csv", tmp_path / "before.csv")
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"label": "rare"} if row["split"] == "test" else row for row in rows)
    with signal_after_epochs(8, signal.SIGINT):
        cli(*skewed, "--out=cut", status=130)
    assert Study.open(tmp_path / "cut").runs["rows/spc/trial-1"]
    cli("resume", "cut")
    whole, cut = (Study.open(tmp_path / name) for name in ("whole", "cut"))
    for study in (whole, cut):
        for run in study.runs.values():
            run.test_metrics, run.test_score, run.calibration_error = {}, None, None
    assert history_of(whole) == history_of(cut)
    assert [b.settings for b in whole.baselines.values()] == [
        b.settings for b in cut.baselines.values()
    ]


def test_the_reports_command_gives_the_same_plan_on_a_slower_machine(planned, tmp_path):
    plan = planned(25, objectives=["spc"], time_limit=1800).prepared.plan
    study = study_with(tmp_path / "study", {"demo": {"spc": [1]}})
    study.update(plan=plan, command="infotune search --task demo --objective spc --time-limit=30m")
    [source] = summarise([study], []).studies
    request = request_from(build_parser().parse_args(shlex.split(source.command)[1:]), "")
    names = ("model", "steps", "trials", "time_limit", "overrides")
    again = planned(
        900, objectives=["spc"], **{n: getattr(request, n) for n in names}
    ).prepared.plan
    assert again.model == plan.model
    for ours, theirs in zip(again.arms, plan.arms, strict=True):
        assert ours.model_copy(update={"epoch_seconds": theirs.epoch_seconds}) == theirs


def test_editing_a_command_leaves_its_other_flags_and_settings():
    command = "infotune search --out=x --set epochs=2 --task demo --set a=1 epochs=3 --set=epochs=4"
    assert edited(command, {"--out": None, "--task": "meld"}, {"epochs": 8}) == (
        "infotune search --set a=1 --task meld --set epochs=8"
    )


@pytest.mark.parametrize(
    ("frozen", "epochs", "begins", "advice"),
    [
        (60, 20, "On meld, with these settings, CIFM beats cross-entropy.", ""),
        (75, 20, "On meld, no objective beats a linear model on the frozen", "--preset practical"),
        (
            60,
            1,
            "On meld, the best epoch of cross-entropy and CIFM was the last",
            "--set epochs=40",
        ),
    ],
)
def test_the_headline_leads_with_a_weakness_and_gives_a_command(
    tmp_path, frozen, epochs, begins, advice
):
    study = study_with(tmp_path / "study", {"meld": {"ce": [50, 51, 52], "cifm": [70, 71, 72]}})
    for method, score in (("tfidf-svm", 55), ("frozen-logistic", frozen)):
        blanks = {"settings": {}, "validation_score": 0, "test_metrics": {}, "seconds": 0}
        study.save_baseline(Baseline(task="meld", method=method, test_score=score, **blanks))
    for run in study.runs.values():
        study.save(run.model_copy(update={"settings": run.settings | {"epochs": epochs}}))
    study = Study.open(study.path)
    [group] = groups = comparison_groups([study])
    assert headline(summarise([study], groups), group).startswith(begins)
    assert next_command(group).endswith(advice)
    assert bool(next_command(group)) == bool(advice)


@pytest.mark.parametrize(
    ("flags", "advice"), [("", "--time-limit 1h"), (" --model mine", "--set epochs=40")]
)
def test_a_lost_baseline_asks_for_a_stronger_backbone_unless_one_was_named(tmp_path, flags, advice):
    study = study_with(tmp_path / "study", {"meld": {"ce": [50, 51, 52]}})
    arms = [arm.model_copy(update={"trials": 2}) for arm in study.plan.arms]
    plan = study.plan.model_copy(update={"preset": "practical", "arms": arms})
    study.update(plan=plan, command=f"infotune search --task meld{flags}")
    blanks = {"settings": {}, "validation_score": 0, "test_metrics": {}, "seconds": 0}
    study.save_baseline(Baseline(task="meld", method="tfidf-svm", test_score=60, **blanks))
    for run in study.runs.values():
        study.save(run.model_copy(update={"settings": run.settings | {"epochs": 1}}))
    [group] = comparison_groups([Study.open(study.path)])
    assert next_command(group).endswith(advice)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--baselines=none,tfidf"], "'none' is not a baseline"),
        (["--steps=9", "--preset=cpu"], "--steps needs --preset practical"),
        (["--set", "pooling=max"], "pooling=max is not allowed"),
        (["--set", "backbone_dropout=2"], "backbone_dropout=2 is not allowed"),
    ],
)
def test_a_bad_flag_is_named_before_a_model_is_loaded(cli, flags, complaint):
    assert complaint in cli("search", "--task=demo", "--model=./missing", *flags, status=2)[1]


def test_the_objectives_default_to_all_three():
    options = build_parser().parse_args(["search", "--task=demo"])
    assert request_from(options, "").objectives == ["ce", "cifm", "spc"]
