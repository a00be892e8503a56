"""What the analyses compute, with no Ray, and what the report makes of their readings."""

import copy
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import CPU, demo_data, keyword_data, read_json, study_with, trainer_for, weights_of

from infotune.analyses import ANALYSES, representation, retraining, robustness, transfer
from infotune.analyses.variants import Case, Rows, Unfit
from infotune.config import Range
from infotune.data.builtin import load_task
from infotune.reports.writing import write_report, write_study_report
from infotune.request.training import AnalysisName
from infotune.study.analysis_runs import AnalysisRun, Measurement
from infotune.trainables.training.trained import Trained

LOW, HIGH = [40, 41, 42], [50, 51, 53]


def trained_on_demo(backbone, kind="classification"):
    trainer = trainer_for(backbone, "ce", kind)
    for _ in range(3):
        trainer.run_epoch()
    data = trainer.data
    splits = {"train": data.train, "validation": data.validation, "test": data.validation}
    trained = Trained.load(
        backbone.model, trainer.objective, trainer.settings, weights_of(trainer), 0, CPU
    )
    return trained, Rows(data.target, splits), trainer.epochs[-1].score


def test_every_analysis_that_the_command_offers_exists():
    assert tuple(ANALYSES) == get_args(AnalysisName)


@given(st.integers(0, 999), st.floats(1, 50))
def test_subsets_and_noise_have_their_size_and_nest(tiny, seed, percent):
    data = demo_data(tiny())
    numbered = replace(data, train=replace(data.train, labels=np.arange(208)))
    small, large = (retraining.subset(p, numbered, seed).train for p in (percent, 2 * percent))
    assert len(set(small.labels)) == round(2.08 * percent)
    assert set(small.labels) <= set(large.labels)
    assert np.array_equal(small.tokens.ids, data.train.tokens.take(small.labels).ids)
    assert set(small.labels) != set(retraining.subset(percent, numbered, seed + 1).train.labels)

    marked = replace(data, train=replace(data.train, labels=np.full(208, -1)))
    some, more = (retraining.redrawn(p, marked, seed) for p in (percent, 2 * percent))
    changed = some.train.labels >= 0
    assert changed.sum() == round(2.08 * percent)
    assert np.array_equal(some.train.labels[changed], more.train.labels[changed])
    assert some.validation is data.validation


def test_redrawn_labels_are_uniform(tiny):
    data = demo_data(tiny())
    drawn = np.concatenate([retraining.redrawn(100, data, s).train.labels for s in range(20)])
    assert stats.chisquare(np.bincount(drawn, minlength=4)).pvalue > 0.01
    assert np.mean(drawn == np.tile(data.train.labels, 20)) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(
    ("family", "kind"),
    [("bert", "classification"), ("roberta", "regression"), ("distilbert", "classification")],
)
def test_fast_gradient_noise_is_that_of_each_row_alone_through_the_stock_model(tiny, family, kind):
    trained, rows, score = trained_on_demo(tiny(family), kind)
    batch = rows.splits["test"].batch(np.arange(6), CPU)
    direction = robustness.unit_rows(robustness.clean_pass(trained, batch, kind)[1], batch.tokens)
    ours = robustness.outputs_with(trained, batch.tokens, 0.3 * direction)

    def outputs(embedded):
        return trained.head(trained.model(inputs_embeds=embedded).last_hidden_state[:, 0])

    loss = torch.nn.CrossEntropyLoss() if kind == "classification" else torch.nn.MSELoss()
    for row in range(6):
        ids = torch.tensor(batch.tokens.take(np.array([row])).ids[None])
        embedded = trained.model.get_input_embeddings()(ids).requires_grad_()
        loss(outputs(embedded), batch.labels[row : row + 1]).backward()
        expected = outputs(embedded + 0.3 * embedded.grad / embedded.grad.norm())
        torch.testing.assert_close(ours[row], expected[0], atol=2e-4, rtol=1e-3)
    assert robustness.scores([0.0], trained, rows)[0].value == pytest.approx(score, abs=0.01)


def test_noise_has_its_norm_on_a_rows_own_tokens_however_small_it_was(tiny):
    tokens = demo_data(tiny()).train.tokens.take(np.arange(4))
    scales = torch.tensor([1, 1e-30, 1e20, 0])[:, None, None]
    unit = robustness.unit_rows(torch.ones(4, int(tokens.lengths.max()), 8) * scales, tokens)
    assert unit.flatten(1).norm(dim=1).tolist() == pytest.approx([1, 1, 1, 0])
    assert (unit[..., 0] != 0).sum(dim=1).tolist() == [*tokens.lengths[:3], 0]


