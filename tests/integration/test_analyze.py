"""`infotune analyze`, with a real MLflow, each analysis against something known."""

import csv
import io
import shutil
import signal
from contextlib import chdir, redirect_stderr

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.spatial.distance import pdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, f1_score, silhouette_score
from support import (
    KEYWORDS,
    compiled,
    keyword_rows,
    mlflow_runs,
    needs_latex,
    read_csv,
    read_json,
    signal_after_epochs,
    trainer_for,
)
from transformers import AutoModel, AutoTokenizer

from infotune.analyses import ANALYSES
from infotune.cli import main
from infotune.data.builtin import load_task
from infotune.reports import writing
from infotune.reports.data.groups import comparison_groups
from infotune.search.driver.lifecycle import Callbacks
from infotune.study.folder import Study

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("analyses")]
OBJECTIVES = ("ce", "spc")
# Of 208 rows, 99.9% round to all and 0.1% to none, so those two runs must repeat the study.
LOW_DATA = ["analyze", "low-data", "study", "--levels=10,99.9"]


def write_rows(file, rows):
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)


def contents(folder, parts=("records", "weights", "models", "predictions")):
    files = (file for part in parts for file in (folder / part).rglob("[!.]*") if file.is_file())
    return {file.relative_to(folder): file.read_bytes() for file in files}


@pytest.fixture(scope="module")
def analysed(tiny, tmp_path_factory):
    """A working folder whose `study` has every analysis; its files before; the cut-off run."""
    folder = tmp_path_factory.mktemp("analysed")
    rows = list(load_task("demo").records())
    test = [row for row in rows if row["split"] == "test"]
    # In another order and case, with one of the study's labels swapped for a strange one.
    names = {"product": "weather"}
    other = [(row["text"], names.get(row["label"], row["label"].upper())) for row in test[::-1]]
    write_rows(folder / "other.csv", [("words", "label"), *other])
    # Each text repeats the word that gives its label, so any encoder keeps them apart.
    words = [
        (f"{KEYWORDS[label]} " * len(text.split()), KEYWORDS[label], label % 2, split)
        for text, label, split in keyword_rows()
    ]
    write_rows(folder / "words.csv", [("text", "label", "size", "split"), *words])
    (folder / "size.yaml").write_text(
        "data: words.csv\nlabel: size\nsplit_column: split\nkind: regression\nmetric: pearson\n"
        "keep_overlap: true\n"
    )

    def call(*arguments, status=0):
        with chdir(folder), redirect_stderr(io.StringIO()) as messages:
            assert main(arguments, in_process=True) == status, messages.getvalue()
        return messages.getvalue()

    train = ["train", "--task=demo", "--objective=ce,spc", "--preset=cpu", "--seeds=2"]
    settings = ["--set", "batch_size=16", "learning_rate=0.01", "epochs=5", "beta=0.001"]
    call(*train, *settings, f"--model={tiny(layers=2).name}", "--out=study", "--gpus-per-trial=0")
    before = contents(folder / "study")

    with signal_after_epochs(7, signal.SIGTERM):
        cut = call(*LOW_DATA, "--concurrency=1", status=130), Study.open(folder / "study")
    for arguments in (
        LOW_DATA[1:],
        ["label-noise", "study", "--levels=0.1,100"],
        ["ood", "study", "--target=other.csv", "--text=words"],
        ["robustness", "study", "--levels=0.5,2"],
        [
            "transfer",
            "study",
            "--target=words.csv,size.yaml",
            "--split-column=split",
            "--keep-overlap",
        ],
        ["representation", "study"],
        ["sensitivity", "study", "--vary", "beta=1", "max_tokens=8", "--seeds=1"],
    ):
        with pytest.MonkeyPatch.context() as patch:
            if arguments[0] != "sensitivity":  # the last page has the plots of all
                patch.setattr(writing, "render_page", lambda report, groups: "")
            call("analyze", *arguments, "--concurrency=1")
    return folder, before, cut


@pytest.fixture
def study(analysed):
    return Study.open(analysed[0] / "study")


def found(study, name):
    """Each seed's values, by objective, series and level."""
    results = read_json(study.path / f"analyses/{name}.json")["results"]
    return {(cell["objective"], cell["series"], cell["level"]): cell["values"] for cell in results}


