"""The report's forms, on a real study, and its rules, on studies with given scores."""

import re
import shlex
import shutil

import numpy as np
import pytest
from custom_study import LABELS
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from scipy import stats
from sklearn.metrics import confusion_matrix, f1_score
from support import STAY_ON_LOOPBACK, compiled, needs_latex, read_csv, read_json, ship, study_with

import infotune
from infotune.data.stored_predictions import save_predictions
from infotune.reports.content import answers, classes
from infotune.reports.content.shipping import must_know
from infotune.reports.data.groups import comparison_groups
from infotune.reports.data.summary import summarise
from infotune.reports.formats.escaping import markdown_table
from infotune.reports.writing import write_report
from infotune.scoring.significance import FinalistScores, search_term
from infotune.study.files import inert
from infotune.study.folder import Study
from infotune.study.runs import Baseline

UNFOLD = "document.querySelectorAll('.fold').forEach(fold => fold.open = true)"
ROBERTA = "FacebookAI/roberta-base"
LOW, HIGH, NEAR = [40, 41, 42], [50, 51, 53], [40.5, 42, 43]


def report_of(*studies):
    return summarise(studies, comparison_groups(studies))


def test_the_comparisons_follow_from_the_seeds_the_rows_and_the_finalists(searched):
    report = read_json(searched[0] / "study/report/report.json")
    ce, cifm = (result["test"]["values"] for result in report["results"])
    [found], welch = report["comparisons"], stats.ttest_ind(cifm, ce, equal_var=False)
    assert (report["format"], found["objective"], found["against"]) == (1, "cifm", "ce")
    assert found["p_welch"] == pytest.approx(welch.pvalue)
    whole, part = (result["search"]["finalists"] for result in report["results"])
    assert (len(whole), len(part)) == (3, 4)
    terms = [
        search_term([FinalistScores(**e) for e in some], some is whole, result["validation"]["std"])
        for some, result in zip((whole, part), report["results"], strict=True)
    ]
    variance = found["variance"]
    assert variance["seeds"] == pytest.approx((stats.tvar(ce) + stats.tvar(cifm)) / 5)
    assert variance["search"] == pytest.approx(sum(term.variance for term in terms))
    spread = stats.t(found["freedom"], found["difference"], np.sqrt(sum(variance.values())))
    assert found["interval"] == pytest.approx(list(spread.interval(0.95)))
    assert "Is cifm a better objective than ce? " in searched[1].stdout
    assert f"{found['difference']:+.2f} points" in searched[1].stdout
    assert "The number of trials differs: ce 3 (its whole grid); cifm 8" in searched[1].stdout
    rows = read_csv(searched[0] / "study/report/report.csv")
    assert [row["objective"] for row in rows] == ["ce", "cifm", "tfidf-svm"]
    assert float(rows[1]["interval_low"]) == found["interval"][0]


def test_the_report_is_rebuilt_from_the_folder_alone_byte_for_byte(custom_study, cli, tmp_path):
    copy = shutil.copytree(custom_study / "study", tmp_path / "study")
    for part in ("report", "models", "weights"):
        shutil.rmtree(copy / part)
    cli("report", "study")
    files = sorted((custom_study / "study/report").glob("report.*"))
    assert [file.suffix for file in files] == [".csv", ".html", ".json", ".md", ".tex"]
    assert all(file.read_bytes() == (copy / "report" / file.name).read_bytes() for file in files)


