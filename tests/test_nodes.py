"""A cluster made with `geolip node`, all on loopback."""

import ast
import json
import os
import signal
from contextlib import suppress
from ipaddress import ip_address

import psutil
import pytest
from benchmarks.soak import audit

import geolip_lab as lab

pytestmark = pytest.mark.slow

# Every Python process on the nodes loads this. It notes each address that one names.
SPY = """
import sys
def spy(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        with open({log!r}, "a") as log:
            log.write(repr(arguments[1][0]) + "\\n")
sys.addaudithook(spy)
"""


@pytest.fixture(scope="module")
def nodes(geolip, free_port, tmp_path_factory):
    """A head, to which `nodes()` adds a node. Each offers one CPU."""
    folder, port, processes = tmp_path_factory.mktemp("nodes"), free_port(), []
    (folder / "sitecustomize.py").write_text(SPY.format(log=str(folder / "spy.log")))
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))

    def start(*options):
        environment = os.environ | {"PYTHONPATH": path, "SLURM_CPUS_ON_NODE": "1"}
        options = options or ("--address", start.address)
        processes.append(geolip.start("node", *options, env=environment, start_new_session=True))
        assert "with 1 CPUs" in processes[-1].stderr.readline()
        return processes[-1]

    start.address, start.log, start.processes = f"127.0.0.1:{port}", folder / "spy.log", processes
    head = start("--host", "127.0.0.1", "--port", port)
    assert next(line for line in head.stderr if "geolip node" in line).endswith(f":{port}\n")
    yield start
    for process in processes:
        process.terminate()
    assert head.wait(30) == 0


PART = """
import torch


class Halved(torch.nn.Module):
    def __init__(self, built_in, config):
        super().__init__()
        self.built_in = built_in

    def forward(self, a, b):
        return self.built_in(a, b) / 2
"""


def family(process):
    return [leader := psutil.Process(process.pid), *leader.children(recursive=True)]


def test_a_sweep_of_a_part_uses_new_nodes_outlasts_one_and_contacts_no_other_host(
    nodes, store, geolip, wait_for, tmp_path
):
    def placed():
        runs = store.search({"geolip.kind": "trial", "worker.node": None})
        return {run.data.tags["worker.node"] for run in runs if run.info.status == "RUNNING"}

    second, environment = nodes(), os.environ | {"RAY_ADDRESS": nodes.address}
    (tmp_path / "halved.py").write_text(PART)
    settings = "train.epochs=40", "model.parts.compose=halved:Halved"
    driver = geolip.start("sweep", "smoke", *settings, "--json", env=environment, cwd=tmp_path)
    assert "2 at a time" in next(line for line in driver.stderr if "at a time" in line)
    (tmp_path / "halved.py").unlink()  # so that no node can have read it
    nodes()
    wait_for(lambda: len(placed()) == 3)

    hosts = set()
    for member in (each for node in (*nodes.processes, driver) for each in family(node)):
        with suppress(psutil.NoSuchProcess):
            assert "dashboard/dashboard.py" not in " ".join(member.cmdline())
            for socket in member.net_connections():
                hosts |= {
                    end.ip.removeprefix("::ffff:") for end in (socket.laddr, socket.raddr) if end
                }
    for member in family(second):
        with suppress(psutil.NoSuchProcess):
            member.send_signal(signal.SIGKILL)
    stdout, stderr = driver.communicate(timeout=500)

    assert driver.returncode == 0 and "lost its worker" in stderr, stderr
    assert [trial["state"] for trial in json.loads(stdout)["trials"]] == ["COMPLETE"] * 4
    audit(store, "smoke", 4)
    hosts |= set(map(ast.literal_eval, nodes.log.read_text().splitlines()))
    assert hosts and all(ip_address(host).is_loopback for host in hosts), hosts


def test_a_node_without_the_token_is_refused(nodes, geolip, tmp_path):
    environment = os.environ | {"HOME": str(tmp_path)}
    refusal = geolip("node", "--address", nodes.address, status=2, env=environment).stderr
    assert "token" in refusal and not list(tmp_path.rglob("auth_token"))
    environment["RAY_AUTH_TOKEN"] = "another"
    assert "token" in geolip("node", "--address", nodes.address, status=2, env=environment).stderr


@pytest.mark.parametrize("name", ["GeoLIP Lab", "Ray", "Python"])
def test_another_version_is_refused_with_both_named(nodes, home, monkeypatch, name):
    from geolip_tuning.ray_backend import head

    real = head.versions()
    monkeypatch.setattr(head, "versions", lambda: real | {name: "9.9"})
    for join in (
        lambda: lab.node(nodes.address),
        lambda: lab.sweep("smoke", address=nodes.address),
    ):
        with pytest.raises(lab.UserError, match=f"has {name} {real[name]}, .* has {name} 9.9"):
            join()


def test_a_head_needs_a_free_port_its_own_address_and_a_token(nodes, monkeypatch):
    with pytest.raises(lab.UserError, match="Try --port"):
        lab.node(port=int(nodes.address.partition(":")[2]))
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    with pytest.raises(lab.UserError, match="requires its token"):
        lab.node(host="127.0.0.1")