def own_scores(study, objective):
    return [study.runs[f"demo/{objective}/seed-{seed}"].test_score for seed in (0, 1)]


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(
    ("name", "harmless", "own", "harmful"),
    [("low-data", 99.9, 100, 10), ("label-noise", 0.1, 0, 100)],
)
def test_all_rows_and_no_noise_give_the_studys_scores(
    study, objective, name, harmless, own, harmful
):
    values, expected = found(study, name), own_scores(study, objective)
    assert values[objective, "test", harmless] == values[objective, "test", own] == expected
    assert np.mean(values[objective, "test", harmful]) < np.mean(expected) - 10


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_fast_gradient_noise_hurts_more_than_random_noise(study, objective):
    values = found(study, "robustness")
    for series in ("gaussian", "fast-gradient"):
        assert values[objective, series, 0] == pytest.approx(own_scores(study, objective))
    for norm in (0.5, 2):
        aimed, blind = (values[objective, series, norm] for series in ("fast-gradient", "gaussian"))
        assert np.all(np.less(aimed, blind))


def test_every_analysis_resamples_the_same_rows_as_the_study(study):
    compared = {
        name: read_json(study.path / f"analyses/{name}.json")["comparisons"] for name in ANALYSES
    }
    # A comparison in which nothing varies has no test.
    tested = [each for some in compared.values() for each in some if each["p_value"] is not None]
    assert tested
    assert all("rows" in each["covers"] for each in tested)
    [group] = comparison_groups([study])
    unchanged = {("robustness", 0), ("low-data", 99.9), ("label-noise", 0.1)}
    for entry in group.entries:
        same = [
            measurement.resampled
            for run in study.analysis_runs.values()
            for measurement in run.readings
            if (run.objective, run.seed) == (entry.name, 0)
            and (run.analysis, measurement.level) in unchanged
        ]
        assert np.array(same) == pytest.approx(np.tile(entry.sample.resampled[0], (4, 1)), abs=0.01)


def test_ood_is_the_mean_f1_of_the_shared_labels(study):
    shared = ["account", "billing", "delivery"]
    for objective in OBJECTIVES:
        for seed, value in enumerate(found(study, "ood")[objective, "test", "other"]):
            rows = read_csv(study.path / f"predictions/demo/{objective}/seed-{seed}.csv")
            pairs = [(row["label"], row["prediction"]) for row in rows if row["label"] in shared]
            expected = f1_score(*zip(*pairs, strict=True), labels=shared, average="macro")
            assert value == pytest.approx(100 * expected)
    [note] = read_json(study.path / "analyses/ood.json")["notes"]
    assert note["text"].startswith(f"other: {len(pairs)} of {len(rows)} test rows")


def test_the_representations_figures_are_scipys_and_scikit_learns(study):
    folder, test = study.path / "models/demo/ce", load_task("demo").splits["test"]
    inputs = AutoTokenizer.from_pretrained(folder)(test.texts, padding=True, return_tensors="pt")
    head = load_file(folder / "head.safetensors")
    with torch.no_grad():
        z = AutoModel.from_pretrained(folder)(**inputs).last_hidden_state[:, 0]
    outputs = (z.relu() @ head["linear.weight"].T + head["linear.bias"]).numpy()
    unit = (z / z.norm(dim=1, keepdim=True)).numpy()
    clusters = KMeans(4, n_init=10, random_state=0).fit_predict(outputs)
    expected = {
        "uniformity": np.log(np.exp(-2 * pdist(unit, "sqeuclidean")).mean()),
        "silhouette": silhouette_score(outputs, clusters),
        "adjusted-rand": adjusted_rand_score(test.labels, clusters),
    }
    seed, values = read_json(folder / "infotune.json")["seed"], found(study, "representation")
    ours = {name: values["ce", name, None][seed] for name in expected}
    assert ours == pytest.approx(expected, abs=1e-4)


def test_transfer_learns_classes_and_numbers_and_averages_its_targets(study):
    values = found(study, "transfer")
    for objective in OBJECTIVES:
        for head in ("linear", "convolutional"):
            words, size = values[objective, head, "words"], values[objective, head, "size"]
            average = values[objective, head, "average of all"]
            assert average == pytest.approx(np.mean([words, size], axis=0))
            assert min(words) > 90  # guessing scores 25
        assert min(values[objective, "convolutional", "size"]) > 90  # and here 0


