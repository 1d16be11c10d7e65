"""The store's folder: `$GEOLIP_HOME`, by default `./geolip-runs`."""

import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.files import check_format, write_atomically

FORMAT = 1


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

    @property
    def data(self) -> Path:
        """What was given as `data=`. Earlier releases kept it among the caches."""
        for earlier in (self.datasets / "stored").glob("*"):
            with suppress(OSError):  # another process has moved it
                (self.path / "data").mkdir(exist_ok=True)
                earlier.rename(self.path / "data" / earlier.name)
        return self.path / "data"

    def claim(self, frame: str) -> Path:
        """A file that says that the MLflow store in use may need this frame of `data`."""
        uri = os.environ.get("MLFLOW_TRACKING_URI", "")
        return self.data / f"{frame}.{sha256(uri.encode()).hexdigest()[:8]}"

    def prepare(self, relocate: Callable[[str, str], None]) -> str:
        """Create the folder. If it was moved, `relocate` gets its artifacts' old and new places."""
        marker, here = self.path / "store.json", self.artifacts.as_uri()
        with self.lock("store"):
            new: dict[str, Any] = {"format": FORMAT, "id": uuid.uuid4().hex, "artifacts": None}
            stored = json.loads(marker.read_bytes()) if marker.exists() else new
            check_format(f"The store {self.path}", stored["format"], FORMAT)
            if stored["artifacts"] != here:
                if stored["artifacts"] and self.database.exists():
                    relocate(stored["artifacts"], here)
                    say(f"The store has moved, so its artifact paths now point into {self.path}.")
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
