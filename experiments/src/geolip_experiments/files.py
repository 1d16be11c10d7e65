"""Writing files so that a kill or a full disk leaves the previous version whole."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from geolip_experiments.errors import UserError


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write a file or a folder, which becomes `path` once it is whole."""
    partial = path.with_name(path.name + ".partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        if partial.is_file():
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except BaseException as error:
        shutil.rmtree(partial, ignore_errors=True)
        with suppress(OSError):
            partial.unlink()
        if not isinstance(error, OSError):
            raise
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is intact."
        ) from error


def file_name(name: str) -> str:
    return re.sub(r"\W+", "-", name).strip("-")[:80] or "unnamed"


def full_disk(error: BaseException, home: Path) -> Path | None:
    """The folder whose disk is full, if that may explain `error`. Libraries word it many ways."""
    folders = [folder for folder in (home, Path(tempfile.gettempdir())) if folder.exists()]
    folder = min(folders, key=lambda folder: shutil.disk_usage(folder).free >> 20)
    if isinstance(error, UserError):  # ours name the file, but for those that quote SQLite
        return folder if "disk is full" in str(error) else None
    says_so = any(words in str(error) for words in ("No space left", "disk is full", "quota exc"))
    return folder if says_so or shutil.disk_usage(folder).free < 1 << 20 else None


def check_format(what: str, found: int, supported: int) -> None:
    if found > supported:
        raise UserError(
            f"{what} has format {found}, and this release reads up to {supported}. "
            "Upgrade GeoLIP Lab."
        )