def test_sensitivity_changes_one_setting_and_never_sees_the_test_split(study, tiny):
    values = found(study, "sensitivity")
    trainer = trainer_for(tiny(layers=2), "spc", batch_size=16, epochs=5, beta=1)
    while not trainer.finished:
        trainer.run_epoch()
    assert values["spc", "beta", 1] == [max(epoch.score for epoch in trainer.epochs)]
    assert values["spc", "beta", 0.001] == [study.runs["demo/spc/seed-0"].validation_score]
    assert values["ce", "max_tokens", 8] != values["ce", "max_tokens", 128]
    assert len(values) == 6
    assert {p.test_score for p in study.analysis_runs.values() if p.analysis == "sensitivity"} == {
        None
    }


def test_the_study_itself_is_untouched(analysed, study):
    assert contents(study.path) == analysed[1]
    assert study.manifest.status == "completed"
    assert not (study.path / "checkpoints").exists()


def test_an_interrupted_analysis_goes_on_where_it_was(analysed, study):
    message, then = analysed[2]
    assert "To resume: infotune analyze low-data study --levels 10,99.9" in message
    assert then.manifest.status == "completed"
    assert {"completed", "waiting"} <= {run.status for run in then.analysis_runs.values()}
    for (
        key,
        run,
    ) in then.analysis_runs.items():  # an epoch's record holds its time, so none ran twice
        assert study.analysis_runs[key].epochs[: len(run.epochs)] == run.epochs


@pytest.mark.usefixtures("no_page")
def test_ray_gives_the_same_figures_across_an_interruption(one_layer, cli, store, tmp_path):
    train = ["train", "--task=demo", "--objective=ce", "--preset=cpu", "--seeds=2", "--out=study"]
    cli(*train, "--model", one_layer.name, "--gpus-per-trial=0", "--set", "batch_size=52")
    folder, twin = tmp_path / "study", shutil.copytree(tmp_path / "study", tmp_path / "twin")
    changed, seen = Callbacks.changed, set()

    def stop_in_the_second_run(callbacks, run):
        changed(callbacks, run)
        seen.add(run.status)  # which seed goes first depends on how long each took
        if "completed" in seen and run.status == "running" and len(run.epochs) == 2:
            signal.raise_signal(signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Callbacks, "changed", stop_in_the_second_run)
        cli(*LOW_DATA, "--concurrency=1", "--checkpoint-every=0s", ray=True, status=130)
    statuses = {run.status for run in Study.open(folder).analysis_runs.values()}
    assert statuses == {"completed", "interrupted", "waiting"}
    cli(*LOW_DATA)
    cli("analyze", "robustness", "study", "--levels=0.5", "--concurrency=1", ray=True)
    for name, levels in (("low-data", LOW_DATA[-1]), ("robustness", "--levels=0.5")):
        cli("analyze", name, "twin", levels)
        assert found(Study.open(folder), name) == found(Study.open(twin), name)


def test_a_finished_analysis_runs_nothing_again(study, cli):
    plan, _ = cli("analyze", "low-data", study.path, "--levels=10,20", "--dry-run")
    assert "8 runs; 4 have ended, and are kept" in plan
    assert "at most 20 epochs" in plan
    plan, _ = cli("analyze", "low-data", study.path, "--objective=spc", "--seeds=1", "--dry-run")
    assert ("4 runs\n" in plan, "demo/ce" in plan) == (True, False)


def test_mlflow_has_each_run_once_with_its_readings(analysed, study):
    client, parent, children = mlflow_runs(analysed[0])
    assert children.keys() == study.runs.keys() | study.analysis_runs.keys()
    assert {run.info.status for run in [parent, *children.values()]} == {"FINISHED"}
    logged = children["analyses/robustness/demo/ce/test/seed-1"].data.metrics
    assert logged["robustness/gaussian/0_5"] == found(study, "robustness")["ce", "gaussian", 0.5][1]
    run_id = children["analyses/low-data/demo/ce/99.9-percent/seed-1"].info.run_id
    assert [m.step for m in client.get_metric_history(run_id, "validation/score")] == [
        1,
        2,
        3,
        4,
        5,
    ]
    files = {file.path for file in client.list_artifacts(parent.info.run_id, "analyses")}
    assert files == {f"analyses/{name}.json" for name in ANALYSES}


