"""A finished study that has lost a file, or part of one."""

import json
import random
import re
import shutil
from contextlib import chdir

import pandas as pd
import pytest
from support import FIXTURES, history_of, keyword_rows, read_json

import infotune
from infotune.cli import main
from infotune.study.folder import Study
from infotune.trainables.training.trainer import Trainer

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("no_page"),
    pytest.mark.xdist_group("damage"),
]

NOT_REMADE = ("study.json", "records/rows/ce/trial-*", "analyses/robustness/*/*/*/*")
MODEL = "models/rows/ce"


@pytest.fixture(scope="module")
def finished(one_layer, empty_store, tmp_path_factory):
    """A working folder with the study `study`, and an untouched copy of it in `whole`."""
    folder = tmp_path_factory.mktemp("damage")
    (folder / "runs").mkdir()
    shutil.copy(empty_store, folder / "runs")
    pd.DataFrame(keyword_rows(), columns=["text", "label", "split"]).to_csv(folder / "rows.csv")
    search = ["search", "--data=rows.csv", "--text=text", "--label=label", "--split-column=split"]
    search += ["--objective=ce", "--preset=cpu", "--trials=2", "--seeds=2", "--out=study"]
    search += ["--model", one_layer.name, "--gpus-per-trial=0", "--storage=bucket", "--keep=all"]
    search += ["--set", "epochs=2", "batch_size=64", "learning_rate=0.01"]
    with chdir(folder):
        assert main(search, in_process=True) == 0
        assert main(["analyze", "robustness", "study"], in_process=True) == 0
    shutil.copytree(folder / "study", folder / "whole")
    shutil.copytree(folder / "bucket", folder / "whole-bucket")
    return folder


@pytest.fixture
def study(finished, cli, monkeypatch):
    monkeypatch.chdir(finished)
    put_back(finished / "whole-bucket", finished / "bucket")
    return put_back(finished / "whole", finished / "study")


def put_back(whole, folder):
    shutil.rmtree(folder)
    return shutil.copytree(whole, folder)


def findings(study):
    """The report, without its lists of commands and its times."""

    def timeless(part):
        if isinstance(part, list):
            return [timeless(each) for each in part]
        if isinstance(part, dict):
            passing = re.compile("seconds|resumes|commands")
            return {name: timeless(each) for name, each in part.items() if not passing.search(name)}
        return part

    return timeless(read_json(study / "report/report.json"))


def contents(study, *folders):
    files = (file for folder in folders for file in (study / folder).rglob("*"))
    return {
        file.relative_to(study): file.read_bytes()
        for file in files
        if file.is_file() and file.name not in ("README.md", ".written.json")
    }


def assert_whole(study):
    whole = study.with_name("whole")
    assert findings(study) == findings(whole)
    assert history_of(Study.open(study)) == history_of(Study.open(whole))
    kept = ("models", "weights", "predictions", "probabilities", "data")
    assert contents(study, *kept) == contents(whole, *kept)
    cards = [(each / MODEL / "README.md").read_text() for each in (study, whole)]
    assert len({re.sub(r"takes [\d.]+ ms", "takes", card) for card in cards}) == 1


def truncate(file, rng):
    content = file.read_bytes()
    file.write_bytes(content[: rng.randrange(max(1, len(content) - 1))])


@pytest.mark.parametrize("damage", [truncate, lambda file, rng: file.unlink()], ids=["cut", "gone"])
def test_each_kind_of_file_is_made_again_or_named(study, damage, capfd):
    rng, whole, kinds = random.Random(21), study.with_name("whole"), {}
    for file in sorted(file for file in whole.rglob("[!.]*") if file.is_file()):
        name = file.relative_to(whole)
        kinds.setdefault(re.sub(r"\d+", "N", str(name)), []).append(name)
    assert {name.split("/")[0] for name in kinds} >= {
        *("analyses", "backbone", "data", "finalists", "floors", "models", "predictions"),
        *("probabilities", "records", "report", "study.json", "trials.csv", "weights"),
    }

    def status_of(*arguments):
        status = main([*arguments], in_process=True)
        err = capfd.readouterr().err
        assert status == 0 or (status == 2 and name.name in err), (name, arguments, err)
        return status

    for name in [rng.choice(names) for names in kinds.values()]:
        damage(put_back(whole, study) / name, rng)
        status_of("status", "study")
        status_of("report", "study", "--out=elsewhere")
        status_of("predict", "study", "rows.csv", "--out=labelled.csv", "--overwrite")
        status = status_of("resume", "study", "--storage=none")
        assert status == 2 * any(map(name.match, NOT_REMADE)), name
        if status == 0:
            assert_whole(study)