@pytest.mark.slow
def test_the_stated_command_repeats_the_study(custom_study, cli, monkeypatch):
    [source] = read_json(custom_study / "study/report/report.json")["studies"]
    monkeypatch.chdir(custom_study)
    plan, _ = cli(*shlex.split(source["command"])[1:], "--dry-run")
    assert "learning_rate=0.003..0.03(log)" in plan
    assert "latent=4" in plan


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_in_a_browser(searched, custom_study):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=STAY_ON_LOOPBACK
        )
        page, events = browser.new_page(), []
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(str(event)))
        page.on("request", lambda request: events.append(request.url))
        links = [
            (folder / "study/report/report.html").as_uri() for folder in (searched[0], custom_study)
        ]

        page.goto(links[0], wait_until="networkidle")
        assert re.fullmatch(r"On demo, use the \S+ model\.", page.locator("h1").inner_text())
        assert re.match(
            r"Its test macro F1 is [\d.]+ \(95% interval: [\d.]+ to [\d.]+\), against 67\.25 for "
            r"the best baseline, a linear model on TF-IDF\.",
            page.locator("p.answers").inner_text(),
        )
        assert page.evaluate("document.body.scrollHeight") < 1500
        page.evaluate(UNFOLD)
        assert page.locator(".plot svg").count() == 8  # two of them show settings
        assert page.locator("table.confusion").count() == 2
        assert "--objective ce,cifm" in page.locator("footer pre").inner_text()

        page.goto(links[1], wait_until="networkidle")
        page.evaluate(UNFOLD)
        assert all(label in page.locator("body").inner_text() for label in LABELS.values())
        assert page.locator("img, script").count() == 0
        assert page.get_by_role("img", name="against labels").count() == 3
        assert events == links


@needs_latex
def test_the_latex_compiles_alone_and_inside_a_paper(searched, custom_study, tmp_path):
    own = Study.open(custom_study / "study")
    arms = [arm for arm in own.plan.arms if arm.task == "topics"]  # its caption names the labels
    own.manifest = own.manifest.model_copy(
        update={"plan": own.plan.model_copy(update={"arms": arms})}
    )
    tasks = ["meld", "emotion", "hate", "irony", "stance", "stsb", "claire"]
    many = study_with(tmp_path / "many", {t: {"ce": LOW, "spc": HIGH} for t in tasks})
    for study in (Study.open(searched[0] / "study"), own, many):
        write_report([study], tmp_path)
        assert "Overfull" not in compiled(tmp_path, "report.tex")
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{report}"
    (tmp_path / "paper.tex").write_text(paper + r"\typeout{and on}\end{document}")
    assert "and on" in compiled(tmp_path, "paper.tex")
    assert r"51.33 $\pm$ 1.53$^{\uparrow}$" in (tmp_path / "report.tex").read_text()


@given(st.lists(st.sampled_from([*"\\`*_[]()<>|&~#!a; ", "http://x.y", "amp"])).map("".join))
def test_any_label_stays_text_in_markdown(label):
    tokens = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .parse(markdown_table(["a", "b"], [[label, "end"]]))
    )
    *_, cell, last = (token for token in tokens if token.type == "inline")
    assert {child.type for child in cell.children} <= {"text"}
    assert "".join(child.content for child in cell.children) == " ".join(label.split())
    assert last.content == "end"


def test_formulas_are_disarmed_and_numbers_and_signs_are_not():
    risky = ["=1+1", "+A1", "-2+3", "@user", " =x", "\t=x", "'=x"]
    assert [inert(cell) for cell in risky] == [f"'{cell}" for cell in risky]
    harmless = ["-1", "+0.5", "-1e-3", "+", "+/-", "a=b", "'tis", -3.5]
    assert [inert(cell) for cell in harmless] == harmless


def test_the_classes_are_scikit_learns(searched):
    [group] = comparison_groups([Study.open(searched[0] / "study")])
    study, names = infotune.load_study(searched[0] / "study"), list(group.record.target.names)
    seeds = [study.predictions("demo", "cifm", seed) for seed in range(5)]
    f1 = [100 * f1_score(s.label, s.prediction, labels=names, average=None) for s in seeds]
    expected = [f"{m:.2f} ± {s:.2f}" for m, s in zip(np.mean(f1, 0), stats.tstd(f1), strict=True)]
    assert [row[-1] for row in classes.class_scores(group).rows] == expected
    counts = sum(confusion_matrix(s.label, s.prediction, labels=names) for s in seeds)
    assert np.array_equal(classes.confusion(group, group.entries[1]).counts, counts)


