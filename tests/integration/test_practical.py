"""The preset `practical`: what it chooses, how it searches, and what it reports."""

import csv
import re
import shlex
import shutil
import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from support import (
    LAPTOP,
    ManualClock,
    history_of,
    in_letters,
    keyword_rows,
    manifest_of,
    read_csv,
    read_json,
    ship,
    signal_after_epochs,
    study_with,
)

import infotune
from infotune.cli.parser import parse
from infotune.cluster.local import ThisMachine
from infotune.cluster.resources import Machine
from infotune.data.builtin import load_task
from infotune.reports.content.answers import headline, next_command
from infotune.reports.data.commands import folder_as_given, repeat_command
from infotune.reports.data.groups import comparison_groups
from infotune.reports.data.shipped import Shipped
from infotune.reports.data.summary import summarise
from infotune.request.training import StudyRequest
from infotune.search.plan import candidates, meter
from infotune.search.plan import probe as probing
from infotune.search.plan.allocation import one_run_a_device
from infotune.search.plan.planner import plan_study
from infotune.search.plan.practical import BackboneChooser
from infotune.search.plan.prepare import load_inputs
from infotune.search.plan.probe import Probed, Tried, cheapest_of_the_best
from infotune.search.plan.recipe import LEAST_STEPS, Recipe
from infotune.search.schedule import policy
from infotune.search.schedule.budget import TimeBudget
from infotune.search.schedule.cost import Option
from infotune.search.workers import ThisProcess
from infotune.spaces.candidates import load_candidates, rates_for
from infotune.spaces.presets import load_preset
from infotune.study.folder import Study
from infotune.study.runs import Baseline
from infotune.trainables.training import timing
from infotune.trainables.worker.measuring import Measurement

pytestmark = pytest.mark.slow

E5, MINI, BASE, LARGE = (entry.model for entry in load_candidates().english)
MULTILINGUAL, _ = MULTILINGUALS = [entry.model for entry in load_candidates().multilingual]


def probed(option, score, loss=1.0):
    """A probe whose score has a standard error of 1, and whose loss one of about 0.02."""
    rng = np.random.default_rng([option.layers, option.trained, len(option.entry.model)])
    noise = [each - each.mean() for each in (rng.normal(0, 0.7, 1000), rng.normal(0, 0.07, 30))]
    return Probed(option, Tried(score, score + noise[0], loss + noise[1]))


@pytest.fixture
def planned(tiny, monkeypatch):
    """Plan a study in which a token takes `micros` in a small layer, and `score` rates options."""

    def load(name):
        if name in plan.missing:
            raise infotune.UsageError(f"cannot use the model '{name}': offline.")
        plan.loaded.append(name)
        return replace(tiny(layers=24 if name == LARGE else 12), name=name)

    def plan(micros=60, score=lambda option: 50, loss=lambda option: 1, nodes=LAPTOP, **keywords):
        def probe(backbone, samples, options, *_):
            return (probed(option, score(option), loss(option)) for option in options)

        def timed(measurement, save_memory):
            rows = len(measurement.data.get().train.labels)
            return timing.EpochCost(7e-6 * micros * rows, 1)

        # The choice scales the tiny model's time up to the candidates' width.
        def layer(*_):
            seconds = 1e-6 * micros * (1 if plan.is_chosen else (32 / 384) ** 2)
            return seconds, seconds, 5e-6 * micros

        def choose(*arguments, **options):
            choice, plan.is_chosen = unpatched(*arguments, **options), True
            return choice

        plan.is_chosen = False
        monkeypatch.setattr(BackboneChooser, "choose", choose)
        monkeypatch.setattr(probing, "probe", probe)
        monkeypatch.setattr(timing, "time_a_layer", layer)
        monkeypatch.setattr(Measurement, "time", timed)
        plan.loaded = []
        task = {} if keywords.keys() & {"data", "task"} else {"task": "demo"}
        request = StudyRequest.checked(task | {"objective": "ce"} | keywords)
        return plan_study(
            request,
            ThisMachine(*nodes),
            ThisProcess(),
            TimeBudget.of(request.time_limit, ManualClock()),
        )

    monkeypatch.setattr(candidates, "load_backbone", load)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    plan.missing, unpatched = (), BackboneChooser.choose
    return plan