@pytest.mark.parametrize("kind", ["classification", "regression"])
def test_transfer_leaves_the_encoder_as_it_was_and_its_heads_learn(tiny, kind):
    trained, rows, _ = trained_on_demo(tiny(), kind)
    before = copy.deepcopy(trained.model.state_dict())
    readings = transfer.scores("same", trained, rows)
    torch.testing.assert_close(trained.model.state_dict(), before, atol=0, rtol=0)
    assert [measurement.series for measurement in readings] == ["linear", "convolutional"]
    train, test = rows.splits["train"], rows.splits["test"]
    peer = make_pipeline(StandardScaler(), RidgeCV())
    wanted = np.eye(4)[train.labels] if kind == "classification" else train.labels
    peer.fit(trained.representations(train.tokens), wanted)
    expected = rows.score(test.labels, peer.predict(trained.representations(test.tokens)))
    assert all(measurement.value > expected - 10 for measurement in readings)
    assert transfer.scores("same", trained, rows) == readings


@pytest.mark.parametrize("shuffled", [False, True])
def test_both_transfer_heads_solve_a_separable_task_and_not_its_shuffled_labels(tiny, shuffled):
    trainer = trainer_for(tiny(), "ce", data=keyword_data, epochs=4)
    for _ in range(4):
        trainer.run_epoch()
    trained = Trained.load(
        tiny().model, trainer.objective, trainer.settings, weights_of(trainer), 0, CPU
    )
    # The classes get new ids, so the old head would score 0.
    train, test = (
        replace(part, labels=(part.labels + 1) % 4)
        for part in (trainer.data.train, trainer.data.validation)
    )
    if shuffled:
        test = replace(test, labels=np.random.default_rng(0).permutation(test.labels))
    rows = Rows(trainer.data.target, {"train": train, "validation": test, "test": test})
    linear, convolutional = (each.value for each in transfer.scores("other", trained, rows))
    assert max(linear, convolutional) < 45 if shuffled else min(linear, convolutional) > 95


def test_uniformity_over_several_blocks_and_the_clusters_of_equal_outputs():
    z = np.random.default_rng(0).normal(1, size=(1100, 5))
    expected = np.log(np.exp(-4 * pdist(z, "cosine")).mean())
    assert representation.of_rows(representation.uniformity(z), len(z)) == pytest.approx(expected)
    figures = representation.clustering(np.ones((9, 3)), np.arange(9) % 3)
    flat = {name: representation.of_rows(figure, 9) for name, figure in figures.items()}
    assert flat == {"silhouette": 0, "adjusted-rand": 0}


def variants_of(name, tmp_path, task, objective="ce", grid=None, **flags):
    [arm] = study_with(tmp_path / "study", {task: {objective: []}}).plan.arms
    arm = arm.model_copy(update={"grid": grid or {}})
    return list(ANALYSES[name].variants(Case(load_task(task), arm, arm.fixed, **flags)))


@pytest.mark.parametrize(
    ("task", "shared"),
    [
        ("emotion", "anger joy optimism sadness"),
        ("isear", "joy fear anger sadness disgust"),
        ("meld", "neutral joy anger surprise sadness disgust fear"),
    ],
)
def test_the_papers_three_sources_meet_goemotions_by_name(benchmarks, tmp_path, task, shared):
    other = load_task("goemotions")
    [variant] = variants_of("ood", tmp_path, task, targets=[other])
    target, test = variant.dataset.target, variant.dataset.splits["test"]
    assert target.metrics == tuple(f"f1:{name}" for name in shared.split())
    rows = [row for row in other.records() if row["split"] == "test"]
    expected = [(row["text"], row["label"]) for row in rows if row["label"] in shared.split()]
    assert list(zip(test.texts, np.array(target.names)[test.labels], strict=True)) == expected


@pytest.mark.parametrize(
    ("name", "task", "target", "words"),
    [
        ("label-noise", "stsb", "demo", "no classes to redraw"),
        ("ood", "stsb", "emobank", "stsb has pairs of texts"),
        ("ood", "emobank", "demo", "emobank is regression"),
        ("ood", "irony", "demo", "shares 0 labels"),
    ],
)
def test_an_analysis_that_does_not_fit_says_why(benchmarks, tmp_path, name, task, target, words):
    [unfit] = variants_of(name, tmp_path, task, targets=[load_task(target)])
    assert isinstance(unfit, Unfit)
    assert words in unfit.reason


def test_sensitivity_takes_the_searched_grid_or_else_the_papers(tmp_path):
    papers = variants_of("sensitivity", tmp_path / "a", "demo", "cifm")
    assert sorted(variant.name for variant in papers) == [
        *("beta=0.01", "beta=1", "beta=10", "radius=0.1", "radius=5", "rate=0.1"),
        *("tau=0.5", "tau=1", "weight_decay=0.001", "weight_decay=0.01"),
    ]
    grid = {"beta": Range(low=0.001, high=10.0, log=True), "epochs": Range(low=19, high=21)}
    searched = variants_of("sensitivity", tmp_path / "b", "demo", "cifm", grid)
    assert [variant.level for variant in searched] == [0.001, 0.01, 1, 10, 19, 21]


