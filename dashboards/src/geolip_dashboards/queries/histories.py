"""A run's metrics by epoch, read back from MLflow."""

from collections import defaultdict

from mlflow.entities import Run

from geolip_experiments.analysis.doctor import diagnose
from geolip_experiments.tasks import Finding
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.record import EPOCH
from geolip_experiments.tracking.store import Store
from geolip_experiments.training.history import EpochMetrics

_OURS = ("train/", "val/", "best/", "geometry/", "balancer/", "time/")


def read_history(store: Store, run: Run) -> list[EpochMetrics]:
    """The epochs that had been logged whole when `run` was fetched."""
    steps: dict[int, dict[str, float]] = defaultdict(dict)
    for key in run.data.metrics:
        if key.startswith(_OURS):
            for row in store.client.get_metric_history(run.info.run_id, key):
                steps[row.step][key] = row.value
    last = int(run.data.metrics.get(EPOCH, 0))
    return [EpochMetrics(n, steps[step], 0) for n, step in enumerate(sorted(steps)[:last], 1)]


def findings_of(store: Store, run: Run, history: list[EpochMetrics]) -> list[Finding]:
    own = run.data.tags
    return diagnose(store.config_of(run), history, own[tags.STATE], own.get(tags.REASON, ""))