def test_the_report_has_a_table_and_a_plot_of_each_and_is_rebuilt_alike(study, cli, tmp_path):
    copy = shutil.copytree(study.path, tmp_path / "study")
    shutil.rmtree(copy / "report")
    cli("report", copy)
    assert contents(copy, ["report"]) == contents(study.path, ["report"])
    page = (copy / "report/report.html").read_text("utf-8")
    parts = page[page.index("<summary>Out of distribution") :].split("<summary>")[1:-1]
    assert [("<svg" in part, "<table" in part) for part in parts] == [(True, True)] * 7
    assert [a["analysis"] for a in read_json(copy / "report/report.json")["analyses"]] == [
        *ANALYSES
    ]


@needs_latex
def test_the_latex_with_every_analysis_compiles(study, tmp_path):
    shutil.copy(study.report_folder / "report.tex", tmp_path)
    assert (tmp_path / "report.tex").read_text().count(r"\begin{table}") == 8
    assert "Overfull" not in compiled(tmp_path, "report.tex")


def test_changed_rows_are_measured_again_and_damaged_weights_are_named(
    analysed, cli, store, tmp_path
):
    copy = shutil.copytree(analysed[0] / "study", tmp_path / "study")
    lines = (analysed[0] / "other.csv").read_text().splitlines()
    (tmp_path / "other.csv").write_text("\n".join(lines[:-9]))
    (copy / "weights/demo/ce/seed-0.safetensors").write_bytes(b"cut")
    (copy / "weights/demo/spc/seed-0.safetensors").unlink()  # as under --keep best
    flags = [
        "--target=other.csv",
        "--text=words",
        "--tracking-uri=runs/mlflow.db",
        "--concurrency=1",
    ]
    out, err = cli("analyze", "ood", "study", *flags, status=1)
    assert "4 earlier measurements had other rows" in err
    assert len(list(copy.glob("superseded/analyses/ood/demo/*/other/*.json"))) == 4
    assert "demo/spc has the weights of 1 of 2 seeds" in err
    assert "1 of 3 runs failed" in err
    assert "weights/demo/ce/seed-0.safetensors is damaged" in out
    results = read_json(copy / "analyses/ood.json")["results"]
    assert [cell["seeds"] for cell in results] == [[1], [1]]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("transfer", "needs a task to transfer to"),
        ("transfer --target demo", "is what the encoder was tuned on"),
        ("transfer --target emotoin", "Did you mean 'emotion'"),
        ("ood --target demo", "is what demo was tested on"),
        ("ood --target words.csv", "shares 1 label with"),
        ("ood --target size.yaml", "demo is classification, and size is not"),
        ("ood --target other.csv", "no column 'text'"),
        ("ood --target demo --text words", "goes with a --target that is your own data"),
        ("ood --target other.csv --metric accuracy", "--metric is for transfer"),
        ("low-data --target demo", "--target is for ood and transfer"),
        ("low-data --levels 120", "over 100 percent"),
        ("low-data --levels 0.2,0.4", "Write 20 for 0.2"),
        ("low-data --levels 0.1", "is too few"),
        ("robustness --levels nan", "a finite number"),
        ("robustness --seeds 3", "the study has 2 seeds."),
        ("robustness --objective cifm", "Choose from: ce, spc"),
        ("robustness --task meld", "Choose from: demo"),
        ("sensitivity --vary bta", "Did you mean 'beta'"),
        ("sensitivity --vary dropout", "'dropout' has no grid"),
        ("sensitivity --vary dropout=2", "dropout=2 is not allowed"),
        ("sensitivity --vary max_tokens=999", "max_tokens=130"),
    ],
)
def test_a_mistake_is_told_and_changes_nothing(analysed, cli, monkeypatch, arguments, words):
    monkeypatch.chdir(analysed[0])
    before = (analysed[0] / "study/study.json").read_bytes()
    name, *flags = arguments.split()
    assert words in cli("analyze", name, "study", *flags, status=2)[1]
    assert (analysed[0] / "study/study.json").read_bytes() == before
