"""The processes of a single run with `train.workers`."""

from collections.abc import Iterator
from contextlib import contextmanager

from geolip_experiments.config import load_config
from geolip_experiments.machine import allowed_cpus
from geolip_experiments.preparation import Setup
from geolip_tuning.ray_backend.cluster import connect


@contextmanager
def local_workers(setup: Setup, checkpoint: bytes | None) -> Iterator[None]:
    """They share this machine's CPUs evenly, and take a GPU each if it has any."""
    cpus = int(100 * allowed_cpus() / setup.config.train.workers) / 100
    shares = {"sweep.cpus_per_trial": cpus, "sweep.gpus_per_trial": None, "sweep.parallel": None}
    with connect(load_config(setup.config, shares), "local") as cluster:
        from geolip_tuning.ray_backend.followers import leading  # imports Ray, so only now

        with leading(cluster, setup.config, setup.data, setup.pretrained, checkpoint):
            yield
