"""The second week of a study: watching a sweep, steering it, and following it with another."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from benchmarks.soak import audit

import geolip_lab as lab
from geolip_experiments.preparation import Setup

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_running")]

ASHA = {"data.limit": 64, "train.epochs": 9, "sweep.pruner": "asha", "sweep.sampler": "prior"}


@pytest.fixture(scope="module")
def ray_cpus():
    return 2


def test_a_sweep_is_watched_steered_stopped_and_resumed(store, geolip, wait_for):
    def running(number):
        sweeps = lab.status()["sweeps"]
        return [t for s in sweeps for t in s["running"] if t["number"] == number and t["epochs"]]

    def steer():
        try:
            [endless] = wait_for(lambda: time.sleep(0.5) or running(0))
            assert endless["host"] and endless["params"]["train.epochs"] == 10**5
            assert "smoke on" in geolip("status").stdout
            with pytest.raises(lab.UserError, match=r"geolip add: data\.limit cannot vary"):
                lab.add("smoke", ["data.limit=5"])
            with pytest.raises(lab.UserError, match="Trial 99 of smoke does not exist"):
                lab.stop("smoke", trial=99)
            assert "has ended" in lab.stop("smoke", trial=0)["outcome"]
        finally:
            lab.stop("smoke")

    settings = ASHA | {"sweep.start": [{"train.epochs": 10**5}], "sweep.parallel": 1}
    with ThreadPoolExecutor() as pool:
        steering = pool.submit(steer)
        stopped = lab.sweep("smoke", settings, trials=500)
        steering.result()
    assert stopped["trials"][0]["state"] == "PRUNED" and "Stopped" in stopped["trials"][0]["reason"]
    assert json.loads(geolip("status", "--json").stdout) == {"sweeps": [], "runs": []}
    with pytest.raises(lab.UserError, match="not running"):
        lab.stop("smoke")

    geolip("add", "smoke", "train.lr=1e-7", "model.dropout=0.3")
    count = len(stopped["trials"]) + 8
    trials = lab.sweep("smoke", settings, trials=count)["trials"]
    [added] = [trial for trial in trials if trial["params"].get("model.dropout")]
    assert (added["state"], added["params"]["train.lr"]) == ("COMPLETE", 1e-7)
    assert {trial["epochs"] for trial in trials[1:] if trial["state"] == "PRUNED"} <= {1, 3}
    audit(store, "smoke", count)


def test_a_promoted_trial_ends_as_an_unbroken_run_and_teaches_the_next_sweep(store, capsys):
    first = lab.sweep("smoke", ASHA, trials=2)
    assert "2 of the 2 trials start before the sampler" in capsys.readouterr().err
    best = first["best"]
    metrics = store.find(best["run_id"]).data.metrics
    assert lab.train(best["run_id"])["metrics"]["val/loss"] == metrics["best/loss"]

    changed = ASHA | {"train.epochs": 3, "sweep.space.model.dropout": [0, 0.1]}
    second = lab.sweep("smoke", changed, name="second", from_="smoke", trials=3)
    assert second["trials"][0]["params"] == best["params"] | {"model.dropout": 0.1}
    with pytest.raises(lab.UserError, match="same task and score"):
        lab.sweep("smoke", {"train.metric": "val/loss"}, name="third", from_="smoke")


def test_each_way_of_preparing_the_data_is_made_once_on_the_same_rows(home, messages, monkeypatch):
    made, original = [], Setup.of
    monkeypatch.setattr(Setup, "of", lambda *given: made.append(original(*given)) or made[-1])
    space = {"data.max_length": [2, 64], "train.lr": [0.01, 0.02]}
    settings = {"sweep.space": space, "sweep.sampler": "grid", "data.folds": 2, "train.epochs": 6}
    sweep = lab.sweep("text", settings | {"sweep.confirm_top": 0}, data=messages)
    long, short = (setup.data for setup in made)
    assert [each.info["max_length"] for each in (long, short)] == [64, 2]
    assert short.identity.scored_on == long.identity.scored_on and len(sweep["trials"]) == 4
    assert lab.promote("text", "m")["metrics"]["test/accuracy"] > 0.9


def test_a_sweep_stops_when_a_variant_would_come_from_a_changed_file(home, messages, monkeypatch):
    original, shorter = messages.read_text(), "\n".join(messages.read_text().splitlines()[:200])
    settings = {"data.source": messages, "sweep.space": {"data.max_length": [3, 4, 5]}}
    settings |= {"sweep.sampler": "grid", "sweep.confirm_top": 0, "sweep.parallel": 1}
    settings |= {"sweep.pruner": "none"}
    with monkeypatch.context() as patch, pytest.raises(lab.UserError, match="has changed since"):
        finished = "geolip_tuning.scheduling.display.Display.finished"
        patch.setattr(finished, lambda *_: messages.write_text(shorter))
        lab.sweep("text", settings)
    with pytest.raises(lab.UserError, match=r"new rows: 0; rows that are gone: [1-9]"):
        lab.sweep("text", settings)
    messages.write_text(original)
    assert [trial["state"] for trial in lab.sweep("text", settings)["trials"]] == ["COMPLETE"] * 3
