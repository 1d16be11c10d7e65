"""Which files may run: those that this store has trained with, or that the user has vouched for."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import sha256
from pathlib import Path

from geolip_experiments.errors import UserError
from geolip_experiments.files import write_atomically
from geolip_experiments.home import Home
from geolip_experiments.user_code.files import text_on_disk

_trusted: set[str] = set()  # in this process, which may have no store
_is_vouching = ContextVar("is_vouching", default=False)


def digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()


def trust(files: Mapping[str, str]) -> None:
    """For as long as this process lives."""
    _trusted.update(map(digest, files.values()))


def remember(files: Mapping[str, str]) -> None:
    """In every process that uses this store."""
    for text in files.values():
        if not _mark(text).exists():
            write_atomically(_mark(text), b"")


@contextmanager
def vouching(trust_code: bool) -> Iterator[None]:
    """With `trust_code`, the store remembers all code that is met in this block."""
    token = _is_vouching.set(trust_code or _is_vouching.get())
    try:
        yield
    finally:
        _is_vouching.reset(token)


def is_vouching() -> bool:
    return _is_vouching.get()


def check_trusted(files: Mapping[str, str]) -> None:
    """A file that equals the user's own of that name is theirs."""
    if is_vouching():
        remember(files)
    foreign = [
        path
        for path, text in files.items()
        if not (digest(text) in _trusted or _mark(text).exists() or text_on_disk(path) == text)
    ]
    if foreign:
        raise UserError(
            f"This needs code that came from elsewhere, which has not been run: "
            f"{', '.join(sorted(foreign))}. Read it in {_for_reading(files)}. If you trust it, add "
            "--trust-code to `geolip predict`, `evaluate`, `explain`, `serve`, `train` or "
            "`import`. In Python, that is trust_code=True. The store then remembers these files."
        )


def _mark(text: str) -> Path:
    return Home().tasks / "trusted" / digest(text)


def _for_reading(files: Mapping[str, str]) -> str:
    """These are the very files that would run, whatever else came with them."""
    folder = tempfile.mkdtemp(prefix="geolip-untrusted-")
    for path, text in files.items():
        write_atomically(Path(folder, path), text.encode(errors="backslashreplace"))
    return folder
