"""The store's folder: `$GEOLIP_HOME`, by default `./geolip-runs`."""

import json
import os
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.files import check_format, write_atomically

FORMAT = 1

# Where MLflow keeps absolute paths to artifacts.
_PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]


class Home:
    """The store's paths and locks."""

    def __init__(self, path: str | None = None) -> None:
        path = path or os.environ.get("GEOLIP_HOME") or "geolip-runs"
        self.path = Path(path).expanduser().resolve()
        self.database = self.path / "mlflow.db"
        self.artifacts = self.path / "artifacts"
        self.checkpoints = self.path / "checkpoints"
        self.datasets = self.path / "datasets"
        self.reports = self.path / "reports"
        self.shared = self.path / "shared"
        self.splits = self.path / "splits"
        self.steering = self.path / "steering"
        self.tasks = self.path / "tasks"

    @property
    def has_store(self) -> bool:
        return bool(os.environ.get("MLFLOW_TRACKING_URI")) or self.database.exists()

    def prepare(self) -> str:
        """Create the folder, or follow it if it was moved. Returns the store's id."""
        marker, here = self.path / "store.json", self.artifacts.as_uri()
        with self.lock("store"):
            new: dict[str, Any] = {"format": FORMAT, "id": uuid.uuid4().hex, "artifacts": None}
            stored = json.loads(marker.read_bytes()) if marker.exists() else new
            check_format(f"The store {self.path}", stored["format"], FORMAT)
            if stored["artifacts"] != here:
                if stored["artifacts"] and self.database.exists():
                    self._relocate(stored["artifacts"], here)
                write_atomically(marker, json.dumps(stored | {"artifacts": here}).encode())
        return stored["id"]

    @contextmanager
    def lock(self, name: str, busy: str | None = None) -> Iterator[None]:
        """Exclude other processes: wait for them or, given the message `busy`, refuse at once."""
        lock = FileLock(self.path / "locks" / sha256(name.encode()).hexdigest()[:16])
        try:
            lock.acquire(blocking=busy is None)
        except Timeout:
            raise UserError(busy) from None
        except OSError as error:
            raise UserError(f"Cannot use {self.path} as GEOLIP_HOME: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def is_locked(self, name: str) -> bool:
        try:
            with self.lock(name, "busy"):
                return False
        except UserError:
            return True

    def share(self, files: Iterable[Path]) -> None:
        """Keep equal files once, as hard links. MLflow never writes into a file."""
        for file in (each for each in files if each.is_file() and each.stat().st_size > 2**15):
            with suppress(OSError), file.open("rb") as content:  # some disks have no links
                self.shared.mkdir(exist_ok=True)
                if not (twin := self.shared / file_digest(content, "sha256").hexdigest()).exists():
                    twin.hardlink_to(file)
                elif not twin.samefile(file):
                    (link := file.with_name(f"{file.name}.partial")).hardlink_to(twin)
                    link.replace(file)

    def drop_unshared(self) -> None:
        for file in self.shared.glob("*"):
            if file.stat().st_nlink == 1:
                file.unlink()

    def _relocate(self, old: str, new: str) -> None:
        with closing(sqlite3.connect(self.database, timeout=60)) as database, database:
            for table, column in _PATH_COLUMNS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": old, "new": new},
                )
        say(f"The store has moved, so its artifact paths now point into {self.path}.")
