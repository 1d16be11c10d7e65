"""How other processes watch and steer a sweep: through small files in the store.

The driver writes its status every two seconds. It deletes a request once it has acted on it, so a
request outlives a killed driver.
"""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from geolip_experiments.files import check_format, write_atomically
from geolip_experiments.home import Home

FORMAT = 1
STATUS = "status.json"
ALREADY_RUNNING = "The sweep {} is already running. Wait for it, stop it, or use another --name."


class Steering:
    """The status of the sweep whose study has this `name`, and the requests for its driver."""

    def __init__(self, home: Home, name: str) -> None:
        self.home, self.name = home, name
        self.folder = home.steering / sha256(name.encode()).hexdigest()[:16]

    @property
    def is_running(self) -> bool:
        return self.home.is_locked(f"sweep {self.name}")

    def request(self, **request: Any) -> Path:
        """`add` has settings. `stop` has a trial's number, or None for the whole sweep."""
        path = self.folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.request"
        _write(path, request)
        return path

    def requests(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        for path in sorted(self.folder.glob("*.request")):
            yield path, _read(path)

    def publish(self, status: dict[str, Any]) -> None:
        _write(self.folder / STATUS, status)

    def reset(self) -> None:
        """Forget an earlier launch's status, and any request that it should stop."""
        (self.folder / STATUS).unlink(missing_ok=True)
        for path, request in self.requests():
            if request == {"stop": None}:
                path.unlink()


def running_sweeps(home: Home) -> list[dict[str, Any]]:
    found = []
    for path in home.steering.glob(f"*/{STATUS}"):
        with suppress(FileNotFoundError):  # it has just ended
            found.append(_read(path))
    running = (
        status for status in found if Steering(home, status.pop("study", status["name"])).is_running
    )
    return sorted(running, key=lambda status: status["name"])


def _write(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **content}).encode())


def _read(path: Path) -> dict[str, Any]:
    content = json.loads(path.read_bytes())
    check_format(str(path), content.pop("format"), FORMAT)
    return content
