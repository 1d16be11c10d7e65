"""The conditions under which the lab starts or joins Ray."""

import os
import re
import secrets
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

from geolip_data.core import memory_bytes, memory_limits
from geolip_experiments.errors import TrainingError
from geolip_experiments.machine import allowed_cpus

T = TypeVar("T")

# Ray reads these as it is imported.
_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` uploads the working directory to workers
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray to loopback
}
ATTEMPTS = 2
OBJECT_STORE = 0.3  # of the memory allowed; Ray would take this share of the whole machine's


@contextmanager
def private_ray() -> Iterator[None]:
    """Ray nodes started in this block contact no other host, and listen on loopback unless they
    are given an address. They outlive a signal to all processes, so that their owner can stop them.

    Stock Ray starts an API server even without a dashboard, and that process requests the
    metadata addresses of cloud providers. Tune does not need it.
    """
    os.environ.update(_ENVIRONMENT)
    os.environ.setdefault("RAY_AUTH_MODE", "token")  # which is Ray's own default from 2.61
    from ray._private import node, ray_constants

    # Reading them first raises if a later Ray has moved either.
    before = node.Node.start_api_server, ray_constants.ENABLE_RAY_CLUSTER
    node.Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
    ray_constants.ENABLE_RAY_CLUSTER = False  # in case Ray was imported before us
    handler = signal.getsignal(signal.SIGTERM)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGHUP})  # inherited
    try:
        yield
    finally:
        with suppress(ValueError, TypeError):  # off the main thread, or it was not Python's
            signal.signal(signal.SIGTERM, handler)  # Ray puts in one of its own, which exits
        node.Node.start_api_server, ray_constants.ENABLE_RAY_CLUSTER = before  # type: ignore[method-assign]
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def started(start: Callable[[], T], forget: Callable[[], object] = bool) -> T:
    """On a busy machine, Ray gives up on its own processes. Those are ended, and it tries again."""
    for _ in range(ATTEMPTS):
        before = set(psutil.Process().children(recursive=True))
        try:
            return start()
        except Exception as error:  # as which Ray raises it
            if not re.search("(?i)timed out", str(error)):
                raise
        forget()
        _kill_each(set(psutil.Process().children(recursive=True)) - before)
    raise TrainingError(f"Ray timed out as it started, {ATTEMPTS} times. Is the machine too busy?")


def shut_down() -> None:
    """Leave the cluster, and `kill` its node if this process started it."""
    import ray

    if node := ray._private.worker._global_node:
        node.kill_all_processes = lambda **_: kill(node)
    ray.shutdown()


def kill(node: Any) -> None:
    """Ray would give each of its processes a second to obey SIGTERM, which they have blocked, and
    its agents would outlive them by a minute."""
    agents = []
    for _, process in node.live_processes():
        with suppress(psutil.Error):
            agents += psutil.Process(process.pid).children()
    type(node).kill_all_processes(node, check_alive=False, allow_graceful=False)
    _kill_each(agents)


def _kill_each(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def offered() -> dict[str, Any]:
    """What a node on this machine offers, as Ray's arguments. Ray counts the GPUs itself."""
    from ray._private import ray_constants

    resources: dict[str, Any] = {"num_cpus": allowed_cpus()}
    if sys.platform == "darwin":  # Apple's GPU would make trials wait for it, one at a time
        resources["num_gpus"] = 0
    elif memory_bytes() < memory_limits()["the machine"]:
        least = ray_constants.OBJECT_STORE_MINIMUM_MEMORY_BYTES
        resources["object_store_memory"] = max(least, int(OBJECT_STORE * memory_bytes()))
    return resources


def token_file() -> Path:
    return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")


def make_token() -> None:
    """The file that Ray would make on its first start, when it also logs a line to the terminal."""
    with suppress(OSError):  # there is one already, or Ray will say what is wrong
        token_file().parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=token_file().parent, buffering=0) as draft:
            draft.write(secrets.token_hex(32).encode())
            os.link(draft.name, token_file())
