"""A sweep on a cluster of several Ray nodes, with logical GPUs, all on loopback."""

import io
import json
import os
from collections import Counter

import numpy as np
import polars as pl
import pytest
import torch
from benchmarks.soak import audit
from PIL import Image

import geolip_lab as lab
from geolip_tuning.ray_backend.guard import make_token, private_ray

# Every Python process on the nodes loads this. It notes each use of the driver's files.
SPY = """
import os, sys
def note(text):
    with open({log!r}, "a") as log:
        log.write(f"{{os.getpid()}} {{text}}\\n")
def spy(event, arguments):
    if event.startswith(("open", "os.", "sqlite3.")):
        if any(folder in str(arguments) for folder in {folders!r}):
            note(f"touched {{arguments}}")
note("watching")
sys.addaudithook(spy)
"""


@pytest.fixture
def images(tmp_path):
    def png(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        return {"bytes": file.getvalue()}

    pixels = np.random.default_rng(0).integers(0, 255, (200, 8, 8), dtype=np.uint8)
    frame = pl.DataFrame({"image": [png(each) for each in pixels], "label": [0, 1] * 100})
    frame.write_parquet(path := tmp_path / "train.parquet")
    return path


@pytest.fixture
def cluster(home, images, tmp_path, monkeypatch):
    """A head with nothing to offer, where the driver runs. `grow` adds a node with one GPU."""
    spy = SPY.format(log=str(tmp_path / "spy.log"), folders=[str(home), str(images)])
    (tmp_path / "sitecustomize.py").write_text(spy)

    def grow():
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
            patch.delenv("GEOLIP_HOME")
            return nodes.add_node(num_cpus=4, num_gpus=1, object_store_memory=200 << 20)

    make_token()
    with private_ray():
        from ray.cluster_utils import Cluster

        nodes = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False})
        nodes.grow = grow
        yield nodes
        nodes.shutdown()


@pytest.mark.slow
def test_autotune_plans_for_the_workers_of_a_cluster(cluster, images, geolip):
    cluster.grow()
    options = (
        "sweep.gpus_per_trial=0.25",
        "train.device=cpu",
        "--address",
        cluster.address,
        "--dry-run",
        "--json",
    )
    reasons = json.loads(geolip("autotune", images, *options).stdout)["reasons"]
    assert "GPU" in reasons["batch"]
    assert "4 at a time" in reasons["epochs"]


@pytest.mark.slow
def test_trials_pack_onto_gpus_and_move_when_a_node_is_lost(
    cluster, store, images, geolip, wait_for, tmp_path
):
    def placed():
        runs = store.search({"geolip.kind": "trial", "worker.node": None})
        return {run.data.tags["geolip.trial"]: run for run in runs}

    first = cluster.grow()
    settings = (f"data.source={images}", "train.epochs=50", "sweep.gpus_per_trial=0.5")
    settings += ("train.device=cpu",)  # the GPUs are only Ray's word
    driver = geolip.start("sweep", "smoke", *settings, "--address", cluster.address, "--json")
    assert "2 at a time" in next(line for line in driver.stderr if "at a time" in line)
    images.unlink()
    second = cluster.grow()

    before = wait_for(lambda: len(runs := placed()) == 4 and runs)
    places = Counter(
        (r.data.tags["worker.node"], r.data.tags["worker.gpus"]) for r in before.values()
    )
    assert sorted(places.values()) == [2, 2]
    assert {node for node, gpu in places if gpu} == {first.node_id, second.node_id}
    assert {run.info.status for run in before.values()} == {"RUNNING"}
    cluster.remove_node(first, allow_graceful=False)
    stdout, stderr = driver.communicate(timeout=400)

    assert driver.returncode == 0, stderr
    assert [trial["state"] for trial in json.loads(stdout)["trials"]] == ["COMPLETE"] * 4
    audit(store, "smoke", 4)
    for number, run in placed().items():
        assert run.data.tags["worker.node"] == second.node_id
        # Time adds up across the move only if the trial went on from its checkpoint.
        epochs, total = (
            store.client.get_metric_history(run.info.run_id, f"time/{kind}_seconds")
            for kind in ("epoch", "total")
        )
        assert sum(row.value for row in epochs) == pytest.approx(max(row.value for row in total))
        assert before[number].data.metrics["train/epoch"] >= 1

    log = (tmp_path / "spy.log").read_text()
    assert all(f"{run.data.tags['worker.pid']} watching" in log for run in before.values())
    assert "touched" not in log


@pytest.mark.slow
def test_trials_take_a_gpu_by_default_and_never_idle_on_one(cluster):
    from geolip_experiments.config import load_config
    from geolip_tuning.ray_backend.cluster import connect

    cluster.grow()
    with connect(load_config("smoke", ["train.device=cpu"]), cluster.address) as joined:
        assert (joined.per_trial.get("GPU"), joined.slots()) == (None, 4)
    if not torch.cuda.is_available():
        with pytest.raises(lab.UserError, match=r"(?s)Ray finds a GPU on .*train\.device=cpu"):
            lab.sweep("smoke", address=cluster.address)
        assert lab.runs().is_empty()


@pytest.mark.slow
def test_the_embedded_cluster_has_no_api_server_and_stays_on_loopback(monkeypatch, free_port):
    import psutil

    from geolip_experiments.config import Config
    from geolip_tuning.ray_backend.cluster import connect

    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{free_port()}")
    with connect(Config(), "local"):
        children = [c for c in psutil.Process().children(recursive=True) if c.status() != "zombie"]
        commands = [" ".join(child.cmdline()) for child in children]
        sockets = [each for child in children for each in child.net_connections("tcp")]
    assert any("raylet" in command for command in commands)
    assert not any("dashboard/dashboard.py" in command for command in commands)
    assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets} == {"127.0.0.1"}


def test_an_address_where_nothing_listens_is_refused(home, free_port):
    with pytest.raises(lab.UserError, match="No Ray cluster answers"):
        lab.sweep("smoke", address=f"127.0.0.1:{free_port()}")
