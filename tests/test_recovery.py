"""Interrupted drivers, and stores that are locked, full or shared."""

import json
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest
from benchmarks.soak import audit

import geolip_lab as lab
from geolip_experiments.training.loop import saved_history


@pytest.mark.slow
def test_an_interrupted_sweep_resumes_without_redoing_a_trial(store, geolip):
    arguments = ("sweep", "smoke", "train.epochs=10", "--trials", 8, "--json")
    driver = geolip.start(*arguments)
    finished = (line for line in driver.stderr if line.startswith("trial"))
    next(finished)
    driver.send_signal(signal.SIGSTOP)
    with pytest.raises(lab.UserError, match="already running"):
        lab.sweep("smoke", ["train.epochs=10"])
    driver.send_signal(signal.SIGCONT)
    next(finished), next(finished)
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