def choice_of(planned_study):
    plan = planned_study.prepared.plan
    return plan.model, plan.arms[0].fixed["layers"], plan.arms[0].fixed["trained_layers"]


def many_rows(count):
    rows = pd.DataFrame(keyword_rows(), columns=["text", "label", "split"])
    return rows.sample(count, replace=True, random_state=0)[["text", "label"]]


def test_the_best_on_validation_is_chosen_and_every_score_is_recorded(planned):
    study = planned(
        score=lambda option: 60 if (option.entry.model, option.layers) == (E5, 10) else 50
    )
    assert choice_of(study) == (E5, 10, 1)
    plan = study.prepared.plan
    assert [(each.layers, each.validation_score) for each in plan.candidates if each.chosen] == [
        (10, 60)
    ]
    assert {each.model for each in plan.candidates} == {E5, MINI, BASE}
    assert (plan.prefix, plan.arms[0].trials, study.budget.limit) == ("query:", 12, 900)


@pytest.mark.parametrize(
    ("gap", "losses", "chosen"),
    [(0.5, (1, 1), 0), (3, (1, 1), 1), (0.5, (1.1, 1), 1), (-3, (1.1, 1), 0)],
)
def test_the_cheaper_wins_unless_its_score_or_its_loss_is_clearly_worse(gap, losses, chosen):
    options = [Option(load_candidates().english[0], layers, 1) for layers in (6, 12)]
    tried = [probed(*each) for each in zip(options, (50, 50 + gap), losses, strict=True)]
    assert cheapest_of_the_best(tried, lambda option: option.layers) is options[chosen]


def test_a_tie_goes_to_the_least_loss_if_there_is_time_and_else_to_the_cheapest(planned):
    def loss(option):
        return 1 - 0.002 * ((option.entry.model, option.layers) == (E5, 10))

    assert choice_of(planned(loss=loss)) == (E5, 10, 1)
    assert choice_of(planned(2500, loss=loss)) == (MINI, 4, 1)


@pytest.mark.parametrize(("lead", "chosen"), [(0.5, E5), (5, MINI)])
def test_on_little_data_the_likeliest_backbone_stays_unless_it_is_clearly_beaten(
    planned, lead, chosen
):
    def score(option):
        return 50 + lead * (option.entry.model == MINI)

    assert choice_of(planned(2500, score, folds=5))[0] == chosen


def test_more_time_buys_a_wider_backbone_and_more_trained_layers(planned):
    def score(option):
        return option.entry.width / 10 + 5 * option.trained + option.layers

    assert choice_of(planned(200, score, time_limit="4m")) == (E5, 12, 1)
    assert BASE not in planned.loaded
    planned(200, score)
    assert (BASE in planned.loaded, LARGE in planned.loaded) == (True, False)
    assert choice_of(planned(score=score, time_limit="24h")) == (LARGE, 24, "all")


def test_a_wide_backbone_that_gains_only_by_training_more_layers_gets_its_chance(planned):
    def score(option):
        return 50 if option.entry.model != LARGE else 40 + option.trained

    assert choice_of(planned(score=score, time_limit="24h")) == (LARGE, 24, "all")
    assert choice_of(planned(time_limit="24h"))[2] == 1


def test_short_time_takes_fewer_layers_before_fewer_rows_and_says_so(planned):
    rows = many_rows(20_000).assign(
        text=lambda r: [f"{t} " * 8 + in_letters(n) for n, t in enumerate(r.text)]
    )
    fewer_layers, fewer_rows = (planned(micros, data=rows).prepared.plan for micros in (240, 1000))
    assert [plan.arms[0].fixed["layers"] for plan in (fewer_layers, fewer_rows)] == [3, 3]
    whole, sampled = (plan.tasks["data"] for plan in (fewer_layers, fewer_rows))
    assert (sum(whole.rows.values()), whole.sampled_rows) == (20_000, None)
    assert "only 3 layers" in fewer_layers.reasons[0]
    assert f"{sampled.sampled_rows:,} of the {whole.rows['train']:,}" in fewer_rows.reasons[1]
    assert [sampled.rows[split] for split in ("train", "test")] == [
        whole.rows[split] for split in ("train", "test")
    ]


