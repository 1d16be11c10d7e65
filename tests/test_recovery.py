"""Interrupted drivers, and stores that are locked, full or shared."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from benchmarks.soak import audit

import geolip_lab as lab
from geolip_experiments import archive
from geolip_experiments.training.loop import saved_history


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_an_interrupted_sweep_resumes_without_redoing_a_trial(store, geolip):
    arguments = ("sweep", "smoke", "train.epochs=10", "--trials", 8, "--json")
    driver = geolip.start(*arguments)
    finished = (line for line in driver.stderr if line.startswith("trial") and "val/" in line)
    next(finished), next(finished), next(finished)
    driver.send_signal(signal.SIGINT)
    assert "resumes" in driver.communicate()[1] and driver.returncode == 130
    before = lab.runs("smoke")
    assert not [run for run in store.search({"geolip.kind": None}) if run.info.status == "RUNNING"]

    after = json.loads(geolip(*arguments).stdout)["trials"]
    audit(store, "smoke", 8)
    done = before.filter(state="COMPLETE")
    assert 3 <= len(done) < 8
    assert [after[number]["seconds"] for number in done["number"]] == list(done["seconds"])


@pytest.mark.slow
def test_a_signal_to_every_process_at_once_leaves_nothing_running(store, geolip, wait_for):
    """In the middle of an epoch, where the next launch carries on."""
    arguments = ("sweep", "smoke", "train.steps=1000000", "train.eval_every=1000000", "--trials", 1)
    reached = [0]

    def steps_saved():
        files = store.home.checkpoints.glob("*/0/checkpoint.safetensors")
        saved = (archive.read_header(f.read_bytes(), "", archive.CHECKPOINT_FORMAT) for f in files)
        return max((header["steps"] for header in saved), default=0)

    for number in (signal.SIGTERM, signal.SIGHUP):
        driver = geolip.start(*arguments, start_new_session=True)
        assert wait_for(lambda: steps_saved() != reached[-1] and steps_saved()) > reached[-1]
        with pytest.raises(lab.UserError, match="already running"):  # before it looks for its data
            lab.sweep("smoke", ["data.source=absent.csv"])
        family = [leader := psutil.Process(driver.pid), *leader.children(recursive=True)]
        for process in reversed(family):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        assert "resumes" in driver.communicate(timeout=45)[1] and driver.returncode == 130
        assert "RUNNING" not in {run.info.status for run in store.search({"geolip.kind": None})}
        reached.append(steps_saved())
        wait_for(lambda family=family: not any(map(is_alive, family)), 30)


@pytest.mark.slow
def test_a_run_that_is_killed_within_an_epoch_resumes_to_the_same_weights(store, geolip, wait_for):
    settings = ["train.batch_size=4", "train.epochs=1", "data.shift=1", "train.device=cpu"]
    run = geolip.start("train", "smoke", *settings, "data.limit=null", "name=killed")
    saved = wait_for(lambda: next(store.home.checkpoints.glob("*/checkpoint.safetensors"), None))
    os.kill(run.pid, signal.SIGKILL)
    run.wait()
    assert saved_history(saved.read_bytes(), "") == []
    runs = lab.train(resume="killed"), lab.train("smoke", [*settings, "data.limit=null"])
    weights = [lab.load(run["run_id"]).network.state_dict() for run in runs]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.slow
def test_a_short_soak():
    command = [sys.executable, "-m", "benchmarks.soak", "--kills=3", "--trials=8"]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True, timeout=600)


@pytest.mark.slow
def test_sweeps_and_runs_share_a_new_store_and_outlast_a_lock(geolip, tmp_path, monkeypatch):
    from geolip_experiments.tracking.store import open_store

    monkeypatch.setenv("GEOLIP_HOME", str(tmp_path))
    jobs = [geolip.start("sweep", "smoke", "sweep.parallel=1", "--name", name) for name in "ab"]
    jobs.append(geolip.start("train", "smoke", "train.epochs=30"))
    for job in jobs:
        next(line for line in job.stderr if line.startswith("http"))
    database = sqlite3.connect(tmp_path / "mlflow.db", timeout=60)
    database.execute("BEGIN EXCLUSIVE")
    locked_at = time.monotonic()
    for job in jobs[:2]:
        next(line for line in job.stderr if line.startswith("trial 3"))
    time.sleep(max(0, locked_at + 30 - time.monotonic()))
    assert [job.poll() for job in jobs[:2]] == [None, None]
    database.close()

    assert [job.wait(120) for job in jobs] == [0, 0, 0]
    with open_store() as store:
        audit(store, "a", 4)
        audit(store, "b", 4)
        (run,) = store.search({"geolip.kind": "run"})
        assert len(store.client.get_metric_history(run.info.run_id, "val/loss")) == 30


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_leaves_the_last_checkpoint_whole(home):
    run_id = lab.train("smoke", ["data.limit=64"])["run_id"]
    (checkpoint,) = home.glob("checkpoints/*/checkpoint.safetensors")
    Path(f"{checkpoint}.partial").symlink_to("/dev/full")
    with pytest.raises(lab.UserError, match="No space left"):
        lab.train(None, ["train.epochs=3"], resume=run_id)
    assert len(saved_history(checkpoint.read_bytes(), "checkpoint")) == 2
    assert lab.train(resume=run_id)["run_id"] == run_id
    assert len(saved_history(checkpoint.read_bytes(), "checkpoint")) == 3