@pytest.mark.parametrize(
    ("scores", "headline"),
    [
        (
            {"spc": HIGH, "ce": LOW, "vib": NEAR},
            "With these settings, SPC beats cross-entropy; "
            "there is no clear difference between cross-entropy and VIB",
        ),
        (
            {"spc": HIGH, "cifm": LOW, "pc": LOW},
            "With these settings, CIFM and PC are worse than SPC",
        ),
        (
            {"ce": LOW, "cifm": NEAR, "spc": NEAR},
            "With these settings, there is no clear difference between cross-entropy "
            "and CIFM or SPC",
        ),
        ({"spc": HIGH}, ""),
        ({"ce": [], "spc": HIGH, "pc": LOW}, ""),
    ],
)
def test_the_reference_is_ce_or_else_the_first_named(tmp_path, scores, headline):
    study = study_with(tmp_path, {"meld": scores})
    _, *verdict = answers.opening(report_of(study), comparison_groups([study])[0])
    assert verdict == [f"{headline}."] * bool(headline)


def test_a_weak_class_is_named_before_any_advice_and_one_seed_draws_no_plot_of_seeds(tmp_path):
    study = study_with(tmp_path, {"emotion": {"ce": [50]}})
    labels, guesses = np.array([0] * 5 + [1] * 5), np.array([0] + [1] * 9)
    task = study.plan.tasks["emotion"]
    study.update_plan(tasks={"emotion": task.model_copy(update={"rows": task.rows | {"test": 10}})})
    save_predictions(study, study.runs["emotion/ce/seed-0"], np.arange(10), labels, guesses)
    ship(study, "emotion/ce/seed-0")
    write_report([study], study.report_folder)
    page = (study.report_folder / "report.html").read_text("utf-8")
    assert (
        0
        < page.find("“anger” (F1 33.3, with 4 of its 5 test rows missed).")
        < page.find("<details")
    )
    assert "<svg" not in page


def test_the_weakest_classes_come_in_the_order_of_their_table(tmp_path):
    study = study_with(tmp_path, {"meld": {"ce": [50]}})
    task, rows, right = study.plan.tasks["meld"], [4, 4, 4, 9, 30, 5, 90], [0, 1, 1, 2, 9, 1, 90]
    labels = np.repeat(range(7), rows)
    guesses = np.where(
        np.concatenate([np.arange(n) < k for n, k in zip(rows, right, strict=True)]), labels, 6
    )
    counts = {"rows": task.rows | {"test": len(labels)}}
    study.update_plan(tasks={"meld": task.model_copy(update=counts)})
    save_predictions(study, study.runs["meld/ce/seed-0"], np.arange(len(labels)), labels, guesses)
    ship(study, "meld/ce/seed-0")
    [group] = comparison_groups([study])
    named = re.findall("“(.*?)”", must_know(report_of(study), group)[0])
    in_the_table = [row[0] for row in classes.class_details(group.shipped.tested).rows]
    assert named == [*in_the_table[:3], task.target.names[4]]  # the last has the most misses


def test_two_seeds_far_apart_are_too_few(cli, tmp_path):
    study_with(tmp_path / "study", {"meld": {"ce": [79, 79.5], "spc": [60, 85]}})
    assert "-6.75 points. The seeds are too few" in cli("report", "study")[0]


def test_any_objective_can_be_the_reference(cli, tmp_path):
    study_with(tmp_path / "study", {"meld": {"ce": LOW, "cifm": NEAR, "spc": HIGH}})
    assert "cross-entropy and CIFM are worse than SPC" in cli("report", "study", "--against=SPC")[0]
    found = read_json(tmp_path / "study/report/report.json")["comparisons"]
    assert [(each["objective"], each["against"]) for each in found] == [
        ("ce", "spc"),
        ("cifm", "spc"),
    ]
    assert "Choose from: ce, cifm, spc." in cli("report", "study", "--against=vib", status=2)[1]