def test_more_rows_keep_the_limit_and_cost_no_candidate_its_place(planned):
    rows = many_rows(400_000).assign(
        text=lambda r: [f"{t} {t} {in_letters(n)}" for n, t in enumerate(r.text)]
    )
    studies = [planned(60, lambda option: option.layers, data=rows[:n]) for n in (50_000, None)]
    some, many = (study.prepared.plan.tasks["data"] for study in studies)
    assert choice_of(studies[0])[:2] == choice_of(studies[1])[:2] == (E5, 12)
    assert some.network_rows * 0.9 < many.network_rows < many.rows["train"] > 380_000
    assert (many.rows["test"], studies[1].budget.limit) == (pytest.approx(10_000, rel=0.05), 900)


@pytest.mark.parametrize("fixed", [{}, {"trials": 2}], ids=["in time", "with no limit"])
def test_the_states_fit_the_memory_that_workers_share(planned, fixed):
    rows = many_rows(4000).assign(
        text=lambda r: [f"{t} {in_letters(n)}" for n, t in enumerate(r.text)]
    )
    study = planned(data=rows, nodes=[Machine(2, 0, store=25e6)], **fixed)
    record, prepared = study.prepared.plan.tasks["data"], study.prepared
    at_full_width = prepared.state_bytes(prepared.states_of_arms()) * 384 / 32
    assert 0.5 * 25e6 < at_full_width < 0.75 * 25e6
    assert record.sampled_rows < record.rows["train"]
    assert choice_of(study)[:2] == (MINI, 4)  # as listed, since fewer layers would save nothing
    assert study.cost.state_bytes == at_full_width * 32 / 384


def test_the_model_is_sized_for_the_nodes_that_are_up(planned, monkeypatch):
    def score(option):
        return option.entry.width + option.trained

    def choice(is_up):
        nodes = [*LAPTOP, Machine(64, 0, is_up=is_up)]
        monkeypatch.setattr(ThisMachine, "nodes", lambda self: nodes)
        return choice_of(planned(800, score))[0]

    assert [choice(is_up) in (BASE, LARGE) for is_up in (True, False)] == [True, False]


@pytest.mark.parametrize(
    ("gpus", "lowered", "precision"),
    [(0, 0.4, "bfloat16"), (0, 0.9, "auto"), (0, 8, "auto"), (1, 1.1, "auto"), (1, 2, "float32")],
)
def test_a_device_leaves_its_usual_precision_where_the_other_times_clearly_quicker(
    monkeypatch, gpus, lowered, precision
):
    monkeypatch.setattr(timing, "time_a_layer", lambda *_: (1, lowered, 1))
    resources = one_run_a_device(StudyRequest(), [Machine(2, gpus)])
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=0, vocab_size=9))
    timed = meter.TimedSteps(ThisProcess(), resources, TimeBudget.of(None), "")
    assert timed.speed(model, None).precision == precision


def test_the_time_that_the_plan_names_buys_the_usual_length(planned):
    short = planned(600, time_limit="3m", objective="ce,spc,vib", model=MINI).prepared.plan
    limit = short.reasons[-1].partition(", and ")[2].split()[0]
    longer = planned(600, time_limit=limit, objective="ce,spc,vib", model=MINI).prepared.plan
    assert short.steps < longer.steps == 403


@pytest.mark.parametrize("asked", [{"trials": 40}, {"seeds": 30}, {"model": E5}])
def test_the_default_time_does_not_cut_what_the_user_has_fixed(planned, asked):
    study = planned(600, **asked)
    assert not study.budget.is_limited
    assert study.prepared.plan.steps == 403


def test_a_dry_run_expects_a_gpu_to_train_a_large_model(planned):
    study = planned(1e4, gpu="H100", dry_run=True)
    assert choice_of(study) == (LARGE, 24, "all")
    assert study.cost.gpu_hours > 0


@pytest.mark.parametrize(
    ("rows", "affordable", "expected"),
    [
        (50_000, 200_000, [(4, None)]),
        (50_000, 90_000, [(2, 45_000)]),
        (50_000, 50_000, [(2, 25_000)]),
        (50_000, 49_000, []),
        (20_000, 39_000, []),
    ],
)
def test_a_second_layer_costs_at_most_half_of_ample_rows(rows, affordable, expected):
    def price(option):
        return policy.Estimate(0, 0, 0, 0, option.trained * (option.most_rows or rows))

    limits = policy.Limits(affordable / 0.85 + 1, 0, True)
    found = policy.larger(Option(load_candidates().english[0], 12, 1), [], price, limits, rows)
    assert [(each.trained, each.most_rows) for each in found] == expected


