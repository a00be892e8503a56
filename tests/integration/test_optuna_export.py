import shutil

import pytest
from matplotlib import pyplot
from optuna.visualization import matplotlib as plots
from support import FIXTURES, study_with

import infotune
from infotune.study.folder import Study


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_the_trials_are_the_studys_and_optuna_can_plot_them(searched):
    study = infotune.load_study(searched[0] / "study")
    converted, ours = study.to_optuna(objective="cifm"), study.trials.query("objective == 'cifm'")
    assert [trial.value for trial in converted.trials] == list(ours.validation_score)
    assert [trial.params["beta"] for trial in converted.trials] == list(ours.beta)
    assert [len(trial.intermediate_values) for trial in converted.trials] == list(ours.epochs_run)
    [settings] = study.results.query("objective == 'cifm'").settings
    assert converted.best_params.items() < settings.items()

    dots, *_ = plots.plot_optimization_history(converted).collections
    complete = [trial.value for trial in converted.trials if trial.state.name == "COMPLETE"]
    assert list(dots.get_offsets()[:, 1]) == complete
    assert len(plots.plot_slice(converted)) == 5
    assert len(plots.plot_intermediate_values(converted).lines) == 8
    assert len(plots.plot_param_importances(converted).patches) == 5
    pyplot.close("all")


@pytest.mark.parametrize(
    ("status", "state"), [("pruned", "PRUNED"), ("failed", "FAIL"), ("interrupted", "RUNNING")]
)
def test_each_status_has_its_state_and_a_pruned_winner_stays_the_best(tmp_path, status, state):
    record = Study.open(shutil.copytree(FIXTURES / "study-format-2", tmp_path / "study"))
    trials = [record.runs[f"topics/vib/trial-{number}"] for number in (1, 2)]
    loser, winner = sorted(trials, key=lambda trial: trial.validation_score)
    loser.status, winner.status = status, "pruned"
    for trial in trials:
        record.save(trial)
    converted = infotune.load_study(record.path).to_optuna("topics", "vib")
    assert converted.best_trial.user_attrs == {"trial": winner.number, "status": "pruned"}
    assert converted.trials[loser.number - 1].state.name == state
    assert converted.best_trial.distributions["learning_rate"].log


def test_the_search_must_be_named_and_exist(tmp_path):
    study = infotune.load_study(FIXTURES / "study-format-2")
    with pytest.raises(infotune.UsageError, match="give objective=, since the study has several"):
        study.to_optuna("topics")
    with pytest.raises(infotune.UsageError, match="Did you mean 'topics'"):
        study.to_optuna("topic", "vib")
    trained = study_with(tmp_path / "study", {"demo": {"ce": [50]}})
    with pytest.raises(infotune.UsageError, match="no search to convert"):
        infotune.load_study(trained.path).to_optuna()