def test_several_tasks_get_the_mean_difference_and_its_test_in_every_form(cli, tmp_path):
    gaps = {"meld": 2, "irony": 3, "emotion": 2.5, "stsb": 2.2}
    scores = {task: {"ce": LOW, "spc": [gap + n for n in LOW]} for task, gap in gaps.items()}
    study = study_with(tmp_path / "study", scores)
    arms = [
        a.model_copy(update={"fixed": a.fixed | {"trained_layers": 1}}) for a in study.plan.arms
    ]
    study.update_plan(arms=[arms[0].model_copy(update={"trials_asked": 16}), *arms[1:]])
    texts = [cli("report", "study")[0], infotune.load_study(study.path).verdict]
    texts += [
        (study.report_folder / f"report.{n}").read_text("utf-8") for n in ("md", "html", "tex")
    ]
    for text in texts:
        assert "On average over 4 tasks, spc beats ce: the difference is +2.4" in text
    expected = stats.ttest_1samp([*gaps.values()], 0)
    average = read_json(study.report_folder / "report.json")["averages"][1]
    assert average["interval"] == pytest.approx([*expected.confidence_interval(0.95)])
    assert average["p_value"] == pytest.approx(expected.pvalue)
    for words in (
        "trains only the top one",
        "On meld: The time limit cut",
        "f1 on meld",
        "$^{\\uparrow}$ \\\\",
    ):
        assert words in texts[-1]


def test_a_score_below_the_tfidf_baseline_is_said_in_words(tmp_path):
    study = study_with(tmp_path, {"meld": {"ce": LOW, "spc": HIGH}})
    scores = {"validation_score": 45, "test_metrics": {}, "test_score": 45, "seconds": 1}
    study.save_baseline(Baseline(task="meld", method="tfidf-svm", settings={}, **scores))
    assert answers.findings(report_of(study), comparison_groups([study])[0])[-1] == (
        "ce does not beat the baseline, a linear model on TF-IDF (tfidf-svm), which scores 45.00."
    )


def test_a_verdict_on_frozen_layers_says_how_far_it_holds(cli, tmp_path):
    study = study_with(tmp_path / "study", {"meld": {"ce": LOW, "spc": HIGH}})
    arms = [
        a.model_copy(update={"fixed": a.fixed | {"trained_layers": 1}}) for a in study.plan.arms
    ]
    study.update_plan(arms=arms)
    assert "a verdict here holds only for this way of training" in cli("report", "study")[0]


def test_one_seed_claims_no_spread(tmp_path):
    study = study_with(
        tmp_path, {"meld": {"ce": [10], "spc": [90]}, "hate": {"ce": [1], "spc": [9]}}
    )
    report = write_report([study], study.report_folder)
    assert {c.verdict for c in report.comparisons} == {"inconclusive"}
    assert [average.std for average in report.averages] == [None, None]
    text = (study.report_folder / "report.md").read_text()
    assert "One seed shows no spread" in text
    assert "| spc | 90.00 | " in text


def test_the_average_is_over_tasks_that_the_objective_has_in_full(tmp_path):
    scores = {task: {"ce": LOW, "spc": HIGH} for task in ("meld", "stsb")}
    report = report_of(study_with(tmp_path, scores | {"hate": {"ce": HIGH, "spc": []}}))
    assert [(a.over, a.objective) for a in report.averages] == [
        ("all", "ce"),
        ("classification", "ce"),
    ]
    by_seed = np.mean([LOW, LOW, HIGH], axis=0)
    assert report.averages[0].mean == pytest.approx(by_seed.mean())
    assert report.averages[0].std == pytest.approx(by_seed.std(ddof=1))
    assert report.failures == ["hate/spc: 3 of 3 seeds have not finished."]