def test_download_fetches_every_candidate(planned):
    planned(1e3, dry_run=True, download=True)
    assert set(planned.loaded) == {E5, MINI, BASE, LARGE}


def test_a_candidate_that_cannot_be_downloaded_is_passed_over(planned):
    planned.missing = (E5, BASE, LARGE)
    plan = planned().prepared.plan
    assert (plan.model, plan.reasons[0]) == (
        MINI,
        f"{E5} could not be loaded, and was passed over.",
    )
    planned.missing = (E5, MINI, BASE, LARGE)
    with pytest.raises(infotune.UsageError, match="offline"):
        planned()


def test_named_models_are_the_only_candidates(planned):
    study = planned(model="a,b", score=lambda option: 50 + 9 * (option.entry.model == "b"))
    assert (choice_of(study)[:2], planned.loaded) == (("b", 6), ["a", "b"])
    assert [rates_for(*size)[1] for size in ((384, 1), (768, 1), (768, 12))] == [5e-4, 2e-4, 4e-5]


def test_a_dry_run_tries_and_fetches_no_further_candidate(planned):
    plan = planned(dry_run=True, score=pytest.fail).prepared.plan
    assert (planned.loaded, plan.candidates) == ([E5], [])


def test_pairs_and_other_languages_have_their_own_candidates(planned):
    rows = many_rows(100)
    plan = planned(6, data=rows.assign(other="a card"), text_pair="other").prepared.plan
    assert {each.model for each in plan.candidates} == {e.model for e in load_candidates().pairs}
    rows = rows.assign(text=[f"这款茶壶{n}很好用" for n in range(100)])
    for keywords, english in (({}, E5), ({"text_pair": "other"}, load_candidates().pairs[0].model)):
        plan = planned(data=rows.assign(other="茶壶"), **keywords).prepared.plan
        assert {each.model for each in plan.candidates} == {*MULTILINGUALS, english}
        assert plan.model in MULTILINGUALS
        assert "of the text in data is not English" in plan.reasons[0]
    assert (
        planned(data=rows, score=lambda o: 50 + 9 * (o.entry.model == E5)).prepared.plan.model == E5
    )
    assert planned(data=rows, dry_run=True).prepared.plan.model == MULTILINGUAL
    planned.missing = MULTILINGUALS
    with pytest.raises(infotune.UsageError, match="offline"):
        planned(data=rows)


def test_a_little_foreign_text_adds_a_candidate(planned):
    rows = many_rows(100)
    rows.iloc[:15, 0] = [f"Mein Paket {n} ist leider nicht angekommen" for n in range(15)]
    assert {e.model for e in planned(data=rows).prepared.plan.candidates} >= {
        MULTILINGUAL,
        E5,
        MINI,
    }
    planned.missing = [MULTILINGUAL]
    assert "could not be loaded" in planned(data=rows).prepared.plan.reasons[1]


def test_auto_is_paper_only_for_a_benchmark_on_a_gpu(benchmarks):
    def chosen(task, gpus):
        return load_inputs(StudyRequest(task=[task]), [Machine(cpus=4, gpus=gpus)])[0].name

    cases = [("irony", 1), ("irony", 0), ("demo", 1)]
    assert [chosen(*case) for case in cases] == ["paper", "practical", "practical"]


def test_ce_is_a_baseline_with_the_same_shared_search_unless_it_is_left_out(planned):
    cifm, ce = planned(objective="cifm").prepared.plan.arms
    assert (ce.is_baseline, ce.trials, cifm.is_baseline, cifm.trials) == (True, 12, False, 16)
    assert ce.grid.items() <= cifm.grid.items()
    assert cifm.points == 4 * 3 * 2 * 3 * ce.points
    assert len(planned(objective="cifm", baselines="tfidf").prepared.plan.arms) == 1


