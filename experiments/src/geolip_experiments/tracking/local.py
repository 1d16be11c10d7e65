"""Quick reads of the store's own database.

MLflow takes seconds to import, and its client loads every setting and metric of each run.
"""

import os
import re
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from geolip_experiments.home import Home
from geolip_experiments.tracking import tags

if TYPE_CHECKING:
    from mlflow.entities import Metric, Run

VERSION = re.compile(r"models:/([^/]+?)(?:@([\w-]+)|/(\d+))")

_MEMBERS = f"""
    WITH members AS (
        SELECT runs.* FROM tags JOIN runs USING (run_uuid)
        WHERE key = '{tags.SWEEP}' AND value = ? AND lifecycle_stage = 'active'
    )"""


def members(home: Home, sweep_id: str, metrics: Sequence[str]) -> "list[Run]":
    """With our own tags, their size, and the metrics whose keys begin with one of `metrics`."""
    from mlflow.entities import Metric, Param, Run, RunData, RunInfo, RunTag

    def by_run(table: str, columns: str, starts: Sequence[str]) -> dict[str, list[Any]]:
        query = f"SELECT run_uuid, {columns} FROM members JOIN {table} USING (run_uuid)"
        found = defaultdict(list)
        for start in starts:
            where = "WHERE key >= ? AND key < ? || '~'"
            for run_id, *row in _rows(home, f"{_MEMBERS} {query} {where}", sweep_id, start, start):
                found[run_id].append(row)
        return found

    own = by_run("tags", "key, value", ["geolip."])
    sizes = by_run("params", "key, value", ["parameters"])
    latest = by_run("latest_metrics", "key, value, is_nan", metrics)
    columns = "run_uuid, experiment_id, status, start_time, end_time, artifact_uri, name"
    return [
        Run(
            RunInfo(run_id, str(experiment), "", status, start, end, "active", artifacts, name),
            RunData(
                [Metric(key, _number(*value), 0, 0) for key, *value in latest[run_id]],
                [Param(*row) for row in sizes[run_id]],
                [RunTag(*row) for row in own[run_id]],
            ),
        )
        for run_id, experiment, status, start, end, artifacts, name in _rows(
            home, f"{_MEMBERS} SELECT {columns} FROM members", sweep_id
        )
        if run_id in own  # or it began between two of the queries
    ]


def history(home: Home, run_id: str, key: str | None) -> "list[Metric]":
    from mlflow.entities import Metric

    query = "SELECT key, value, is_nan, timestamp, step FROM metrics WHERE run_uuid = ?"
    # The plus makes SQLite look up the run and not the key, which every trial has.
    rows = _rows(home, f"{query} AND +key = coalesce(?, key)", run_id, key)
    return [Metric(key, _number(value, is_nan), *when) for key, value, is_nan, *when in rows]


def version_folder(reference: str) -> Path | None:
    """Where the store's own registry keeps a version. None leaves the question to MLflow."""
    home, match = Home(), VERSION.fullmatch(reference)
    elsewhere = os.environ.get("MLFLOW_TRACKING_URI") or os.environ.get("MLFLOW_REGISTRY_URI")
    if elsewhere or not (match and home.database.exists()):
        return None
    home.prepare()
    query = """
        SELECT coalesce(storage_location, source) FROM model_versions
        WHERE name = ?1 AND current_stage != 'Deleted_Internal' AND version = coalesce(
            (SELECT version FROM registered_model_aliases WHERE name = ?1 AND alias = ?2), ?3 + 0
        )"""
    with suppress(sqlite3.Error):
        for (location,) in _rows(home, query, *match.groups()):
            return path_of(location)
    return None


def path_of(location: str) -> Path | None:
    """An artifact location as a folder on this machine, if it is one."""
    parts = urlsplit(location)
    return Path(url2pathname(parts.path)) if parts.scheme == "file" else None


def _rows(home: Home, query: str, *values: Any) -> list[Any]:
    with closing(sqlite3.connect(home.database, timeout=60)) as database:
        return database.execute(query, values).fetchall()


def _number(value: float, is_nan: bool) -> float:
    return float("nan") if is_nan else value
