"""Whole studies with folds: what their scores stand for, and the labels that they suspect."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score
from support import KEYWORDS, in_letters, keyword_rows, read_json

import infotune
from infotune.cli import main
from infotune.study.folder import Study
from infotune.trainables.training.trainer import Trainer

pytestmark = pytest.mark.xdist_group("little data")

FLAGS = ["--concurrency=1", "--steps=16", "--set", "layers=2", "trained_layers=1"]
FLIPPED = [f"r{n}" for n in range(0, 120, 11)]


def write_rows(folder, count=120):
    rows = pd.DataFrame(keyword_rows(), columns=["text", "number", "split"])
    rows = rows.drop_duplicates("text")[:count].assign(key=[f"r{n}" for n in range(count)])
    rows["truth"] = np.array(KEYWORDS)[rows.number]
    rows["label"] = np.array(KEYWORDS)[(rows.number + rows.key.isin(FLIPPED)) % 4]
    rows["tags"] = rows.label + np.where(rows.text.str.contains("my"), ";mine", "")
    rows["coin"] = np.random.default_rng(0).choice(["heads", "tails"], count)
    rows["user"], rows["size"] = np.arange(count) // 4, rows.number + np.linspace(0, 1, count)
    rows.to_csv(Path(folder) / "rows.csv", index=False)
    return rows


@pytest.fixture(scope="module")
def searched_in_folds(tiny, empty_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("folds")
    (folder / "runs").mkdir()
    shutil.copy(empty_store, folder / "runs")
    write_rows(folder)
    flags = ["--data=rows.csv", "--id=key", "--objective=spc", "--trials=2", "--out=study"]
    with chdir(folder):
        assert main(["search", *flags, "--model", tiny().name, *FLAGS], in_process=True) == 0
    return folder


@pytest.fixture
def rows(searched_in_folds, cli, tmp_path):
    """The study, copied into the working folder."""
    shutil.copytree(searched_in_folds, tmp_path, dirs_exist_ok=True)
    return write_rows(tmp_path)


@pytest.fixture
def train(cli, tiny, store, no_page):
    def call(*flags, out="s", status=0):
        own = ["--objective=ce", "--model", tiny().name, "--out", out]
        cli("train", *own, *flags, *FLAGS, status=status)
        return read_json(Path(out) / "report/report.json")

    return call


def stored(key, study="study"):
    return pd.read_csv(f"{study}/predictions/rows/{key}.csv")


def macro_f1(found):
    return 100 * f1_score(found.label, found.prediction, average="macro")


def test_every_row_is_scored_once_and_the_report_says_how(rows, cli):
    report, study = read_json(Path("study/report/report.json")), Study.open(Path("study"))
    [model], found = report["models_to_use"], stored("model-to-use")
    assert model["out_of_fold"]
    assert sorted(found.id) == sorted(rows.key)
    later = found[~found.id.isin(stored("ce/seed-4").id)]
    assert model["test_score"] == pytest.approx(min(macro_f1(found), macro_f1(later)))
    assert model["interval"][0] < model["test_score"] < model["interval"][1]
    for result in report["results"]:
        seeds = pd.concat(stored(f"{result['objective']}/seed-{seed}") for seed in range(5))
        assert sorted(seeds.id) == sorted(rows.key)
        assert result["test"]["mean"] == pytest.approx(macro_f1(seeds))
    assert all(run.best_epoch == len(run.epochs) for run in study.runs.values())
    assert report["comparisons"][0]["covers"] == ["seeds", "rows"]
    out = cli("report", "study")[0]
    assert "Its out-of-fold macro F1 is " in out
    assert "too few rows" in out
    for command in ("list", "status"):
        assert cli(command, "study")[0].count(" out of fold") == len(report["results"])
    texts = [file.read_text("utf-8") for file in Path("study").glob("[mr]*/**/*.md")]
    for text in [out, Path("study/report/report.html").read_text("utf-8"), *texts]:
        assert "test rows" not in text.partition("Scores are the mean")[0]
        assert "test score" not in text.partition("Scores are the mean")[0]
        assert "Validation alone chose the members" not in text
    for file in ("report/report.html", "report/report.md", "models/rows/ensemble/README.md"):
        assert "These same rows chose the members" in Path("study", file).read_text("utf-8")


def test_a_run_is_scored_only_on_rows_that_it_has_not_trained_on(train, monkeypatch):
    write_rows(".")
    seen, decide = {}, Trainer.decide

    def watched(self):
        parts = self.data.train, self.data.validation
        seen[self.seed] = [
            {tuple(each.tokens.take([n]).ids) for n in range(len(each.labels))} for each in parts
        ]
        assert all(each.tokens.states is not None for each in parts)
        return decide(self)

    monkeypatch.setattr(Trainer, "decide", watched)
    report = train("--data=rows.csv", "--baselines=none")
    every = set.union(*(own for _, own in seen.values()))
    assert all(learnt == every - own for learnt, own in seen.values())
    assert sum(len(own) for _, own in seen.values()) == len(every)
    assert [each["weight"] for each in report["models_to_use"][0]["members"]] == [0.2] * 5


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--no-ensemble"]])
def test_labels_drawn_at_random_get_no_good_score(train, flags):
    write_rows(".")
    report = train("--data=rows.csv", "--label=coin", "--objective=spc", *flags)
    [model] = report["models_to_use"]
    assert model["interval"][0] < 50
    assert not model["beats_constant"]
    assert all(each["test_score"] < 60 for each in report["floors"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ["--label=size", "--metric=rmse", "--folds=3", "--seeds=4"],
        ["--label=tags", "--label-separator=;", "--metric=roc_auc", "--group=user", "--seeds=2"],
        ["--metric=roc_auc", "--text-pair=coin", "--seeds=1", "--baselines=frozen"],
    ],
)
def test_each_kind_of_task_is_scored_out_of_fold_and_compared_with_its_previous_study(train, flags):
    write_rows(".", 100)
    first = train("--data=rows.csv", *flags)
    write_rows(".")
    report = train("--data=rows.csv", *flags, "--previous=s", out="again")
    assert all(each["models_to_use"][0]["out_of_fold"] for each in (first, report))
    assert report["previous"]["verdict"] == "inconclusive"


@pytest.mark.slow
def test_with_a_test_split_the_folds_choose_and_the_saved_model_is_scored(train, cli):
    report = train("--task=demo", "--folds=5")
    [model], test = report["models_to_use"], Study.open(Path("s")).rows_file("demo")
    assert not model["out_of_fold"]
    found = json.loads(cli("evaluate", "s", test, "--json")[0])
    assert found["score"] == pytest.approx(model["test_score"])
    Path("s/weights/demo/ce/seed-2.safetensors").unlink()
    cli("resume", "s")
    assert read_json(Path("s/report/report.json"))["models_to_use"] == [model]


@pytest.mark.slow
def test_folds_whose_every_layer_is_trained_are_all_members(cli, tiny, store, no_page):
    flags = ["--task=demo", "--folds=2", "--seeds=2", "--objective=ce", "--baselines=none"]
    cli("train", *flags, "--model", tiny().name, "--out=s", *FLAGS[:-1], "trained_layers=all")
    model, test = infotune.load_model("s"), pd.read_json("s/data/demo.jsonl", lines=True)
    assert len(read_json(model.path / "infotune.json")["coefficients"]) == 2
    assert model.predict(test) == [*pd.read_csv("s/predictions/demo/model-to-use.csv").prediction]
    cli("export", "s", "--format=onnx", "--out=onnx")


@pytest.mark.slow
def test_classes_of_a_single_text_lower_the_score_by_their_share(train):
    rows = write_rows(".")
    rows.loc[rows.index[:30], "truth"] = [f"rare {in_letters(n)}" for n in range(30)]
    rows.to_csv("rows.csv")
    [model] = train("--data=rows.csv", "--label=truth", "--metric=accuracy")["models_to_use"]
    found = stored("model-to-use", "s")
    assert (len(found), (found.label == found.prediction).mean()) == (90, 1)
    assert model["test_score"] == model["interval"][1] == pytest.approx(75)


@pytest.mark.slow
def test_the_fewest_rows_still_give_a_model(train):
    texts = [f"{KEYWORDS[n % 2]} {in_letters(n)}" for n in range(4)]
    pd.DataFrame({"text": texts, "label": [*"abab"]}).to_csv("rows.csv")
    [model] = train("--data=rows.csv")["models_to_use"]
    assert model["interval"][0] < 40
    assert len(infotune.load_model("s").predict(texts)) == 4


@pytest.mark.slow
def test_wrong_labels_lead_the_suspects_and_can_be_corrected(rows, cli, tiny):
    found = infotune.load_study("study").suspect_labels()
    assert [*found] == ["id", "text", "label", "suggested", "confidence"]
    assert found.confidence.is_monotonic_decreasing
    assert sorted(found.id[: len(FLIPPED)]) == sorted(FLIPPED)
    pd.testing.assert_frame_equal(pd.read_csv(file := "study/report/suspect_labels.csv"), found)
    assert not [*Path("runs").rglob("*suspect*")]
    out = cli("report", "study")[0]
    assert f"{len(found)} have a suspect label" in out
    assert "correcting these is likely to help more" in out

    found.assign(label=rows.set_index("key").truth[found.id].to_numpy()).to_csv(file, index=False)
    cli("report", "study")  # which keeps an edited file
    [command] = [line.split() for line in out.splitlines() if "--data rows.csv," in line]
    out, err = cli(*command[1:], "--out=again", "--previous=study", "--seeds=2")
    assert f"corrects {len(FLIPPED)} labels" in err
    assert "more labels are likely to help more" in out
    report = read_json(Path("again/report/report.json"))
    assert report["models_to_use"][0]["test_score"] > 95
    assert report["previous"]["rows"] == 48


@pytest.mark.slow
def test_a_single_split_has_suspects_from_its_linear_baseline_or_else_from_its_seeds(train):
    rows = write_rows(".")
    [found] = train("--data=rows.csv", "--id=key", "--folds=1")["suspect_labels"]
    assert found["checked"] == len(rows)
    assert infotune.load_study("s").suspect_labels().id[: len(FLIPPED)].isin(FLIPPED).mean() > 0.9
    flags = ["--data=rows.csv", "--folds=1", "--baselines=none", "--no-ensemble", "--seeds=1"]
    report = train(*flags, out="bare")
    counts = report["studies"][0]["tasks"]["rows"]["rows"]
    assert report["suspect_labels"][0]["checked"] == counts["validation"] + counts["test"]


@pytest.mark.slow
def test_nothing_takes_the_rows_that_were_learnt_for_a_test(rows, cli):
    assert json.loads(cli("evaluate", "study", "rows.csv", "--json")[0])["seen_rows"] == len(rows)
    out = cli("export", "study", "--format=transformers", "--out=exported")[0]
    assert "120 training rows" in out
    assert "test score" not in out
    assert "model-index" not in Path("exported/README.md").read_text("utf-8")
    assert "has no test split" in cli("analyze", "robustness", "study", status=2)[1]
    cli("analyze", "sensitivity", "study", "--vary=beta=1", "--objective=spc", "--seeds=1")


@pytest.mark.slow
@pytest.mark.parametrize(
    "lost", ["data/rows.jsonl", "predictions/rows/ce/seed-1.csv", "suspects/rows.json"]
)
def test_a_damaged_file_is_made_again(rows, cli, lost):
    before = (file := Path("study", lost)).read_bytes()
    file.write_bytes(b"".join(before.splitlines(keepends=True)[:-2]))
    assert "damaged" in cli("report", "study", status=2)[1]
    cli("resume", "study")
    assert file.read_bytes() == before


def test_patience_keeps_a_single_split(cli, tiny):
    write_rows(".")
    flags = ["train", "--data=rows.csv", "--model", tiny().name, "--dry-run", "--set", "patience=2"]
    assert "folds" not in cli(*flags)[0]
    assert "Leave out patience" in cli(*flags, "--folds=5", status=2)[1]
