"""The order in which a sweep trains, with made-up scores in the place of training."""

import math
from dataclasses import replace

import pytest

from geolip_experiments.config import load_config
from geolip_experiments.preparation import Setup
from geolip_tuning.results.leaderboard import Leaderboard, TrialResult
from geolip_tuning.scheduling.queue import TrialQueue
from geolip_tuning.space import Space
from geolip_tuning.storage.database import Database
from geolip_tuning.storage.ledger import Ledger

EPOCHS = 9
RATES = {"train.lr": {"low": 1e-4, "high": 1e-1, "log": True}}


@pytest.fixture(scope="module")
def setup():
    return Setup.load(load_config("smoke"))


@pytest.fixture
def open_queue(setup, tmp_path):
    database = Database(f"sqlite:///{tmp_path}/study.db", "made-up", "busy")

    def make(slots=1, earlier=(), **sweep):
        own = {f"sweep.{key}": value for key, value in ({"space": RATES} | sweep).items()}
        config = load_config("smoke", {"name": "made-up", "train.epochs": EPOCHS} | own)
        space = Space(replace(setup, config=config))
        study = Ledger(database, space)
        if earlier:
            study.inherit(earlier)
        return TrialQueue(Ledger(database, space), lambda: slots)

    yield make
    database.close()


def near(rate, best=0.02):
    return 1 / (1 + abs(math.log(rate / best)))


def run(queue, score=lambda s: near(s["train.lr"]), seconds=lambda s: 1, turns=1000):
    """Returns each epoch that was trained, as the trial's number and the epoch's."""
    study, trained = queue.study, []
    for _ in range(turns):
        if not queue.fill():
            for trial in queue.outranked():
                study.finish(replace(trial, state="PRUNED"))
            break
        trial = study.take()
        number, value = trial.number, score(trial.settings)
        size = trial.settings.get("model.n_anchors", 1)
        for epoch in range(trial.epochs + 1, EPOCHS + 1):
            trained.append((number, epoch))
            curve = [value * n / EPOCHS for n in range(1, epoch + 1)]
            so_far = {"value": curve[-1], "curve": curve, "epochs": epoch, "loss": 1.0}
            trial = study.update(number, seconds=seconds(trial.settings), parameters=size, **so_far)
            if epoch == EPOCHS or (
                study.report(number, epoch, curve[-1]) and queue.may_prune(trial)
            ):
                study.finish(replace(trial, state="COMPLETE" if epoch == EPOCHS else "PRUNED"))
                break
            if queue.must_pause(trial):
                study.pause(number)
                break
        queue.proposer.learn(study.results[number])
    return trained


def test_asha_trains_the_best_whole_and_goes_on_across_launches(open_queue):
    settings = {"pruner": "asha", "sampler": "random", "trials": 27}
    trained = run(first := open_queue(**settings), turns=12)
    paused = first.study.numbers("PAUSED")
    second = open_queue(**settings)
    assert second.study.numbers("PAUSED") == paused != []
    trained += run(second)

    trials = second.study.trials()
    assert sorted(trained) == [(t.number, e) for t in trials for e in range(1, t.epochs + 1)]
    assert {(t.state, t.epochs) for t in trials} == {("PRUNED", 1), ("PRUNED", 3), ("COMPLETE", 9)}
    assert len(trials) == 27 and len(trained) < 27 * EPOCHS / 2
    assert max(trials, key=lambda t: near(t.settings["train.lr"])).state == "COMPLETE"


@pytest.mark.parametrize("trials", [1, 2, 4])
def test_asha_finishes_a_trial_however_few_there_are(open_queue, trials):
    run(queue := open_queue(pruner="asha", trials=trials))
    assert queue.study.numbers("COMPLETE") and all(t.finished for t in queue.study.trials())


@pytest.mark.parametrize("pruner", ["asha", "median"])
def test_two_objectives_are_pruned_but_not_off_their_front(open_queue, pruner):
    space = RATES | {"model.n_anchors": [4, 8, 16]}
    sweep = {"second_objective": "parameters", "sampler": "random", "trials": 24}
    queue = open_queue(pruner=pruner, space=space, **sweep)
    run(queue, lambda s: s["model.n_anchors"] + near(s["train.lr"]))
    assert queue.study.numbers("PRUNED")
    assert [trial.parameters for trial in queue.study.leaderboard().front] == [16, 8, 4]


def test_patience_ends_a_search_that_has_stopped_improving(open_queue):
    scores = iter([0.1, 0.1, 0.5, 0.4, 0.5, 0.3, 0.9])
    run(queue := open_queue(pruner="none", patience=3, trials=50), lambda _: next(scores))
    assert len(queue.study.results) == 6
    assert not open_queue(pruner="none", patience=3, trials=50).fill()


