"""Pruning, ranking and the order of runs, replayed from given learning curves."""

import pytest

from infotune.search.algorithms.arm_search import ArmSearch
from infotune.search.algorithms.asha import rungs_for
from infotune.search.algorithms.decision import Decision, carry_out
from infotune.spaces.presets import load_preset
from infotune.study.plan import Arm
from infotune.study.runs import EarlyScore, Epoch


def arm_search_of(trials, rungs=(), search_seed=0, earlier=(), margin=0):
    arm = Arm(
        task="task",
        objective="objective",
        fixed={"epochs": 20},
        grid={"beta": list(range(20))} if trials else {},
        first=None,
        trials=trials,
        rungs=rungs,
        margin=margin,
        early_margin=4,
        departures=[],
    )
    return ArmSearch(arm, search_seed, seeds=[0, 1, 2], earlier=earlier)


def next_run(arm_search):
    return arm_search.next_trial() or arm_search.next_seed()


def record(arm_search, run, epoch, finished):
    """What a dispatcher does with an epoch."""
    run.take_epoch(epoch)
    carry_out(arm_search.decide(run, finished), run)
    arm_search.observe(run)


def fail(arm_search, run, reason):
    run.fail(reason)
    arm_search.observe(run)


def play(arm_search, curve, finishes=True):
    run = next_run(arm_search)
    for number, score in enumerate(curve, 1):
        best = curve.index(max(curve[:number])) + 1
        blanks = {"losses": {}, "validation_loss": 0, "metrics": {}, "seconds": 1}
        epoch = Epoch(number=number, score=score, best_epoch=best, **blanks)
        record(arm_search, run, epoch, finished=finishes and number == len(curve))
        if run.status != "running":
            break
    return run


def rungs_of(name, **changes):
    preset = load_preset(name, has_gpu=False)
    return rungs_for((preset.settings | changes).get("epochs", 20), 0.1, preset.grace)


def test_rungs_wait_for_the_warm_up():
    assert rungs_of("paper") == [5, 10]
    assert rungs_of("cpu") == [3]
    assert rungs_of("smoke") == []
    assert rungs_of("paper", epochs=100) == [13, 26, 52]


def test_short_runs_have_rungs_within_their_first_epoch_unless_they_have_a_grace():
    assert rungs_of("practical", epochs=2) == [0.25, 0.5, 1]
    assert rungs_of("practical", epochs=4) == [0.5, 1, 2]
    assert rungs_of("practical", epochs=24) == [6, 12]
    assert rungs_for(2, warmup=0.2, grace=None) == [0.5, 1]
    assert rungs_of("paper", epochs=4) == []


def test_only_a_trial_far_behind_stops_within_its_first_epoch_and_it_cannot_win():
    arm_search = arm_search_of(4, rungs=[0.5])
    trials = [arm_search.next_trial() for _ in range(4)]
    for trial, score in zip(trials, [50, 40, 42, 37], strict=True):
        trial.early_scores.append(EarlyScore(rung=0.5, steps=9, score=score, merit=score))
        carry_out(arm_search.decide(trial, finished=False), trial)
        arm_search.observe(trial)
    assert [trial.status for trial in trials] == ["running"] * 3 + ["pruned"]
    assert [trial.validation_score for trial in trials] == [None] * 3 + [37]
    for trial in trials[:3]:
        fail(arm_search, trial, "it crashed")
    assert next_run(arm_search) is None


def test_the_best_epoch_ranks_a_trial_and_not_the_last():
    arm_search = arm_search_of(2)
    peaked, _ = play(arm_search, [50, 90, 10]), play(arm_search, [60, 70, 80])
    assert (peaked.validation_score, peaked.best_epoch) == (90, 2)
    assert next_run(arm_search).settings == peaked.settings


def test_a_failed_trial_cannot_win_or_prune_others():
    arm_search = arm_search_of(3, rungs=[2])
    for _ in range(2):
        fail(arm_search, play(arm_search, [99, 99, 99], finishes=False), "crashed")
    modest = play(arm_search, [10, 10, 11])
    assert modest.status == "completed"
    assert next_run(arm_search).settings == modest.settings


def test_no_rerun_starts_when_every_trial_failed():
    arm_search = arm_search_of(1)
    fail(arm_search, next_run(arm_search), "diverged")
    assert next_run(arm_search) is None
    assert arm_search.exhausted


def test_reruns_wait_for_the_last_trial():
    arm_search = arm_search_of(2)
    play(arm_search, [50])
    play(arm_search, [60], finishes=False)
    assert next_run(arm_search) is None
    assert not arm_search.exhausted


@pytest.mark.parametrize("trials", [0, 1])
def test_each_seed_runs_once_unpruned_and_no_trial_had_that_seed(trials):
    arm_search = arm_search_of(trials, rungs=[1])
    assert all(play(arm_search, [50, 50]).seed not in range(1000) for _ in range(trials))
    reruns = [play(arm_search, [score, score]) for score in (90, 90, 1)]
    assert [(run.seed, run.status) for run in reruns] == [(n, "completed") for n in range(3)]
    assert arm_search.exhausted


