"""The manual's sbatch script, under a real Slurm of two nodes on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from benchmarks.soak import audit

import geolip_lab as lab

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[1] / "docs/sweep.sbatch"
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/control.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=a NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=1
NodeName=b NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=1
PartitionName=usual Nodes=a,b Default=YES PriorityTier=1
PartitionName=urgent Nodes=a,b PriorityTier=2
"""


@pytest.fixture
def slurm(tmp_path, free_port, wait_for, monkeypatch):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
    monkeypatch.setenv("PATH", path)
    if not shutil.which("slurmd"):
        pytest.skip("Slurm is not installed")
    facts = {"host": socket.gethostname().partition(".")[0], "user": getpass.getuser()}
    ports = [free_port() for _ in range(3)]
    (tmp_path / "slurm.conf").write_text(CONFIG.format(folder=tmp_path, ports=ports, **facts))
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return done.stdout.strip()

    commands = [["slurmctld", "-D"], ["slurmd", "-D", "-N", "a"], ["slurmd", "-D", "-N", "b"]]
    daemons = [subprocess.Popen(command) for command in commands]
    try:
        wait_for(lambda: set(run("sinfo", "-h", "-o", "%t").split()) == {"idle"}, 60)
        yield run
        run("scancel", "--user", facts["user"])
        wait_for(lambda: not run("squeue", "-h"), 60)
    finally:
        for daemon in daemons:
            daemon.terminate()
            daemon.wait()


def test_a_preempted_sweep_is_requeued_and_resumes(store, slurm, tmp_path, wait_for):
    """It begins on two nodes and resumes on one, so both halves of the script run. Its first
    trial never ends by itself, so the sweep is still running when it is preempted."""
    log = tmp_path / "log"
    log.touch()
    sweep = "smoke", "--trials=4", "sweep.start=[{train.epochs: 100000}]", "sweep.pruner=none"
    job = slurm("sbatch", "--parsable", "--nodes=2", "-o", log, SCRIPT, *sweep)

    def state():
        return slurm("squeue", "-h", "-t", "all", "-j", job, "-o", "%T")

    wait_for(lambda: "\ntrial" in log.read_text() or state() == "FAILED", 300)
    assert "begins, 2 at a time" in log.read_text()  # one CPU on each node, whatever it has
    slurm("sbatch", "--partition=urgent", "--nodes=2", "-o", "/dev/null", "--wrap", "true")
    wait_for(lambda: state() == "PENDING")
    assert "The same command resumes" in log.read_text()
    assert "RUNNING" not in {run.info.status for run in store.search({"geolip.kind": None})}

    # Slurm holds a requeued job back for two minutes.
    slurm(
        "scontrol",
        "update",
        f"JobId={job}",
        "StartTime=now",
        "NumNodes=1-1",
        "NumCPUs=1",
        "NumTasks=1",
    )
    wait_for(lambda: any(each["running"] for each in lab.status()["sweeps"]), 300)
    lab.stop("smoke", trial=0)
    assert wait_for(lambda: state() in ("COMPLETED", "FAILED") and state(), 300) == "COMPLETED"
    assert "trials, 1 at a time" in log.read_text()
    audit(store, "smoke", 4)