def test_whole_folders_are_made_again_and_the_seeds_keep_their_records(study, cli):
    for folder in ("models", "weights", "data", "finalists", "floors"):
        shutil.rmtree(study / folder)
    assert f"{MODEL} is missing" in cli("predict", "study", "rows.csv", "--out=a.csv", status=2)[1]
    assert "finalists/rows/ce/trial-1.json is missing" in cli("report", "study")[1]
    _, err = cli("resume", "study", "--storage=none")
    assert "making the missing or damaged weights/rows/ce/seed-0.safetensors" in err
    assert_whole(study)
    assert contents(study, "records") == contents(study.with_name("whole"), "records")
    assert not contents(study, "superseded")


def test_the_storage_gives_back_even_what_cannot_be_made_again(study, cli, monkeypatch):
    monkeypatch.delattr(Trainer, "step")
    (study / "records/rows/ce/trial-2.json").write_text("{")
    (study / "records/rows/ce/seed-1.json").unlink()
    (study / "predictions/rows/ce/seed-1.csv").write_text("row,label")
    (study / "weights/rows/ce/seed-0.safetensors").write_text("")
    (study.with_name("bucket") / "study/.driver").write_text('{"hol')
    cli("resume", "study")
    assert_whole(study)


@pytest.mark.parametrize(
    ("first", "is_told"),
    [({"test_metrics": {"macro_f1": 12.5}}, True), ({"temperature": None}, False)],
    ids=["another score", "an earlier format"],
)
def test_a_seed_that_does_not_repeat_itself_keeps_its_first_record(study, cli, first, is_told):
    record = study / "records/rows/ce/seed-1.json"
    original = read_json(record) | first
    record.write_text(json.dumps(original))
    predictions = study / "predictions/rows/ce/seed-1.csv"
    predictions.write_bytes(predictions.read_bytes()[:-1])
    _, err = cli("resume", "study", "--storage=none")
    assert ("seed-1 did not repeat itself exactly" in err) == is_told
    [kept] = study.glob("superseded/rows/ce/seed-1-*.json")
    assert (read_json(kept), read_json(record)["attempt"]) == (original, 1)


def test_a_lost_trial_or_measurement_is_named_with_a_way_on(study, cli):
    (study / "records/rows/ce/trial-2.json").unlink()
    (study / "analyses/robustness/rows/ce/test/seed-0.json").unlink()
    alone = ("study", "--storage=none")
    assert "trial-2.json is missing" in cli("resume", *alone, status=2)[1]
    assert "trial-2.json is missing" in cli("analyze", "robustness", *alone, status=2)[1]
    assert "infotune analyze robustness" in cli("resume", *alone, "--trials=2", status=2)[1]
    shutil.copytree(study.with_name("whole") / "records", study / "records", dirs_exist_ok=True)
    cli("analyze", "robustness", *alone)
    assert_whole(study)

    shutil.rmtree(study / "analyses/robustness")
    cli("report", "study")
    assert read_json(study / "report/report.json")["analyses"] == []


def test_a_model_needs_no_records_unless_they_choose_it(tmp_path):
    study = shutil.copytree(FIXTURES / "study-format-1", tmp_path / "study")
    (study / "records/demo/spc/._seed-0.json").write_bytes(b"\0\5\26\7")
    best = infotune.load_model(study).path
    shutil.rmtree(best)
    with pytest.raises(infotune.UsageError, match=f"{best.name} is missing.*infotune resume"):
        infotune.load_model(study)
    for record in [*study.glob("records/*/*/seed-*")]:
        record.unlink()
    with pytest.raises(infotune.UsageError, match=r"seed-0\.json is missing"):
        infotune.load_model(study)
    [other] = study.glob("models/demo/*")
    assert infotune.load_model(study, objective=other.name).path == other


def test_without_its_backbone_a_study_still_reports_unless_it_lacks_a_model(cli, store, tmp_path):
    study = shutil.copytree(FIXTURES / "study-format-1", tmp_path / "study")
    opened = Study.open(study)
    opened.update_plan(model=str(tmp_path / "gone"))
    shutil.rmtree(study / "weights")
    flags = ("study", "--tracking-uri=runs/mlflow.db")
    assert "warning: cannot make the missing or damaged weights/" in cli("resume", *flags)[1]
    (study / "models/demo/spc/config.json").write_text("{")
    assert "models/demo/spc/config.json again, since" in cli("resume", *flags, status=2)[1]
