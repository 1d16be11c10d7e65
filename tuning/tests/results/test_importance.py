"""Made-up sweeps, in which it is known what decided the score."""

import math
import random
import shlex
from dataclasses import replace
from types import SimpleNamespace

import pytest

from geolip_experiments.config import load_config
from geolip_tuning.results.bounds import crowded_bounds
from geolip_tuning.results.effects import effects
from geolip_tuning.results.importance import importances, what_mattered
from geolip_tuning.results.leaderboard import Leaderboard, TrialResult

CAUSES = {
    "peak": ("train.lr", lambda rate: -((math.log10(rate) + 2.7) ** 2) / 2),
    "slope": ("model.n_anchors", lambda anchors: math.log2(anchors) / 3),
    "choice": ("model.attention", lambda kind: 0.8 * (kind == "anchor")),
    "failure": ("train.lr", lambda rate: None if rate > 3e-3 else 0),
}


def made_up(seed, key="train.lr", effect=lambda value: 0, count=40):
    rng, trials = random.Random(seed), []
    for number in range(count):
        settings = {
            "model.n_anchors": round(2 ** rng.uniform(2, 6)),
            "model.manifold_dim": round(2 ** rng.uniform(2, 6)),
            "model.n_comp": rng.randint(1, 4),
            "model.attention": rng.choice(["softmax", "anchor"]),
            "train.lr": 10 ** rng.uniform(-4, -1),
        }
        if (value := effect(settings[key])) is None:
            trials.append(TrialResult(number, settings, "FAIL"))
        else:
            state = "PRUNED" if value < 0 else "COMPLETE"
            trials.append(TrialResult(number, settings, state, value=value + rng.gauss(0, 0.25)))
    return Leaderboard(trials, True, None)


@pytest.mark.parametrize("cause", CAUSES)
def test_a_planted_cause_ranks_first(cause):
    key, effect = CAUSES[cause]
    firsts = [importances(made_up(seed, key, effect))[0] for seed in range(20)]
    assert sum(first.key == key and first.matters for first in firsts) >= 19
    assert all(first.low < first.share < first.high <= 1 for first in firsts)


@pytest.mark.parametrize("count", [10, 40])
def test_without_a_cause_none_is_named(count):
    found = [importances(made_up(seed, count=count)) for seed in range(20)]
    assert sum(any(each.matters for each in sweep) for sweep in found) <= 2


def test_three_equal_causes_do_not_hide_one_another():
    for seed in range(10):
        rng = random.Random(seed)
        draws = [{key: rng.random() for key in "abc"} for _ in range(16)]
        trials = [
            TrialResult(number, settings, "COMPLETE", value=sum(settings.values()))
            for number, settings in enumerate(draws)
        ]
        assert all(each.matters for each in importances(Leaderboard(trials, True, None))[:2])


def test_a_few_trials_are_too_few_to_tell():
    assert importances(made_up(0, *CAUSES["peak"], count=6)) == []
    assert "too few trials to tell" in what_mattered([], 6)


@pytest.mark.parametrize(
    ("key", "effect", "wider"),
    [
        ("train.lr", lambda rate: 9 * math.log(rate), "train.lr 0.0001 to 3.2, log"),
        ("model.n_anchors", lambda n: -9 * n, None),  # there may not be fewer than compartments
        ("model.n_comp", lambda n: -9 * n, None),
        ("train.lr", lambda rate: -9 * abs(math.log(rate / 3e-3)), None),
    ],
)
def test_a_crowded_bound_gives_a_command_that_widens_it(key, effect, wider):
    ends = {"train.lr": (1e-4, 0.1), "model.n_anchors": (1, 64), "model.n_comp": (1, 4)}[key]
    space = {key: {"low": ends[0], "high": ends[1], "log": True}}
    config = load_config("smoke", {"sweep.space": space})
    run = SimpleNamespace(info=SimpleNamespace(run_id="a" * 32))
    sweep = SimpleNamespace(name="my sweep", run=run, leaderboard=made_up(0, key, effect))
    if advice := crowded_bounds(sweep, config):
        *command, override = shlex.split(advice.splitlines()[1])
        assert command[3:] == ["--name", "my sweep-wider", "--from", "my sweep"]
        advice = f"{key} {load_config(config, [override]).sweep.space[key]}"
    assert (advice or None) == wider


def test_an_ablation_sees_a_small_effect_through_the_luck_that_seeds_share():
    trials = [
        TrialResult(
            0, {"seed": seed} | change, "COMPLETE", not change, value=luck + gain, seconds=1
        )
        for seed, luck in enumerate([0.5, 0.7, 0.9])
        for change, gain in [({}, 0), ({"a": 1}, 0.01 + seed / 1e3), ({"a": 2}, (seed - 0.9) / 1e2)]
    ]
    assert [row["beyond_noise"] for row in effects(Leaderboard(trials, True, None))] == [0, 1, 0]


def test_pruned_and_whole_trials_are_ranked_at_the_same_epoch():
    """Only those of one kind went on, by chance, and so ended higher."""
    trials = []
    for trial in made_up(0, "model.n_anchors", lambda anchors: math.log2(anchors)).trials:
        goes_on = trial.settings["model.attention"] == "anchor"
        curve = [trial.value, trial.value + 9][: 1 + goes_on]
        state = "COMPLETE" if goes_on else "PRUNED"
        trials.append(replace(trial, state=state, value=curve[-1], curve=curve))
    found = importances(Leaderboard(trials, True, None))
    assert [each.key for each in found if each.matters] == ["model.n_anchors"]


def test_twenty_idle_changes_mark_none_as_real():
    def marks(seed, real):
        rng = random.Random(seed)
        changes = [{}, *({"x": number} for number in range(20))]
        results = [
            TrialResult(
                3 * number + s,
                change | {"seed": s},
                "COMPLETE",
                not change,
                value=rng.gauss(real * (number == 1), 0.01),
                seconds=1,
            )
            for number, change in enumerate(changes)
            for s in range(3)
        ]
        return [r["change"] for r in effects(Leaderboard(results, True, None)) if r["beyond_noise"]]

    assert sum(bool(marks(seed, 0)) for seed in range(20)) <= 2
    assert {"x": 0} in marks(0, 1)
