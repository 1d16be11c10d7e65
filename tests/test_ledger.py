"""What users do to a store, in MLflow or with our commands, is respected by every command."""

import subprocess
import sys
from pathlib import Path

import optuna
import polars as pl
import pytest
from mlflow import MlflowClient, MlflowException

import geolip_lab as lab

TINY = {"data.limit": 64}
SEVEN = Path(__file__).parents[1] / "docs/images/seven.png"


@pytest.mark.slow
def test_no_mix_of_commands_and_kills_loses_or_doubles_a_trial():
    command = [sys.executable, "-m", "benchmarks.ledger", "--kills", "15", "--seed", "1"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert done.returncode == 0, done.stderr[-5000:]


@pytest.mark.slow
def test_a_renamed_sweep_frees_its_name_and_leaves_nothing_when_deleted(store, ray_running):
    first = lab.sweep("smoke", TINY, trials=1)["run_id"]
    store.client.update_run(first, name="renamed")
    second = lab.sweep("smoke", TINY, trials=1)["run_id"]
    assert lab.sweep("renamed", trials=2)["run_id"] == first != second
    store.client.update_run(second, name="renamed")
    with pytest.raises(lab.UserError, match="are all named renamed"):
        lab.sweep(first, trials=3)
    store.client.update_run(second, name="smoke")
    with store.home.lock("sweep smoke"), pytest.raises(lab.UserError, match="renamed is running"):
        lab.delete("renamed", yes=True)
    lab.delete("renamed", yes=True)
    assert lab.sweep("smoke", TINY, trials=2)["run_id"] == second
    lab.delete("smoke", yes=True)
    assert not optuna.get_all_study_names(f"sqlite:///{store.home.path}/optuna.db")


@pytest.mark.slow
def test_a_sweep_that_ends_before_its_config_is_stored_resumes(store, ray_running, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(MlflowClient, "log_text", lambda *_: sys.exit())
        lab.sweep("smoke", TINY, trials=1)
    assert store.find("smoke").info.run_id == lab.sweep("smoke", TINY, trials=1)["run_id"]


@pytest.mark.slow
def test_a_leader_that_time_cut_off_says_so(store, ray_running, capsys):
    settings = TINY | {"train.epochs": 5000, "sweep.time": "8s", "sweep.parallel": 1}
    assert lab.sweep("smoke", settings, trials=1)["best"]["state"] == "CUT_SHORT"
    capsys.readouterr()
    lab.promote("smoke", "m")
    assert "cut short" in capsys.readouterr().err
    assert "cut short" in store.version("models:/m@champion").description.lower()


def test_a_run_that_is_restored_half_erased_is_not_taken_for_whole(store, monkeypatch):
    store.client.delete_run(run_id := lab.train("smoke", TINY)["run_id"])
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("geolip_tuning.housekeeping.removal.erase_run", lambda *_: sys.exit())
        lab.gc(yes=True)
    store.client.restore_run(run_id)
    with pytest.raises(lab.UserError, match="has not finished with"):
        lab.promote(run_id, "m")
    assert lab.gc(yes=True)["items"] and lab.runs().is_empty()


def test_a_version_outlives_its_run(store, tmp_path):
    lab.promote(run_id := lab.train("smoke", TINY)["run_id"], "m")
    expected = lab.predict(run_id, [SEVEN])["predictions"]
    store.client.delete_run(run_id)
    lab.promote("models:/m@champion", "other")
    for model in ("models:/other@champion", lab.export("models:/m/1", tmp_path / "m")["path"]):
        assert lab.predict(model, [SEVEN])["predictions"] == expected


def test_a_run_resumes_without_the_one_that_it_started_from(home):
    parent = lab.train("smoke", TINY)["run_id"]
    child = lab.train("smoke", TINY | {"train.init_from": parent})["run_id"]
    lab.delete(parent, yes=True)
    assert lab.train(None, {"train.epochs": 3}, resume=child)["run_id"] == child


def test_a_frames_rows_go_with_their_last_run(store):
    rows = pl.DataFrame({"size": [n / 7 for n in range(60)], "label": ["a", "b"] * 30})
    runs = [lab.train("table", {"predictor": "linear"}, data=rows)["run_id"] for _ in range(2)]
    for run_id in runs:
        assert len(list(store.home.data.glob("*/"))) == 1
        store.client.delete_run(run_id)
        lab.gc(yes=True)
    assert not list(store.home.data.iterdir())


def test_a_frame_stays_while_another_store_or_a_new_run_may_need_it(home, new_home, monkeypatch):
    rows = pl.DataFrame({"size": [n / 7 for n in range(60)], "label": ["a", "b"] * 30})
    lab.train("table", {"predictor": "linear", "name": "own"}, data=rows)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{new_home()}/mlflow.db")
        team = lab.train("table", {"predictor": "linear"}, data=rows)["run_id"]
        patch.delenv("MLFLOW_TRACKING_URI")
        lab.evaluate("own", rows.with_columns(pl.col("size") + 0.01))
        lab.delete("own", yes=True)
        assert not lab.gc(yes=True)["items"] and len(list((home / "data").glob("*/"))) == 2
        patch.setattr("geolip_tuning.housekeeping.removal.GRACE", 0)
        assert [each["kind"] for each in lab.gc(yes=True)["items"]] == ["data that no run has"]
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        assert lab.evaluate(team)["rows"]


def test_a_write_that_mlflow_refuses_fails_the_command_and_loses_nothing(store, monkeypatch):
    def refuse(self, run_id, metrics=(), *others, **options):
        if metrics:
            raise MlflowException.invalid_parameter_value("planted")
        return write(self, run_id, metrics, *others, **options)

    write = MlflowClient.log_batch
    with monkeypatch.context() as patch, pytest.raises(lab.UserError, match="planted"):
        patch.setattr(MlflowClient, "log_batch", refuse)
        lab.train("smoke", TINY)
    (run_id,) = lab.runs()["run_id"]
    resumed = lab.train(resume=run_id)
    assert store.find(run_id).data.metrics["best/accuracy"] == resumed["metrics"]["val/accuracy"]


def test_mlflows_experiment_id_is_honoured(store, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", chosen := store.experiment_id("mine"))
    assert store.find(lab.train("smoke", TINY)["run_id"]).info.experiment_id == chosen


def test_only_the_settings_that_apply_are_logged(store):
    run = lab.train("smoke", TINY | {"predictor": "linear"})
    params = store.find(run["run_id"]).data.params
    assert "data.limit" in params and not {"model.n_anchors", "train.lr"} & params.keys()


@pytest.mark.slow
def test_commands_that_only_read_import_neither_torch_nor_ray(home):
    first, second = (lab.train("smoke", TINY | {"seed": n})["run_id"] for n in range(2))
    program = f"""
import sys, geolip_lab as lab
lab.runs(), lab.status(), lab.du(), lab.presets(), lab.compare({first!r}, {second!r})
sys.exit(" ".join({{"torch", "ray"}} & sys.modules.keys()) or None)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
