"""What `geolip node` and `geolip check` need of Ray and Optuna."""

import os
from typing import Any

from geolip_experiments.checkup import check_machine
from geolip_tuning.ray_backend.cluster import ray_session
from geolip_tuning.ray_backend.node import serve_node
from geolip_tuning.storage.database import check_study_server

__all__ = ["check_machines", "check_study_server", "serve_node"]


def check_machines(address: str | None) -> list[dict[str, Any]]:
    """This machine or, given a cluster, each of its nodes. A node's GPU may have to come free."""
    if (address or os.environ.get("RAY_ADDRESS") or "local") == "local":
        return [check_machine()]
    with ray_session(address):
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        checks = [
            ray.remote(check_machine)
            .options(
                num_cpus=0,
                num_gpus=min(1, node["Resources"].get("GPU", 0)),
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
            )
            .remote()
            for node in ray.nodes()
            if node["Alive"]
        ]
        return ray.get(checks)