def add_analysis_runs(study, analysis, series, level, scores, inputs=""):
    for objective, values in scores.items():
        for seed, value in enumerate(values):
            run = study.runs[f"demo/{objective}/seed-{seed}"]
            facts = run.model_dump(
                include={"task", "objective", "stage", "number", "seed", "settings"}
            )
            analysis_run = AnalysisRun(
                **facts,
                status="waiting" if value is None else "completed",
                analysis=analysis,
                variant=str(level),
                share_of_rows=0,
                basis=run.fingerprint,
                inputs=inputs,
                readings=[]
                if value is None
                else [Measurement(series=series, level=level, value=value)],
            )
            study.save(analysis_run)


def test_each_level_is_held_against_the_baseline_with_holms_correction(tmp_path):
    study = study_with(tmp_path / "study", {"demo": {"ce": LOW, "spc": HIGH}})
    add_analysis_runs(study, "low-data", "test", 20.0, {"ce": [20, 24, 22], "spc": [21, 25, 22]})
    add_analysis_runs(study, "representation", "uniformity", None, {"ce": HIGH, "spc": LOW})
    write_study_report(study)
    little, whole = read_json(study.path / "analyses/low-data.json")["comparisons"]
    assert (little["level"], little["verdict"], whole["verdict"]) == (20, "inconclusive", "better")
    expected = stats.ttest_ind(HIGH, LOW, equal_var=False).pvalue
    assert whole["p_adjusted"] == pytest.approx(2 * expected)
    [evener] = read_json(study.path / "analyses/representation.json")["comparisons"]
    assert (evener["verdict"], evener["difference"] < 0) == ("better", True)
    text = (study.report_folder / "report.md").read_text("utf-8")
    assert "| 20% | 22.00 ± 2.00 | 22.67 ± 2.08 |\n| 100% | 41.00 ± 1.00 | 51.33 ± 1.53↑ |" in text


def test_unfinished_and_outdated_readings_are_named_and_count_nowhere(tmp_path, cli):
    study = study_with(tmp_path / "study", {"demo": {"ce": LOW, "spc": HIGH}})
    add_analysis_runs(study, "label-noise", "test", 10.0, {"ce": [30, None, None], "spc": LOW})
    for run in study.runs_of(study.plan.arms[1], "seed"):  # as an extended search would
        study.save(run.model_copy(update={"settings": run.settings | {"beta": 10.0}}))
    _, err = cli("report", "study")
    assert "label-noise of demo/ce: 2 of 3 runs have not finished" in err
    assert "label-noise of demo/spc: 3 runs are left out, since the settings have changed" in err
    [findings] = read_json(study.report_folder / "report.json")["analyses"]
    assert [(c["objective"], c["values"]) for c in findings["results"]] == [
        ("ce", [40]),
        ("ce", [30]),
    ]


def test_joined_studies_are_compared_only_on_the_same_target_rows(tmp_path):
    studies = []
    for objective, rows in (("ce", "aaaaaa"), ("spc", "aaaaaa"), ("cifm", "bbbbbb")):
        studies.append(study_with(tmp_path / objective, {"demo": {objective: LOW}}))
        add_analysis_runs(studies[-1], "ood", "test", "mine", {objective: HIGH}, rows)
    [findings] = write_report(studies, tmp_path).analyses
    assert [cell.level for cell in findings.results] == ["mine@aaaaaa"] * 2 + ["mine@bbbbbb"]
    assert [comparison.objective for comparison in findings.comparisons] == ["spc"]


def test_an_ablation_appears_for_each_family_that_is_whole(tmp_path):
    scores = {"ce": LOW, "cifm": HIGH, "ifm": [44, 45, 46], "spc": HIGH}
    write_report([study_with(tmp_path / "study", {"demo": scores})], tmp_path)
    text = (tmp_path / "report.md").read_text("utf-8")
    interval = stats.ttest_ind(LOW, [44, 45, 46], equal_var=False).confidence_interval()
    assert "| ifm | the perturbation | 45.00 ± 1.00 | -6.33 |" in text
    assert (
        "| ce | InfoNCE too | 41.00 ± 1.00 | -4.00 | {:+.2f} to {:+.2f} |".format(*interval) in text
    )
    for form in ("md", "html", "tex"):
        report = (tmp_path / f"report.{form}").read_text("utf-8")
        assert ("Ablation of cifm" in report, "Ablation of spc" in report) == (True, False)


def test_an_unfinished_study_is_not_analysed(tmp_path, cli):
    study_with(tmp_path / "study", {"demo": {"ce": LOW}})
    assert "/study` first" in cli("analyze", "robustness", "study", status=2)[1]