def test_an_added_trial_runs_once_and_whole_past_the_budget(open_queue):
    run(open_queue(pruner="asha", trials=6))
    for _ in range(2):
        open_queue(pruner="asha", trials=6).add({"train.lr": 1e-9})
    launch = open_queue(pruner="asha", trials=6)
    assert run(launch) == [(6, epoch) for epoch in range(1, EPOCHS + 1)]


@pytest.mark.parametrize("sampler", ["prior", "tpe"])
def test_a_sweep_begins_with_what_an_earlier_one_taught(open_queue, sampler):
    rates = sorted((10 ** (-n / 8) for n in range(4, 32)), key=near, reverse=True)
    earlier = [TrialResult(n, {"train.lr": r}, value=near(r)) for n, r in enumerate(rates)]
    narrower = {"train.lr": {"low": 1e-6, "high": 0.02, "log": True}}
    run(queue := open_queue(earlier=earlier, space=narrower, sampler=sampler, trials=8))
    tried = [trial.settings["train.lr"] for trial in queue.study.trials()]
    assert tried[:2] == pytest.approx([rates[0], 0.02])  # the second was out of range
    assert sum(rate > 2e-3 for rate in tried[3:]) >= 3  # by chance, a quarter would be


def test_a_search_with_two_objectives_learns_from_an_earlier_one_too(open_queue):
    rates = sorted((10 ** (-n / 8) for n in range(14, 48)), key=near, reverse=True)
    done = {"state": "COMPLETE", "seconds": EPOCHS}
    earlier = [TrialResult(n, {"train.lr": r}, value=near(r), **done) for n, r in enumerate(rates)]
    sweep = {"sampler": "tpe", "second_objective": "seconds", "pruner": "none", "trials": 30}
    wide = {"train.lr": {"low": 1e-6, "high": 0.02, "log": True}}
    queue = open_queue(earlier=earlier, space=wide, **sweep)
    proposed = [queue.proposer.propose()["train.lr"] for _ in range(20)]
    assert sum(rate > 2e-3 for rate in proposed) >= 12  # by chance, a quarter would be


def test_the_control_tunes_its_own_rate(open_queue):
    queue = open_queue(trials=1, confirm_top=1, control=True)
    run(queue, lambda s: near(s["train.lr"], 0.015 if "model.architecture" in s else 0.005))
    controls = [r.settings for r in queue.study.results.values() if queue.study.is_control(r)]
    assert [each["train.lr"] for each in controls] == [0.005, 0.015, 0.00167] + [0.015] * 3
    assert queue.study.leaderboard().seed_summaries()[-1].spread.values == [1, 1, 1]


@pytest.mark.parametrize(
    ("time", "winner_seconds", "control_seconds", "runs"),
    [("1h", 1, 60, 6), ("1h", 1, 9000, 3), ("1h", 1000, 1, 0), (None, 1, 9000, 6)],
)
def test_a_control_gets_all_its_rates_and_seeds_or_is_not_compared(
    open_queue, time, winner_seconds, control_seconds, runs
):
    queue = open_queue(2, (), trials=1, time=time, confirm_top=1, control=True)
    run(queue, seconds=lambda s: control_seconds if "model.architecture" in s else winner_seconds)
    assert sum(map(queue.study.is_control, queue.study.results.values())) == runs
    assert ("plain" in queue.study.leaderboard().rivals()) == (runs == 6)


def test_by_default_a_sweep_pauses_trials_and_confirms_its_finalists():
    sweep = load_config("quickstart").sweep
    assert (sweep.sampler, sweep.pruner, sweep.confirm_top) == ("prior", "asha", 2)
    assert load_config("ablation").sweep.confirm_top == 0


def test_the_second_finalist_is_a_small_one_when_the_smallest_is_preferred(open_queue):
    space = {"model.n_anchors": [8, 9, 30, 31, 32]}
    queue = open_queue(
        space=space,
        sampler="grid",
        pruner="none",
        confirm_top=2,
        prefer="smallest",
        trials=9,
        tolerance=0.03,
    )
    luck = {None: 0, 1: -0.1, 2: 0, 3: 0.1}
    run(
        queue,
        lambda s: (s["model.n_anchors"] != 16) + s["model.n_anchors"] / 1e3 + luck[s.get("seed")],
    )
    leaderboard = queue.study.leaderboard()
    assert {repeat.parameters for repeat in leaderboard.repeats} == {32, 16, 9}
    unconfirmed = Leaderboard(leaderboard.trials, True, None, smallest=True)
    assert {t.number for t in leaderboard.trials if t.parameters == 9} < unconfirmed.worth_keeping(
        1
    )
    assert (leaderboard.leader.parameters, leaderboard.winner.parameters) == (32, 9)
    assert "smallest config within 3% of the best" in leaderboard.verdict()
    strict = Leaderboard([*leaderboard.trials, *leaderboard.repeats], True, None, True, 0.02)
    assert strict.winner.parameters == 32  # though three such seeds cannot tell them apart
