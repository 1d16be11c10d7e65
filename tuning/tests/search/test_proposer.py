import random
from dataclasses import replace

import pytest
from optuna.distributions import FloatDistribution, IntDistribution

from geolip_experiments.config import load_config
from geolip_experiments.preparation import Setup
from geolip_tuning.positions import position, value_at
from geolip_tuning.results.leaderboard import TrialResult
from geolip_tuning.scheduling.queue import starting_configs
from geolip_tuning.search.proposer import Proposer
from geolip_tuning.space import Space

SAMPLERS = ["tpe", "prior", "random", "grid", "gp"]


@pytest.fixture(scope="module")
def make_space():
    setup = Setup.load(load_config("smoke"))

    def make(space, **settings):
        overrides = {"sweep.space": space} | {f"sweep.{k}": v for k, v in settings.items()}
        return Space(replace(setup, config=load_config("smoke", overrides)))

    return make


def search(space, count, score=lambda settings: 0.5, known=()):
    results, proposer = list(known), Proposer(space, known)
    while len(results) < count and (settings := proposer.propose()) is not None:
        value = score(settings)
        state = "FAIL" if value is None else "COMPLETE"
        results.append(TrialResult(len(results), settings, state, value=value))
        proposer.learn(results[-1])
    return results


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_both_ends_of_a_range_are_drawn_and_nothing_twice(make_space, sampler):
    space = make_space({"model.n_comp": {"low": 1, "high": 2}}, sampler=sampler)
    assert sorted(result.settings["model.n_comp"] for result in search(space, 5)) == [1, 2]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_proposals_are_valid_together_even_where_the_score_pulls_the_other_way(make_space, sampler):
    ranges = {"model.n_anchors": {"low": 2, "high": 12}, "model.n_comp": {"low": 1, "high": 12}}
    space = make_space(ranges | {"model.n_heads": [2, 3]}, sampler=sampler)
    results = search(space, 10, lambda s: s["model.n_comp"] - s["model.n_anchors"])
    assert len(results) == 10
    assert all(r.value <= 0 and r.settings["model.n_heads"] == 2 for r in results)


@pytest.mark.parametrize("learner", ["tpe", "prior"])
def test_a_sampler_homes_in_on_the_optimum(make_space, learner):
    def late_error(sampler):
        space = make_space({"train.lr": {"low": 0.1, "high": 1}}, sampler=sampler)
        results = search(space, 40, lambda s: -abs(s["train.lr"] - 0.3))
        return -sum(result.value for result in results[20:])

    assert late_error(learner) < 0.6 * late_error("random")


def test_a_grid_has_clean_steps_and_skips_ranges_that_do_not_apply(make_space):
    ranges = {
        "model.architecture": ["geometric", "plain"],
        "model.dropout": {
            "low": 0.1,
            "high": 0.3,
            "step": 0.1,
            "when": {"model.architecture": "geometric"},
        },
    }
    found = {tuple(r.settings.values()) for r in search(make_space(ranges, sampler="grid"), 99)}
    assert found == {("plain",), ("geometric", 0.1), ("geometric", 0.2), ("geometric", 0.3)}


def test_a_default_over_the_cap_is_not_confirmed(make_space):
    for cap, starts in ((7000, []), (70_000, [{"model.d_model": 16}])):
        space = make_space({"model.d_model": [4, 8]}, max_parameters=cap, confirm_top=1)
        assert starting_configs(space) == starts


def test_the_cap_on_parameters_holds(make_space):
    space = make_space({"model.n_layers": {"low": 1, "high": 8}}, max_parameters=60_000)
    sizes = [space.parameters(result.settings) for result in search(space, 8)]
    assert 1 < len(sizes) < 8 and max(sizes) <= 60_000
    assert space.parameters({"model.n_layers": len(sizes) + 1}) > 60_000


def test_the_prior_sampler_begins_near_the_config(make_space):
    space = {"train.lr": {"low": 5e-3, "high": 5e3, "log": True}}  # the config has the low end
    assert all(r.settings["train.lr"] < 50 for r in search(make_space(space, sampler="prior"), 5))


def test_under_a_budget_in_time_the_prior_sampler_prefers_what_is_cheap(make_space):
    def mean_size(**budget):
        ranges = {"model.n_anchors": {"low": 4, "high": 400}, "train.lr": {"low": 0.1, "high": 1}}
        proposer, sizes = Proposer(make_space(ranges, sampler="prior", **budget), []), []
        for number in range(25):
            sizes.append((settings := proposer.propose())["model.n_anchors"])
            proposer.learn(TrialResult(number, settings, "COMPLETE", value=1, seconds=sizes[-1]))
        return sum(sizes[5:])

    assert mean_size(time="1h") < 0.75 * mean_size()


def test_a_value_and_its_place_in_a_range_lead_back_to_each_other():
    rng = random.Random(0)
    for _ in range(200):
        low, log, step = rng.randint(1, 9), rng.random() < 0.5, rng.randint(1, 3)
        high, step = low + 6 * rng.randint(1, 50), 1 if log else step
        whole = IntDistribution(low, high, log, step)
        assert [value_at(whole, end) for end in (0, 1)] == [low, high]
        assert value_at(whole, position(whole, n := rng.randrange(low, high + 1, step))) == n
        real = FloatDistribution(low / 7, high / 7, log)
        assert position(real, value_at(real, place := rng.random())) == pytest.approx(place)
