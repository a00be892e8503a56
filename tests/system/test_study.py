"""A real search, with Ray and MLflow, and everything that it leaves."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import f1_score
from support import mlflow_runs, read_csv, read_json, survivors
from transformers import AutoModel, AutoTokenizer

import infotune
from infotune.config import describe
from infotune.data.builtin import load_task


@pytest.fixture
def study(searched):
    return searched[0] / "study"


@pytest.fixture
def results(study):
    report = read_json(study / "report/report.json")
    return {result["objective"]: result for result in report["results"]}


def test_trials_are_distinct_and_end_with_the_budget_or_the_grid(study):
    trials = read_csv(study / "trials.csv")
    assert Counter(trial["objective"] for trial in trials) == {"ce": 3, "cifm": 8}
    assert len({trial["settings"] for trial in trials}) == 11
    assert {trial["status"] for trial in trials} <= {"completed", "pruned"}


def test_the_best_trial_on_validation_is_rerun(study, results):
    for objective, result in results.items():
        trials = [row for row in read_csv(study / "trials.csv") if row["objective"] == objective]
        best = max(trials, key=lambda row: float(row["validation_score"]))
        assert result["settings"] == json.loads(best["settings"])
        assert result["seeds"] == [0, 1, 2, 3, 4]
        assert result["exported_seed"] == np.argmax(result["validation"]["values"])


def test_reported_scores_follow_from_the_stored_predictions(study, results):
    demo = load_task("demo")
    labels = [demo.target.names[label] for label in demo.splits["test"].labels]
    for objective, result in results.items():
        scores = []
        for seed in range(5):
            rows = read_csv(study / f"predictions/demo/{objective}/seed-{seed}.csv")
            assert [(int(row["row"]), row["label"]) for row in rows] == list(enumerate(labels))
            guesses = [row["prediction"] for row in rows]
            scores.append(100 * f1_score(labels, guesses, average="macro"))
        assert len(set(scores)) > 1
        assert result["test"]["values"] == pytest.approx(scores)
        assert result["test"]["mean"] == pytest.approx(np.mean(scores))
        assert result["test"]["std"] == pytest.approx(np.std(scores, ddof=1))


@pytest.mark.parametrize("objective", ["ce", "cifm"])
def test_the_exported_model_is_the_best_epoch_of_its_seed(study, results, objective):
    folder, result = study / "models/demo" / objective, results[objective]
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    head, demo = load_file(folder / "head.safetensors"), load_task("demo")

    @torch.no_grad()
    def predict(split):
        z = model(**tokenizer(split.texts, padding=True, return_tensors="pt")).last_hidden_state
        return (z[:, 0].relu() @ head["linear.weight"].T + head["linear.bias"]).argmax(dim=1)

    stored = read_csv(study / f"predictions/demo/{objective}/seed-{result['exported_seed']}.csv")
    names = read_json(folder / "infotune.json")["target"]["names"]
    assert [names[i] for i in predict(demo.splits["test"])] == [row["prediction"] for row in stored]
    validation = demo.splits["validation"]
    score = 100 * f1_score(validation.labels, predict(validation), average="macro")
    assert score == pytest.approx(max(result["validation"]["values"]))


def test_trials_have_no_test_score_and_leave_no_weights(study):
    records = [read_json(file) for file in study.glob("records/*/*/trial-*.json")]
    assert [record["test_score"] for record in records] == [None] * 11
    weights = sorted(file.name for file in study.glob("weights/*/*/*"))
    assert weights == sorted(f"seed-{seed}.safetensors" for seed in [*range(5)] * 2)


def test_weights_are_as_readable_as_the_other_files(study):
    assert len({file.stat().st_mode for file in study.rglob("*") if file.is_file()}) == 1


def test_no_process_is_left(searched, study):
    assert survivors(searched[0]) == []
    assert sorted(path.name for path in searched[0].iterdir()) == ["runs", "study"]
    assert read_json(study / "study.json")["status"] == "completed"


def test_every_report_names_the_preset_and_backbone(searched, study, results, tiny):
    test = results["cifm"]["test"]
    for text in (searched[1].stdout, (study / "report/report.md").read_text("utf-8")):
        assert f"{test['mean']:.2f} ± {test['std']:.2f}" in text
        assert f"Preset cpu, backbone {tiny().name}" in text.replace("\\", "")
        assert "Not comparable with the papers" not in text  # they do not have this task
    assert (results["ce"]["preset"], results["ce"]["model"]) == ("cpu", tiny().name)


def test_piped_progress_is_plain_and_the_noise_is_in_the_log(searched, study):
    progress = searched[1].stderr
    assert "cifm: 8 of 216 points" in progress
    assert " left] demo/cifm/trial-8 started" in progress
    assert "\x1b" not in progress
    assert progress.startswith("... loading PyTorch")
    *_, model, report = searched[1].stdout.splitlines()
    assert model.startswith(f"Model:  {study}/models/demo/c")
    assert report == f"Report: {study}/report/report.html"
    assert "INFO" not in progress + searched[1].stdout


def test_mlflow_mirrors_the_record(searched, study):
    client, parent, children = mlflow_runs(searched[0])
    assert (parent.info.status, len(children)) == ("FINISHED", 21)
    parent = client.get_run(parent.info.run_id)
    assert parent.data.tags["mlflow.note.content"].startswith("**On demo, use the ")
    assert parent.data.metrics["demo/tfidf-svm/test_mean"] == pytest.approx(67.25, abs=0.01)
    assert [each.dataset.name for each in parent.inputs.dataset_inputs] == ["demo"]
    assert len(parent.outputs.model_outputs) == 2
    assert len({child.data.tags["mlflow.runColor"] for child in children.values()}) == 4
    artifacts = [file.path for file in client.list_artifacts(parent.info.run_id, "report")]
    assert {"report/report.json", "report/report.md"} <= set(artifacts)
    for key, child in children.items():
        record = read_json(study / f"records/{key}.json")
        assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert child.info.run_name.startswith(
            "pruned: " * (record["status"] == "pruned")
            + "{objective} {stage} {number} on demo".format(**record)
        )
        assert child.data.tags["status"] == record["status"]
        assert child.info.status == "FINISHED"
        assert float(child.data.params["weight_decay"]) == record["settings"]["weight_decay"]
        assert child.data.metrics.get("test/score") == record["test_score"]
        expected = {"validation/macro_f1": [epoch["score"] for epoch in record["epochs"]]}
        for term in ["task", "total", *(["infonce"] if "cifm" in key else [])]:
            expected[f"train/{term}"] = [epoch["losses"][term] for epoch in record["epochs"]]
        for name, values in expected.items():
            history = client.get_metric_history(child.info.run_id, name)
            assert sorted((m.step, m.value) for m in history) == list(enumerate(values, 1))


@pytest.mark.usefixtures("no_page")
def test_train_without_ray_repeats_what_rays_reused_workers_gave(
    study, results, tiny, cli, store, tmp_path
):
    arguments = ["train", "--task=demo", "--objective=cifm", "--model", tiny().name, "--out=again"]
    arguments += [
        "--seeds=2",
        "--concurrency=1",
        "--gpus-per-trial=0",
        "--keep=best",
        "--preset=cpu",
    ]
    cli(*arguments, "--set", *describe(results["cifm"]["settings"]).split())

    [again] = read_json(tmp_path / "again/report/report.json")["results"]
    assert again["test"]["values"] == results["cifm"]["test"]["values"][:2]
    assert read_csv(tmp_path / "again/trials.csv") == []
    [kept] = (tmp_path / "again").glob("weights/*/*/*")
    assert kept.name == f"seed-{again['exported_seed']}.safetensors"
    assert kept.read_bytes() == (study / "weights/demo/cifm" / kept.name).read_bytes()


@pytest.mark.slow
def test_a_weak_trial_is_stopped_on_its_ray_worker(one_layer, store, monkeypatch, tmp_path):
    (tmp_path / "counted.py").write_text(
        "import infotune\nclass Counted(infotune.Objective):\n"
        "    def terms(self, encoder, batch):\n"
        f"        with open('{tmp_path}/steps', 'a') as file:\n"
        "            print(self.settings.learning_rate, len(batch.tokens), file=file)\n"
        "        return super().terms(encoder, batch)\n"
    )
    monkeypatch.chdir(tmp_path)
    rates = [1e-9, 0.001, 0.005, 0.01, 0.02]
    infotune.tune(
        task="demo",
        objective="counted.py:Counted",
        model=one_layer.name,
        preset="cpu",
        settings={"learning_rate": rates, "weight_decay": 0, "batch_size": 52},
        seeds=1,
        concurrency=1,
        gpus_per_trial=0,
        out="study",
    )

    trials = read_csv(tmp_path / "study/trials.csv")
    [frozen] = [t for t in trials if json.loads(t["settings"])["learning_rate"] == 1e-9]
    assert (frozen["status"], frozen["epochs"]) == ("pruned", "3")
    assert (tmp_path / "steps").read_text().count("1e-09 52") == 3 * 208 // 52
    child = mlflow_runs(tmp_path)[2][f"demo/counted/trial-{frozen['trial']}"]
    assert (child.info.status, child.data.tags["status"]) == ("FINISHED", "pruned")
