"""The MLflow UI on this store, on loopback."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

from mlflow import MlflowException
from mlflow.entities import Run

from geolip_dashboards.report import attach
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.machine import require_supported_platform
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.links import runs_link, ui_port
from geolip_experiments.tracking.store import Store, study_of
from geolip_experiments.tracking.versions import describe_versions
from geolip_experiments.tracking.view import share_view
from geolip_tuning.results.description import read_sweep
from geolip_tuning.steering import Steering

HOST = "127.0.0.1"
PASSING = MlflowException, UserError, sqlite3.Error  # such as a run that is deleted meanwhile


def serve(store: Store, port: int | None) -> None:
    """Serve until interrupted. A team's server has its own UI, so only the links are printed."""
    require_supported_platform()
    port = port or ui_port()
    if store.is_server:
        say(f"The runs are at {store.uri}, which has its own UI.")
        _print_links(store, port)
        return
    if _listening(port):
        raise UserError(f"Port {port} is in use. Choose another with --port or MLFLOW_PORT.")
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    environment = os.environ | {
        "MLFLOW_BACKEND_STORE_URI": store.uri,  # not an argument, where others could read it
        "MLFLOW_DEFAULT_ARTIFACT_ROOT": store.home.artifacts.as_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(
            [*command, "--workers", "1", "--no-serve-artifacts"],
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            while server.poll() is None and not _listening(port):
                time.sleep(0.2)
            if server.poll() is None:
                _print_links(store, port)
                say(f"The MLflow UI is running on {HOST}:{port}. Ctrl-C stops it.")
            _follow_users(store, server)
            log.seek(0)
            raise UserError(f"The MLflow server stopped:\n{log.read()[-2000:]}")
        except KeyboardInterrupt:
            pass
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)  # it has children of its own
            server.wait()


def _follow_users(store: Store, server: "subprocess.Popen[bytes]") -> None:
    """While the UI runs, keep marks, descriptions and reports true to what is done in it."""
    seen = None
    while server.poll() is None:
        if not store.is_own or seen != (seen := store.home.database.stat().st_mtime_ns):
            with suppress(*PASSING):
                describe_versions(store)
            with suppress(*PASSING):
                for run in store.search({tags.KIND: "sweep", tags.STORE: store.id}):
                    _follow_sweep(store, run)
        time.sleep(2 if store.is_own else 10)


def _follow_sweep(store: Store, run: Run) -> None:
    own = run.data.tags
    if tags.PENDING not in own and not Steering(store.home, study_of(run)).is_running:
        with suppress(*PASSING):
            if (edits := read_sweep(store, run).edits) != own.get(tags.REPORTED, edits):
                attach(store, run)


def _print_links(store: Store, port: int) -> None:
    """MLflow's bare address opens a page for other kinds of work, so these lead to the results."""
    for sweep in store.search({tags.KIND: "sweep"})[:5]:
        if tags.VIEW not in sweep.data.tags and tags.PENDING not in sweep.data.tags:
            sweep = share_view(store, sweep)
        say(f"{sweep.info.run_name}: {store.link(sweep, port)}")
    if not store.is_server or store.uri.startswith("http"):
        found = store.client.search_experiments(max_results=6)
        for each in [each for each in found if each.experiment_id != "0"] or found:
            say(f"All runs of {each.name}: {runs_link(store.server, each.experiment_id, port)}")


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
