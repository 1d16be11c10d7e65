"""Fixtures for all packages. Every test gets a store of its own, and never the user's."""

import gc
import itertools
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import pytest

# Before torch is imported. Tests share the cores, and results depend on the number of threads.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  (or the test beside them starves workers)
gc.set_threshold(700, 10, 1000)  # as the command does


def pytest_runtest_setup(item):
    import torch

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True, scope="session")
def _no_user_settings():
    for name in ("TRACKING_URI", "REGISTRY_URI", "PORT"):
        os.environ.pop(f"MLFLOW_{name}", None)
    for name in ("OPTUNA_STORAGE", "RAY_ADDRESS"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session")
def new_home(tmp_path_factory):
    """Makes empty stores. Copying a database is far quicker than running MLflow's migrations."""
    from geolip_experiments.tracking.store import open_store

    template = tmp_path_factory.mktemp("template")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEOLIP_HOME", str(template))
        with open_store(create=True):
            pass

    def make():
        path = tmp_path_factory.mktemp("lab é")
        shutil.copy(template / "mlflow.db", path)
        return path

    return make


@pytest.fixture
def home(new_home, monkeypatch):
    monkeypatch.setenv("GEOLIP_HOME", str(path := new_home()))
    return path


@pytest.fixture
def store(home):
    from geolip_experiments.tracking.store import open_store

    with open_store() as opened:
        yield opened


@pytest.fixture(scope="module")
def ray_cpus():
    """Each worker spends seconds on its imports, so only modules that need two override this."""
    return 1


@pytest.fixture(scope="module")
def ray_running(ray_cpus):
    """One embedded Ray for a module's sweeps, which then start in a moment."""
    from geolip_experiments.config import Config
    from geolip_tuning.ray_backend.cluster import connect

    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("geolip_tuning.ray_backend.guard.allowed_cpus", lambda: ray_cpus)
            stack.enter_context(connect(Config(), None))
        yield


@pytest.fixture(scope="session")
def geolip():
    """Runs the command in a new process. `geolip.start` leaves it running."""

    def start(*arguments, **options):
        command = [sys.executable, "-m", "geolip_lab", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, **pipes | options))
        return started[-1]

    def run(*arguments, status=0, **options):
        process = start(*arguments, **options)
        stdout, stderr = process.communicate(timeout=600)
        assert process.returncode == status, stderr
        assert "Traceback" not in stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    started, run.start = [], start
    yield run
    for process in started:
        process.terminate()


@pytest.fixture(scope="session")
def wait_for():
    def wait(condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, "timed out"
            time.sleep(0.1)
        return result

    return wait


@pytest.fixture(scope="session")
def free_port():
    """Below the ports that the system hands out, one of which Ray could take before a server has
    started. Each of pytest's workers has its own range."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = itertools.count(21000 + 200 * worker)

    def find():
        for port in ports:
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port

    return find
