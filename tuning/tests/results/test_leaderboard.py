import random

import pytest

from geolip_tuning.results.leaderboard import Leaderboard, TrialResult


def trial(number, value, **fields):
    return TrialResult(number, {"x": number}, "COMPLETE", number == 0, value=value, **fields)


def repeats(number, values):
    return [
        TrialResult(
            100 * number + 50 + seed, {"x": number, "seed": seed}, state, False, number, value
        )
        for seed, value in enumerate(values)
        for state in ["FAIL" if value is None else "COMPLETE"]
    ]


def test_ties_go_to_the_lower_loss_and_failures_come_last():
    results = [
        TrialResult(0, {}, "FAIL"),
        trial(1, 0.9, loss=2),
        trial(2, 0.9, loss=1),
        trial(3, 0.5),
    ]
    assert [t.number for t in Leaderboard(results, True, None).trials] == [2, 1, 3, 0]
    assert Leaderboard(results, False, None).winner.number == 3


@pytest.mark.parametrize(
    ("scores", "verdict"), [([0.80, 0.86, 0.83], "within"), ([0.90, 0.91, 0.92], "beyond")]
)
def test_the_mean_beats_a_lucky_score(scores, verdict):
    results = [trial(0, 0.8), trial(1, 0.99), trial(2, 0.95), *repeats(0, [0.79, 0.81, 0.83])]
    leaderboard = Leaderboard([*results, *repeats(1, [0.7] * 3), *repeats(2, scores)], True, None)
    assert leaderboard.winner.number == 2
    assert f"{verdict} seed noise" in leaderboard.verdict()
    assert leaderboard.worth_keeping(1) == {0, 1, 2}


def test_a_config_that_fails_on_a_seed_does_not_win_on_its_survivors():
    results = [trial(0, 0.8), trial(1, 0.9), *repeats(0, [0.8] * 3), *repeats(1, [1, 1, None])]
    assert Leaderboard(results, True, None).winner.number == 0


def test_a_config_on_two_seeds_does_not_shut_out_a_better_one():
    twice = [TrialResult(seed, {"seed": seed}, "COMPLETE", value=0.5) for seed in (0, 1)]
    assert Leaderboard([*twice, trial(2, 0.99)], True, None).winner.number == 2


def test_failures_count_even_where_one_seed_is_left():
    def seeds(x, values):
        states = ["FAIL" if value is None else "COMPLETE" for value in values]
        return [
            TrialResult(3 * x + i, {"x": x, "seed": i}, states[i], value=values[i])
            for i in range(3)
        ]

    assert (
        Leaderboard(seeds(0, [0.91, None, None]) + seeds(1, [0.9] * 3), True, None).winner.number
        == 3
    )


def test_the_verdict_calls_a_tie_no_improvement():
    results = [trial(0, 0.8), trial(1, 0.9), *repeats(0, [0.8] * 3), *repeats(1, [0.8] * 3)]
    assert Leaderboard(results, True, None).verdict().endswith("found no better score.")


def test_the_verdict_admits_a_winner_that_scores_worse():
    results = [trial(0, 0.9), trial(1, 0.5), *repeats(0, [0.9, 0.91, None]), *repeats(1, [0.5] * 3)]
    assert Leaderboard(results, True, None).verdict().startswith("The default scores better")


def test_the_front_is_exactly_the_undominated_points():
    rng = random.Random(0)
    for _ in range(50):
        points = [(rng.randint(0, 6), rng.randint(1, 6)) for _ in range(12)]
        results = [trial(n, value, parameters=size) for n, (value, size) in enumerate(points)]
        best = {
            p for p in points if not any(q != p and q[0] >= p[0] and q[1] <= p[1] for q in points)
        }
        front = Leaderboard(results, True, "parameters").front
        assert [(t.value, t.parameters) for t in front] == sorted(best, reverse=True)
