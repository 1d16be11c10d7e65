"""Adding a machine to a cluster, and checking what the lab will use."""

import os
import shutil

from geolip_experiments.errors import UserError, redact
from geolip_experiments.home import Home
from geolip_experiments.machine import require_supported_platform
from geolip_lab.types import Checkup


def node(address: str | None = None, *, host: str | None = None, port: int = 6379) -> None:
    """Be a cluster's head on `port`, or join the head at `address`, until interrupted.

    The node listens on loopback, unless `host` is the address by which other machines reach this
    one. Whoever joins needs the head's token.
    """
    require_supported_platform()
    from geolip_tuning.machines import serve_node

    serve_node(address, host, port)


def check(address: str | None = None) -> Checkup:
    """Say what this machine, or each node of the cluster at `address`, will use and why.

    Each kind of device trains a few steps in every way that it can, and is compared with the CPU.
    """
    require_supported_platform()
    from geolip_tuning.machines import check_machines

    storage, problems = _storage()
    machines = check_machines(address)
    problems += [f"{m['facts']['host']}: {each}" for m in machines for each in m.pop("problems")]
    return {"machines": machines, "storage": storage, "problems": problems}


def _storage() -> tuple[dict[str, str], list[str]]:
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.machines import check_study_server

    home, problems = Home().path, []
    folder = next(path for path in (home, *home.parents) if path.exists())
    storage = {"store": f"{home}, with {shutil.disk_usage(folder).free / 2**30:.0f} GiB free"}
    if not os.access(folder, os.W_OK):
        problems.append(f"The store cannot be written in {folder}. Set GEOLIP_HOME.")
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "OPTUNA_STORAGE"):
        storage[name] = redact(os.environ.get(name) or "not set")
    try:
        if Home().has_store:
            with open_store() as store:
                store.client.search_experiments(max_results=1)
                store.client.search_registered_models(max_results=1)
    except UserError as error:
        problems.append(str(error))
    try:
        check_study_server()
    except UserError as error:
        problems.append(str(error))
    return storage, problems