@pytest.mark.parametrize("rows", [30, 80, 1500, 10_000, 45_000])
def test_a_run_has_enough_steps_whatever_the_rows(rows):
    demo = load_task("demo")
    datasets = {
        "demo": replace(demo, splits={"train": demo.splits["train"].take(np.arange(rows) % 200)})
    }
    option = Option(load_candidates().english[0], 8, 1)
    recipe = Recipe(StudyRequest(), load_preset("practical", False), datasets, option)
    for steps in recipe.step_choices():
        settings = recipe.sized(steps).settings_for("demo", "classification", "ce")
        assert steps == settings["epochs"] * -(-rows // settings["batch_size"]) < 3000
        assert steps >= LEAST_STEPS or settings["epochs"] == 50


def test_the_reports_command_gives_the_same_plan_on_a_slower_machine(planned):
    asked = {"task": ["demo"], "objective": ["spc"], "time_limit": "5m"}
    plan = planned(600, **asked).prepared.plan
    request = parse(shlex.split(repeat_command(manifest_of(plan, **asked)))[1:])
    again = planned(9000, score=pytest.fail, **request.given()).prepared.plan
    assert again.model == plan.model
    for ours, theirs in zip(again.arms, plan.arms, strict=True):
        assert ours.model_copy(update={"epoch_seconds": theirs.epoch_seconds}) == theirs


def test_a_folder_whose_name_has_an_equals_sign_keeps_it(tmp_path):
    study = study_with(tmp_path / "lr=1", {"demo": {"ce": [1]}})
    study.update(request={"out": "runs/lr=1"})
    assert folder_as_given(study) == "runs/lr=1"


@pytest.mark.usefixtures("store")
def test_a_whole_study_reports_exports_and_is_analysed(cli, skewed, tmp_path):
    out, _ = cli(*skewed, "--set", "beta=0.001,0.01", "normalize=false", "--out=study")
    study, report = Study.open(tmp_path / "study"), read_json(tmp_path / "study/report/report.json")
    assert [result["objective"] for result in report["results"]] == ["spc", "ce"]
    assert [floor["method"] for floor in report["floors"]] == ["tfidf-svm", "frozen-logistic"]
    assert [(each["objective"], each["against"]) for each in report["comparisons"]] == [
        ("spc", "ce")
    ]
    assert [each["objective"] for each in report["models_to_use"]] == ["ensemble"]
    assert {folder.name for folder in study.path.glob("models/*/*")} == {"ensemble", "spc", "ce"}
    first, *others = study.manifest.tracking.models
    assert (first, sorted(others)) == ("rows/ensemble", ["rows/ce", "rows/spc"])
    assert [each["trained_layers"] for each in report["studies"][0]["candidates"]] == [1, 3]
    assert re.match("On rows, (use|do not ship) the ensemble", out)
    assert re.search(
        "Validation chose .*seeds? of", (study.report_folder / "report.md").read_text()
    )


@pytest.mark.usefixtures("store", "no_page")
def test_a_study_on_cached_states_gives_a_stock_classifier_and_the_analyses(cli, skewed, tmp_path):
    flags = ["--baselines=none", "--set", "layers=2", "trained_layers=1", "normalize=false"]
    cli(*skewed, *flags, "--out=study")
    [result] = read_json(tmp_path / "study/report/report.json")["results"]
    model = infotune.load_model("study", objective="spc")
    stored = read_csv(tmp_path / f"study/predictions/rows/spc/seed-{result['exported_seed']}.csv")
    texts = [text for text, _, split in keyword_rows() if split == "test"]
    assert model.predict(texts) == [row["prediction"] for row in stored]

    classify = transformers.pipeline(
        "text-classification", infotune.load_model("study").export("out", format="transformers")
    )
    assert classify.model.config.num_hidden_layers == 2
    assert [each["label"] for each in classify(texts)] == model.predict(texts)

    cli("analyze", "robustness", "study", "--levels=1")
    cells = read_json(tmp_path / "study/analyses/robustness.json")["results"]
    [clean] = {cell["mean"] for cell in cells if cell["level"] == 0}
    assert clean == pytest.approx(result["test"]["mean"])
    cli("analyze", "low-data", "study", "--levels=50", "--seeds=1")
    cli("analyze", "sensitivity", "study", "--vary", "layers=3", "max_tokens=8", "--seeds=1")
    study = Study.open(tmp_path / "study")
    varied = [run for run in study.analysis_runs.values() if run.analysis == "sensitivity"]
    runs = [*varied, study.runs[varied[0].seed_key]]
    assert len({run.epochs[0].losses["task"] for run in runs}) == 3


@pytest.mark.usefixtures("store", "no_page")
def test_a_study_on_cached_states_resumes_to_the_same_runs_and_never_reads_test_labels(
    cli, skewed, tmp_path
):
    skewed += ["--baselines=tfidf,frozen", "--set", "layers=3", "trained_layers=1"]
    cli(*skewed, "--out=whole")
    rows = read_csv(tmp_path / "rows.csv")
    shutil.move(tmp_path / "rows.csv", tmp_path / "before.csv")
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"label": "rare"} if row["split"] == "test" else row for row in rows)
    with signal_after_epochs(5, signal.SIGINT):
        cli(*skewed, "--out=cut", status=130)
    cli("resume", "cut")
    whole, cut = (Study.open(tmp_path / name) for name in ("whole", "cut"))
    for study in (whole, cut):
        for run in study.runs.values():
            run.test_metrics, run.test_score, run.calibration_error = {}, None, None
            run.other_metrics = {}
    assert history_of(whole) == history_of(cut)
    assert [b.settings for b in whole.baselines.values()] == [
        b.settings for b in cut.baselines.values()
    ]


