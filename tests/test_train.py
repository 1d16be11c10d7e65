import json
import re
import shutil
import signal

import pytest

import geolip_lab as lab
from geolip_experiments.tracking.record import WEIGHTS_ARTIFACT, safe_key
from geolip_experiments.tracking.store import open_store

TINY = {"data.limit": 64}


def steps(store, run_id, key="val/loss"):
    return sorted(row.step for row in store.client.get_metric_history(run_id, key))


def test_a_run_records_what_is_needed_to_repeat_it(store):
    result = lab.train("smoke", TINY | {"experiment": "trial é", "tags.owner": "lab", "seed": 3})
    run = store.client.get_run(result["run_id"])
    assert store.client.get_experiment(run.info.experiment_id).name == "trial é"
    assert (run.info.status, run.data.params["seed"]) == ("FINISHED", "3")
    assert {"owner", "geolip.data", "version.torch", "version.geolip-lab"} <= set(run.data.tags)
    assert steps(store, result["run_id"], "geometry/anchor_entropy.0") == [1, 2]
    assert run.data.metrics["best/accuracy"] == result["metrics"]["val/accuracy"]
    assert run.data.metrics["test/accuracy"] == result["metrics"]["test/accuracy"]
    assert lab.train(result["run_id"][:8])["metrics"] == result["metrics"]


def test_awkward_names_stay_distinct_and_long_values_recoverable(store):
    tags = {"TEM-1 (amp, 2500)": "a", "TEM-1 [amp, 2500]": "b", "../x": "c", "long": "y" * 7000}
    run = store.find(lab.train("smoke", TINY | {"tags": tags})["run_id"])
    assert run.info.status == "FINISHED"
    assert [run.data.tags[safe_key(key)][0] for key in tags] == list("abcy")
    assert store.config_of(run).tags == tags


def test_resuming_with_more_epochs_keeps_both_values(store):
    run_id = lab.train("smoke", TINY)["run_id"]
    assert lab.train(None, ["train.epochs=4"], resume=run_id)["run_id"] == run_id
    run = store.find(run_id)
    assert (run.data.params["train.epochs"], run.data.params["train.epochs.2"]) == ("2", "4")
    assert (run.info.status, store.config_of(run).train.epochs) == ("FINISHED", 4)
    assert steps(store, run_id) == [1, 2, 3, 4]
    with pytest.raises(lab.UserError, match=r"train\.lr was 0\.005 and is now 0\.1"):
        lab.train(None, ["train.lr=0.1"], resume=run_id)
    with pytest.raises(lab.UserError, match="below the 4 already done"):
        lab.train(None, ["train.epochs=3"], resume=run_id)


def test_fine_tuning_starts_where_the_earlier_run_ended(store):
    first = lab.train("smoke", {"train.epochs": 3, "name": "text"})  # which is also a preset
    tuned = lab.train(None, {"train.init_from": "text", "train.epochs": 1})
    fresh = lab.train("smoke", {"train.epochs": 1})
    assert tuned["metrics"]["train/loss"] < 0.7 * fresh["metrics"]["train/loss"]
    assert store.find(tuned["run_id"]).data.params["train.init_from"] == first["run_id"]


def test_a_renamed_store_still_works(home, monkeypatch):
    result = lab.train("smoke", TINY)
    lab.promote(result["run_id"], "m")
    monkeypatch.setenv("GEOLIP_HOME", str(shutil.move(home, f"{home} 100%")))
    for model in (result["run_id"], "models:/m@champion"):
        assert lab.evaluate(model)["metrics"]["test/loss"] == result["metrics"]["test/loss"]
    lab.train("smoke", TINY)
    assert len(lab.runs()) == 2 and not home.exists()


def test_comparison_shows_only_the_settings_that_differ(home):
    runs = [lab.train("smoke", TINY | {"train.lr": lr}) for lr in (0.01, 0.02)]
    found = lab.compare(*(run["run_id"] for run in runs))
    assert found["settings"] == {"train.lr": [0.01, 0.02]}
    assert found["metrics"]["best/loss"] == [run["metrics"]["val/loss"] for run in runs]


def test_a_run_that_hit_a_passing_error_resumes(store, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("geolip_experiments.training.loop.Trainer.best_model", lambda self: 1 / 0)
        lab.train("smoke", TINY)
    (run_id,) = lab.runs().filter(state="FAIL")["run_id"]
    assert lab.train(resume=run_id) == lab.train(resume=run_id)
    assert (steps(store, run_id), steps(store, run_id, "test/loss")) == ([1, 2], [2])


@pytest.mark.slow
def test_a_diverged_run_exits_1_and_prints_its_id(store, geolip):
    output = geolip("train", "smoke", "train.lr=1e30", "--json", status=1)
    run = store.find(json.loads(output.stdout)["run_id"])
    assert run.info.status == "FAILED" and "Diverged" in run.data.tags["geolip.reason"]


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(store, geolip, wait_for):
    arguments = ("train", "smoke", "train.epochs=20", "data.shift=1", "train.device=cpu", "--json")
    unbroken = geolip.start(*arguments)
    process = geolip.start(*arguments)
    run_id = next(m[1] for line in process.stderr if (m := re.match(r"Run (\w+)", line)))
    next(line for line in process.stderr if line.startswith("epoch  5/"))
    process.send_signal(signal.SIGKILL)
    process.wait()

    process = geolip.start("train", "--resume", run_id)
    next(line for line in process.stderr if line.startswith("epoch"))
    process.send_signal(signal.SIGTERM)
    assert f"geolip train --resume {run_id}" in process.communicate()[1]
    assert store.find(run_id).info.status == "KILLED"

    resumed = json.loads(geolip(*arguments, "--resume", run_id).stdout)
    expected = json.loads(unbroken.communicate()[0])
    assert resumed["metrics"] == expected["metrics"]
    assert steps(store, run_id) == list(range(1, 21))
    with open_store() as store:
        weights = [store.download(run["run_id"], WEIGHTS_ARTIFACT) for run in (resumed, expected)]
    assert weights[0] == weights[1]


def test_a_run_in_steps_is_logged_by_step_and_can_be_extended(store, capsys):
    settings = {"data.limit": 64, "train.batch_size": 16, "train.steps": 5, "train.eval_every": 3}
    run_id = lab.train("smoke", settings)["run_id"]
    assert "step 3/5  train/loss" in capsys.readouterr().err
    with pytest.raises(lab.UserError, match=r"train\.steps is below the 5 already done"):
        lab.train(overrides={"train.steps": 4}, resume=run_id)
    lab.train(overrides={"train.steps": 7}, resume=run_id)
    assert [row.step for row in store.client.get_metric_history(run_id, "val/loss")] == [3, 5, 6, 7]
    curve = lab.tables(run_id)["curves"].filter(metric="train/step")
    assert curve.select("epoch", "value").rows() == [(1, 3), (2, 5), (3, 6), (4, 7)]
