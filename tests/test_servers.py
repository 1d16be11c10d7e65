"""A team's servers: a real `mlflow server` that proxies artifacts, and PostgreSQL."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
from benchmarks.soak import audit
from psycopg import Connection

import geolip_lab as lab
from geolip_experiments.config import load_config
from geolip_experiments.preparation import Setup
from geolip_experiments.tracking.store import open_store
from geolip_tuning.space import Space
from geolip_tuning.storage import database
from geolip_tuning.storage.ledger import Ledger

pytestmark = pytest.mark.slow

PASSWORD = "s3cret-phrase"


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def postgres(free_port):
    found = shutil.which("initdb") or next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
    if not found:
        pytest.skip("PostgreSQL is not installed")
    programs, port = Path(found).resolve().parent, free_port()
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(PASSWORD)
        run("initdb", "-U", "lab", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync")
        server = SimpleNamespace(
            url=f"postgresql://lab:{PASSWORD}@127.0.0.1:{port}/postgres",
            start=lambda: run("pg_ctl", "-w", "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "start"),
            stop=lambda: run("pg_ctl", "-m", "fast", "stop"),
        )
        server.start()
        yield server
        server.stop()


class Server:
    def __init__(self, folder, port, wait_for):
        self.folder, self.wait_for, self.port = folder, wait_for, port

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--workers=1", "--host=127.0.0.1"]
        command += [f"--port={self.port}", "--backend-store-uri=sqlite:///mlflow.db"]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        environment.pop("MLFLOW_TRACKING_URI", None)
        self.process = subprocess.Popen(
            command, cwd=self.folder, env=environment, start_new_session=True
        )
        self.wait_for(lambda: listening(self.port))

    def stop(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@pytest.fixture
def server(new_home, free_port, wait_for, monkeypatch, tmp_path):
    (server := Server(new_home(), free_port(), wait_for)).start()
    monkeypatch.setenv("GEOLIP_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:{PASSWORD}@127.0.0.1:{server.port}")
    yield server
    server.stop()


def test_a_sweep_on_a_teams_servers_outlasts_an_outage(
    server, postgres, geolip, monkeypatch, tmp_path
):
    monkeypatch.setenv("OPTUNA_STORAGE", postgres.url)
    driver, log = geolip.start("sweep", "smoke", "sweep.keep_weights=1", "--json"), []

    def read_until(start):
        for line in driver.stderr:
            log.append(line)
            if line.startswith(start):
                return
        pytest.fail("".join(log))

    read_until("http")
    with monkeypatch.context() as colleague, pytest.raises(lab.UserError, match="already running"):
        driver.send_signal(signal.SIGSTOP)
        colleague.setenv("GEOLIP_HOME", str(tmp_path / "another machine"))
        lab.sweep("smoke")
    server.stop()
    driver.send_signal(signal.SIGCONT)
    time.sleep(1)  # the trials are issued, and their workers are starting
    postgres.stop()
    read_until("Waiting for the Optuna database")
    postgres.start()
    for _ in range(4):
        read_until("trial")
    with pytest.raises(lab.UserError, match="MLflow at") as down:
        lab.runs()
    server.start()
    stdout, stderr = driver.communicate(timeout=120)
    assert driver.returncode == 0, stderr

    with open_store() as store:
        audit(store, "smoke", 4, postgres.url.replace("postgresql", "postgresql+psycopg"))
    lab.promote("smoke", "m")
    score = lab.evaluate("models:/m@champion", split="val")["metrics"]["val/accuracy"]
    assert score == json.loads(stdout)["best"]["value"]
    assert len(list(server.folder.glob("mlartifacts/*/*/artifacts/weights/*"))) == 1
    assert not list((tmp_path / "home").glob("*.db"))

    monkeypatch.setenv("OPTUNA_STORAGE", postgres.url.replace("lab:", "nobody:"))
    with pytest.raises(lab.UserError, match="Cannot use the Optuna study") as refused:
        lab.sweep("smoke")
    assert PASSWORD not in "".join([*log, stdout, stderr, str(down.value), str(refused.value)])
    files = [
        path for root in (server.folder, tmp_path) for path in root.rglob("*") if path.is_file()
    ]
    assert not [path for path in files if PASSWORD.encode() in path.read_bytes()]


@pytest.mark.parametrize("committed", [False, True])
def test_the_ledger_outlasts_an_outage_at_any_commit(postgres, committed, monkeypatch):
    """The server drops every connection at each commit in turn, before it or just after it."""
    monkeypatch.setattr(database, "RETRY", 0.05)
    space = Space(Setup.load(load_config("smoke", {"name": "cut", "sweep.pruner": "median"})))
    url, commit = postgres.url.replace("postgresql", "postgresql+psycopg"), Connection.commit
    commits = itertools.count()

    def commit_or_drop(connection):
        if next(commits) == cut:
            if committed:
                commit(connection)
            with psycopg.connect(postgres.url, autocommit=True) as outage:
                outage.execute(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                    "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
                )
            connection.execute("SELECT pg_sleep(10)")  # which raises as the server hangs up
        commit(connection)

    for cut in itertools.count():
        with closing(database.Database(url, f"cut at {cut}", "busy")) as opened:
            ledger, commits = Ledger(opened, space), itertools.count()
            with monkeypatch.context() as patch:
                patch.setattr(Connection, "commit", commit_or_drop)
                ledger.add({"model.n_anchors": 8})
                ledger.put_back(ledger.pause(ledger.take().number).number)
                ledger.report(ledger.take().number, 1, 0.5)
                ledger.finish(ledger.update(0, state="COMPLETE", value=0.5, epochs=1))
                ledger.note(seconds=3)
        with closing(database.Database(url, opened.name, "busy")) as opened:
            [trial], again = opened.study(opened.name).trials, Ledger(opened, space)
        assert (trial.value, trial.intermediate_values) == (0.5, {1: 0.5})
        assert again.results[0].state == "COMPLETE" and again.facts["seconds"] == 3
        if next(commits) <= cut:
            break
    assert cut > 10


def test_a_sweep_is_imported_into_a_teams_server_once_and_deleted_from_it(
    server, new_home, ray_running, monkeypatch, tmp_path
):
    with monkeypatch.context() as laptop:
        laptop.delenv("MLFLOW_TRACKING_URI")
        laptop.setenv("GEOLIP_HOME", str(new_home()))
        best = lab.sweep("smoke", {"data.limit": 64}, trials=2)["best"]
        archive, board = lab.export("smoke", tmp_path)["path"], lab.runs("smoke").drop("run_id")
    assert [lab.import_(archive)["added"] for _ in range(2)] == [True, False]
    assert lab.runs("smoke").drop("run_id").equals(board)
    assert lab.delete("smoke", yes=True)["items"] and lab.runs().is_empty()
    assert not [path for path in server.folder.glob("mlartifacts/**/*") if path.is_file()]
    assert lab.import_(archive)["added"] and lab.gc(yes=True)["items"] == []
    assert lab.promote("smoke", "m")["metrics"]["val/accuracy"] == best["value"]
    assert len(lab.sweep("smoke", {"data.limit": 64}, trials=3)["trials"]) == 3