def test_a_flat_trial_below_the_median_is_pruned_at_the_rung():
    arm_search = arm_search_of(4, rungs=[2])
    runs = [play(arm_search, [score] * 4) for score in (60, 40, 49, 50)]
    assert [len(run.epochs) for run in runs] == [4, 4, 2, 4]
    assert runs[2].status == "pruned"


@pytest.mark.parametrize(("score", "status"), [(56, "completed"), (54, "pruned")])
def test_a_trial_within_the_margin_goes_on(score, status):
    arm_search = arm_search_of(3, rungs=[2], margin=5)
    for _ in range(2):
        play(arm_search, [60] * 4)
    assert play(arm_search, [score] * 4).status == status


def test_trials_that_ended_on_patience_still_count_at_later_rungs():
    arm_search = arm_search_of(3, rungs=[5])
    play(arm_search, [80, 70])
    play(arm_search, [80, 70])
    assert play(arm_search, [50] * 8).status == "pruned"


@pytest.mark.parametrize(
    ("preset", "peer", "slow"),
    [
        # SPC's published settings: emotion with roberta-base, and MELD with the two-layer BERT.
        ("paper", [73.0] * 14, [15, 15, 50.8, 64.2, 72.5, 72.9, 71.5, 71.8, 73.4, 73, 71.8, 72.7]),
        ("cpu", [22.6, 30.3, 32.1, 33.0, 31.2, 32.5], [19.2, 21.4, 27.9, 32.4, 32.5, 33.0]),
    ],
)
def test_a_slow_starter_survives_among_quick_peers(preset, peer, slow):
    arm_search = arm_search_of(4, rungs_of(preset))
    for _ in range(3):
        play(arm_search, peer)
    assert play(arm_search, slow).status == "completed"


def test_a_resumed_search_picks_what_an_undisturbed_one_would():
    def go_on(arm_search):
        while run := arm_search.next_trial():
            blanks = {"losses": {}, "validation_loss": 0, "metrics": {}, "seconds": 1}
            score = -abs(run.settings["beta"] - 13)
            record(
                arm_search, run, Epoch(number=1, score=score, best_epoch=1, **blanks), finished=True
            )
        return arm_search.trials

    whole = go_on(arm_search_of(15))
    for cut in (1, 6, 11):
        open_trial = whole[cut].model_copy(update={"status": "interrupted", "epochs": []})
        assert go_on(arm_search_of(15, earlier=[*whole[:cut], open_trial])) == whole


def test_earlier_trials_are_peers_at_the_rungs_and_an_unbeaten_winner_keeps_its_seeds():
    first = arm_search_of(2, rungs=[2])
    earlier = [play(first, [score] * 4) for score in (60, 50, 1, 1, 1)]
    arm_search = arm_search_of(3, rungs=[2], earlier=earlier)
    assert play(arm_search, [40] * 4).status == "pruned"
    assert (arm_search.drop_outdated(), arm_search.exhausted) == ([], True)


def test_at_the_time_limit_no_trial_begins_and_a_running_one_may_still_win():
    arm_search = arm_search_of(9)
    play(arm_search, [50, 50])
    running = play(arm_search, [60], finishes=False)
    arm_search.end_search(2)
    assert next_run(arm_search) is None
    record(arm_search, running, running.epochs[0].model_copy(update={"number": 2}), finished=True)
    assert (arm_search.arm.trials, arm_search.arm.trials_asked) == (2, 9)
    assert next_run(arm_search).settings == running.settings


def test_running_trials_steer_the_sampler_from_the_first_rung_on(monkeypatch):
    monkeypatch.setattr(ArmSearch, "_falls_behind", lambda arm_search, trial: False)

    def next_points(epochs, sign):
        points = []
        for seed in range(8):
            arm_search = arm_search_of(21, rungs=[3], search_seed=seed)
            for run in [arm_search.next_trial() for _ in range(6)]:
                for number in range(1, epochs + 1):
                    blanks = {"losses": {}, "validation_loss": 0, "metrics": {}, "seconds": 1}
                    score = sign * run.settings["beta"]
                    record(
                        arm_search,
                        run,
                        Epoch(number=number, score=score, best_epoch=1, **blanks),
                        False,
                    )
            points.append(arm_search.next_trial().settings["beta"])
        return points

    assert next_points(epochs=2, sign=1) == next_points(epochs=2, sign=-1)
    assert sum(next_points(epochs=3, sign=1)) > sum(next_points(epochs=3, sign=-1)) + 40


def test_a_decision_changes_no_run():
    arm_search = arm_search_of(3, rungs=[2])
    strong, _ = (play(arm_search, [60] * 4) for _ in range(2))
    weak = next_run(arm_search)
    weak.epochs = [epoch.model_copy(update={"score": 10}) for epoch in strong.epochs[:2]]
    before = weak.model_copy(deep=True)
    assert arm_search.decide(weak, finished=False) is Decision.PRUNE
    assert arm_search.decide(weak, finished=True) is Decision.COMPLETE
    assert weak == before


def test_a_sampler_that_learns_chooses_only_a_third_of_its_points_blind():
    arm_search = arm_search_of(18, rungs=[])
    assert sum(arm_search.next_trial() is not None for _ in range(18)) == 6
