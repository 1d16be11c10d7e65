"""The one module that knows MLflow's private tables, for what its client does slowly or not at all.

MLflow takes seconds to import, and its client loads every setting and metric of each run. It also
has no public way to delete a run for good, or to move a store.
"""

import os
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from geolip_experiments.home import Home

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel, Metric, Run

VERSION = re.compile(r"models:/([^/]+?)(?:@([\w-]+)|/(\d+))")

_INFO = {"run_id": "run_uuid", "run_name": "name", "experiment_id": "CAST(experiment_id AS TEXT)"}
_INFO |= {c: c for c in ("status", "start_time", "end_time", "lifecycle_stage", "artifact_uri")}
_DATA = {
    "tags": ("tags", "value"),
    "params": ("params", "value"),
    "metrics": ("latest_metrics", "CASE WHEN is_nan THEN NULL ELSE value END"),
}
_PATHS = [  # where MLflow keeps absolute paths to artifacts
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]


def runs(
    home: Home,
    tags: Mapping[str, str | None],
    attributes: Mapping[str, str],
    starts: Mapping[str, Sequence[str]] = {},
) -> "list[Run]":
    """Newest first, each with MLflow's `info` and `data`. A tag that is None may have any value,
    and a `run_id` may be the start of one. `starts` may keep the tags, params or metrics to those
    whose keys begin so."""
    tagged = "run_uuid IN (SELECT run_uuid FROM tags WHERE key = ? AND value = coalesce(?, value))"
    tests = [tagged] * len(tags) + [f"{_INFO[key]} = ?" for key in attributes if key != "run_id"]
    values = [each for pair in tags.items() for each in pair]
    values += [value for key, value in attributes.items() if key != "run_id"]
    if start := attributes.get("run_id"):
        tests, values = [*tests, "run_uuid BETWEEN ? AND ?"], [*values, start, f"{start}~"]
    query = f"SELECT {', '.join(f'{c} AS {name}' for name, c in _INFO.items())} FROM runs"
    with _database(home) as database:
        database.execute(f"CREATE TEMP TABLE found AS {query} WHERE {' AND '.join(tests)}", values)
        found: dict[str, Any] = {
            row[0]: SimpleNamespace(
                info=SimpleNamespace(**dict(zip(_INFO, row, strict=True))),
                data=SimpleNamespace(tags={}, params={}, metrics={}),
            )
            for row in database.execute("SELECT * FROM found ORDER BY start_time DESC, run_id")
        }
        for name, (table, value) in _DATA.items():
            query = (
                f"SELECT run_id, key, {value} FROM found CROSS JOIN {table} ON run_uuid = run_id"
            )
            absent = float("nan") if name == "metrics" else ""
            for start in starts.get(name, [""]):
                keys = start, f"{start}\U0010ffff"
                for run_id, key, each in database.execute(f"{query} AND key BETWEEN ? AND ?", keys):
                    getattr(found[run_id].data, name)[key] = absent if each is None else each
    return list(found.values())


def experiments(home: Home) -> dict[str, str]:
    """Their names by their ids."""
    with _database(home) as database:
        return dict(database.execute("SELECT CAST(experiment_id AS TEXT), name FROM experiments"))


def history(home: Home, run_id: str, key: str | None) -> "list[Metric]":
    from mlflow.entities import Metric

    query = "SELECT key, value, is_nan, timestamp, step FROM metrics WHERE run_uuid = ?"
    with _database(home) as database:
        # The plus makes SQLite look up the run and not the key, which every trial has.
        rows = database.execute(f"{query} AND +key = coalesce(?, key)", (run_id, key))
        return [Metric(k, float("nan") if is_nan else v, *when) for k, v, is_nan, *when in rows]


def version_folder(reference: str) -> Path | None:
    """Where the store's own registry keeps a version. None leaves the question to MLflow."""
    home, match = Home(), VERSION.fullmatch(reference)
    elsewhere = os.environ.get("MLFLOW_TRACKING_URI") or os.environ.get("MLFLOW_REGISTRY_URI")
    if elsewhere or not (match and home.database.exists()):
        return None
    prepare(home)
    query = """
        SELECT coalesce(storage_location, source) FROM model_versions
        WHERE name = ?1 AND current_stage != 'Deleted_Internal' AND version = coalesce(
            (SELECT version FROM registered_model_aliases WHERE name = ?1 AND alias = ?2), ?3 + 0
        )"""
    with suppress(sqlite3.Error), _database(home) as database:
        for (location,) in database.execute(query, match.groups()):
            return path_of(location)
    return None


def path_of(location: str) -> Path | None:
    """An artifact location as a folder on this machine, if it is one."""
    parts = urlsplit(location)
    return Path(unquote(parts.path)) if parts.scheme == "file" else None


def prepare(home: Home) -> str:
    """Create the store's folder, or follow it if it was moved. Returns its id."""
    return home.prepare(partial(_relocate, home))


def erase_run(client: "MlflowClient", run_id: str) -> None:
    """As `mlflow gc` does, in any database."""
    client._tracking_client.store._hard_delete_run(run_id)


def tag_deleted_run(client: "MlflowClient", run_id: str, key: str, value: str) -> None:
    """Which the client refuses to do."""
    from mlflow.store.tracking.dbmodels.models import SqlTag

    with client._tracking_client.store.ManagedSessionMaker(read_only=False) as session:
        session.merge(SqlTag(run_uuid=run_id, key=key, value=value))


def erase_model(client: "MlflowClient", model_id: str) -> None:
    client._tracking_client.store._hard_delete_logged_model(model_id)


def deleted_models(client: "MlflowClient") -> "dict[str, LoggedModel]":
    """By their ids."""
    tables = client._tracking_client.store
    ids = tables._get_deleted_logged_models()
    return {each: tables.get_logged_model(each, allow_deleted=True) for each in ids}


def _relocate(home: Home, old: str, new: str) -> None:
    with _database(home) as database:
        for table, column in _PATHS:
            database.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": old, "new": new},
            )


@contextmanager
def _database(home: Home) -> Iterator[sqlite3.Connection]:
    """One transaction, so that all of its queries see the same moment."""
    with closing(sqlite3.connect(home.database, timeout=60)) as database, database:
        database.execute("BEGIN")
        yield database
