"""Writing files so that a kill or a full disk leaves the previous version whole."""

import os
import shutil
import tempfile
from pathlib import Path

from geolip_experiments.errors import UserError


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(path.name + ".partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise UserError(
            f"Cannot write {path}: {error.strerror}. What was saved before is intact."
        ) from error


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