@pytest.fixture
def skewed(tmp_path, tiny):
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
        tiny().name,
        "--seeds=2",
        "--concurrency=1",
        "--steps=48",
        "--trials=3",
    ]


@pytest.mark.parametrize(
    ("frozen", "epochs", "begins", "advice"),
    [
        (60, 20, "60.00 for the best baseline, a linear model on the frozen encoder. With", ""),
        (
            75,
            20,
            "75.00 for the best baseline, a linear model on the frozen encoder. Fine-tuning",
            "--preset practical",
        ),
        (
            60,
            1,
            "With these settings, CIFM beats cross-entropy.",
            "--set epochs=40",
        ),
    ],
)
def test_the_headline_has_the_lead_over_the_baselines_and_a_weakness_gets_a_command(
    tmp_path, monkeypatch, frozen, epochs, begins, advice
):
    study = study_with(tmp_path / "study", {"meld": {"ce": [50, 51, 52], "cifm": [70, 71, 72]}})
    for method, score in (("tfidf-svm", 55), ("frozen-logistic", frozen)):
        blanks = {"settings": {}, "validation_score": 0, "test_metrics": {}, "seconds": 0}
        study.save_baseline(Baseline(task="meld", method=method, test_score=score, **blanks))
    for run in study.runs.values():
        [epoch] = run.epochs
        better = [epoch.model_copy(update={"score": epoch.score + (run.objective == "cifm")})]
        changes = {"settings": run.settings | {"epochs": epochs}, "epochs": better}
        study.save(run.model_copy(update=changes))
    monkeypatch.setattr(Shipped, "beats_constant", True)  # which two test rows cannot show
    ship(study, "meld/cifm/seed-0")
    study = Study.open(study.path)
    [group] = groups = comparison_groups([study])
    assert begins in headline(summarise([study], groups), group)
    assert advice in next_command(group)
    assert bool(next_command(group)) == bool(advice)


@pytest.mark.parametrize(
    ("flags", "advice"), [({}, "--time-limit 1h"), ({"model": ["mine"]}, "--set epochs=40")]
)
def test_a_lost_baseline_asks_for_a_stronger_backbone_unless_one_was_named(tmp_path, flags, advice):
    study = study_with(tmp_path / "study", {"meld": {"ce": [50, 51, 52]}})
    arms = [arm.model_copy(update={"trials": 2}) for arm in study.plan.arms]
    plan = study.plan.model_copy(update={"preset": "practical", "arms": arms})
    study.update(plan=plan, request={"task": ["meld"], **flags})
    blanks = {"settings": {}, "validation_score": 0, "test_metrics": {}, "seconds": 0}
    study.save_baseline(Baseline(task="meld", method="tfidf-svm", test_score=60, **blanks))
    for run in study.runs.values():
        study.save(run.model_copy(update={"settings": run.settings | {"epochs": 1}}))
    [group] = comparison_groups([Study.open(study.path)])
    assert advice in next_command(group)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--baselines=none,tfidf"], "takes none only by itself"),
        (["--steps=9", "--preset=cpu"], "--steps needs --preset practical"),
        (["--set", "pooling=max"], "pooling=max is not allowed"),
        (["--set", "backbone_dropout=2"], "backbone_dropout=2 is not allowed"),
    ],
)
def test_a_bad_flag_is_named_before_a_model_is_loaded(cli, flags, complaint):
    assert complaint in cli("search", "--task=demo", "--model=./missing", *flags, status=2)[1]
