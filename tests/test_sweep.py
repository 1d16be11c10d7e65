import csv
import io
import json

import optuna
import pytest

import geolip_lab as lab
from geolip_experiments.tracking.store import open_store

pytestmark = pytest.mark.slow

# The starting configs have too little data for so many epochs, so their validation loss turns
# upwards. The searched rates are too small to learn anything, so those trials are pruned.
OVERFITS = {
    "data.limit": 40,
    "train.epochs": 24,
    "model.dropout": 0,
    "train.warmup": 0,
    "train.metric": "val/loss",
    "train.batch_size": 10,
    "sweep.space.train.lr": {"low": 1e-7, "high": 1e-6},
    "sweep.start": [{"train.lr": lr} for lr in (0.02, 0.021, 0.022, 0.023)],
    "sweep.keep_weights": 2,
}


@pytest.fixture(scope="module")
def finished(new_home, ray_running):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEOLIP_HOME", str(home := new_home()))
        return home, lab.sweep("smoke", OVERFITS, name="=1+1", trials=8)


@pytest.fixture
def sweep(finished, monkeypatch):
    monkeypatch.setenv("GEOLIP_HOME", str(finished[0]))
    return finished[1]


def test_optuna_and_mlflow_hold_the_same_trials(sweep, finished):
    study = optuna.load_study(study_name="=1+1", storage=f"sqlite:///{finished[0]}/optuna.db")
    theirs = [(t.number, t.state.name, t.value) for t in study.trials]
    assert theirs == [(t["number"], t["state"], t["value"]) for t in sweep["trials"]]
    assert [t.params for t in study.trials[4:]] == [t["params"] for t in sweep["trials"][4:]]
    assert {trial["state"] for trial in sweep["trials"]} == {"COMPLETE", "PRUNED"}
    assert sweep["best"]["value"] == study.best_value

    with open_store() as store:
        children = store.search({"mlflow.parentRunId": sweep["run_id"]})
        assert store.find("=1+1").info.status == "FINISHED"
        for run in children:
            steps = [
                row.step for row in store.client.get_metric_history(run.info.run_id, "val/loss")
            ]
            trial = sweep["trials"][int(run.data.tags["geolip.trial"])]
            assert sorted(steps) == list(range(1, trial["epochs"] + 1))
            assert run.data.params["model.n_anchors"] == str(trial["params"]["model.n_anchors"])
            assert "test/loss" not in run.data.metrics or trial == sweep["best"]
    assert len(children) == 8


def test_the_promoted_model_gives_the_leaderboards_score(sweep):
    top = lab.runs("=1+1").row(0, named=True)
    assert lab.promote("=1+1", "m") == lab.promote(f"=1+1-{top['number']}", "m")
    with open_store() as store:
        metrics = store.find(top["run_id"]).data.metrics
    assert metrics["best/epoch"] < 24 and metrics["val/loss"] > top["value"]
    score = lab.evaluate("models:/m@champion", split="val")["metrics"]["val/loss"]
    assert score == pytest.approx(top["value"], rel=1e-5)


def test_only_the_best_weights_are_kept_and_the_others_can_be_retrained(sweep, finished):
    assert len(list(finished[0].glob("artifacts/*/artifacts/weights/*"))) == 2
    assert not list(finished[0].glob("checkpoints/*/*"))
    third = lab.runs("=1+1").filter(state="COMPLETE").row(2, named=True)
    with pytest.raises(lab.UserError, match=f"geolip train {third['run_id']}"):
        lab.promote("=1+1", "other", trial=third["number"])
    assert lab.train(third["run_id"])["metrics"]["val/loss"] == third["value"]


def test_the_leaderboard_prints_for_people_and_programs(sweep, geolip):
    assert f"Trial {sweep['best']['number']} wins" in geolip("runs", "=1+1").stdout
    assert (
        json.loads(geolip("runs", "=1+1", "--json").stdout)["runs"][0]["value"]
        == sweep["best"]["value"]
    )
    rows = csv.DictReader(io.StringIO(geolip("runs", "--csv").stdout))
    assert [row["name"] for row in rows if row["kind"] == "sweep"] == ["'=1+1"]