@pytest.mark.parametrize(
    ("task", "options", "expected"),
    [
        ("meld", {}, {"roberta-base": [], "bert-base": ["backbone"], None: []}),
        (
            "isear",
            {},
            {"roberta-base": ["split"], "bert-base": ["backbone", "split"], None: ["split"]},
        ),
        (
            "meld",
            {"preset": "cpu", "model": "tiny"},
            {name: ["backbone", "protocol"] for name in ("roberta-base", "bert-base")} | {None: []},
        ),
        (
            "meld",
            {"preset": "smoke"},
            {
                "roberta-base": ["protocol", "split"],
                "bert-base": ["backbone", "protocol", "split"],
                None: ["split"],
            },
        ),
        ("demo", {}, {}),
    ],
)
def test_published_scores_say_why_they_are_not_comparable(tmp_path, task, options, expected):
    study = study_with(tmp_path, {task: {"spc": HIGH}}, **options)
    study.update_plan(arms=[study.plan.arms[0].model_copy(update={"departures": ["any words"]})])
    published = report_of(study).published
    assert {score.backbone: score.differences for score in published} == expected
    assert all(score.comparable == (not score.differences) for score in published)


def test_the_papers_own_rows_stand_beside_ours(tmp_path):
    published = report_of(study_with(tmp_path, {"emotion": {"cifm": HIGH}})).published
    assert [(s.method, s.mean) for s in published if s.backbone != "bert-base"] == [
        ("cifm", 79.63),
        ("svm", 64.7),
        ("fasttext", 65.2),
        ("bilstm", 66.0),
        ("gpt-3.5", 73.23),
    ]


def test_joined_studies_are_compared_and_their_differences_named(cli, tmp_path):
    study_with(tmp_path / "a", {"meld": {"ce": LOW}})
    study_with(tmp_path / "b", {"meld": {"ce": HIGH, "spc": [*HIGH, 52]}}, preset="cpu")
    study_with(tmp_path / "c", {"meld": {"vib": HIGH}}, model="other")
    assert "--out DIR" in cli("report", "a", "b", status=2)[1]
    out, _ = cli("report", "a", "b", "c", "--out=joined")
    [found] = read_json(tmp_path / "joined/report.json")["comparisons"]
    assert (found["objective"], found["difference"]) == ("spc", 10.5)
    assert "ce is taken from a, which was named first, and not from b" in out
    assert "The number of seeds differs: ce 3; spc 4" in out
    assert "The shared setting learning_rate differs: ce 5e-05; spc 0.001" in out
    assert "meld with other" in out


def test_equal_numbers_of_trials_are_not_said_to_differ(tmp_path):
    study = study_with(tmp_path, {"meld": {"ce": LOW, "spc": HIGH}})
    arms = []
    for arm, values in zip(study.plan.arms, ([0], [0, 1]), strict=True):  # a whole grid, and half
        arms.append(arm.model_copy(update={"trials": 1, "grid": {"beta": values}}))
        study.save(study.runs[f"{arm.key}/seed-0"].model_copy(update={"stage": "trial"}))
    study.update_plan(arms=arms, baselines=[])
    report = report_of(study)
    assert [result.budget.trials for result in report.results] == [1, 1]
    assert report.notes == []


def test_only_a_benchmark_is_said_not_to_be_comparable(tmp_path):
    for task, said in (("meld", True), ("demo", False)):
        report = report_of(study_with(tmp_path / task, {task: {"ce": LOW}}, preset="cpu"))
        assert ("Not comparable" in answers.provenance(report)[-1]) == said


@pytest.mark.usefixtures("no_page")
def test_numbers_get_no_ablation_of_the_batch_entropy(tmp_path):
    for task, shown in (("meld", True), ("stsb", False)):
        study = study_with(tmp_path / task, {task: {"ce": LOW, "pc": HIGH, "spc": HIGH}})
        write_report([study], study.report_folder)
        assert ("the batch entropy" in (study.report_folder / "report.md").read_text()) == shown


def test_studies_on_other_rows_are_not_joined(cli, tmp_path):
    study_with(tmp_path / "a", {"meld": {"ce": LOW}})
    study_with(tmp_path / "b", {"meld": {"spc": HIGH}}, fingerprint="changed")
    assert "different rows for 'meld'" in cli("report", "a", "b", "--out=joined", status=2)[1]
    assert not (tmp_path / "joined").exists()
