"""A text file's content, with its BOM dropped and its lines ending in `\\n`."""

from codecs import BOM_UTF8
from mmap import ACCESS_READ, mmap
from pathlib import Path

from geolip_data.core.errors import DataError
from geolip_data.core.limits import check_expanded

Content = bytes | mmap


def read_text(path: Path) -> str:
    return as_text(path, read_bytes(path))


def read_bytes(path: Path) -> Content:
    """A file that needs no change is mapped, which spares a copy."""
    try:
        with path.open("rb") as file:
            check_expanded(path, size := path.stat().st_size)
            content: Content = mmap(file.fileno(), 0, access=ACCESS_READ) if size else file.read()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if content.find(b"\0") >= 0:
        raise DataError(
            f"{path} is not UTF-8 text, as it holds a NUL. Save it as UTF-8, or a table as .xlsx."
        )
    if content[:3] == BOM_UTF8 or content.find(b"\r") >= 0:
        return content[:].removeprefix(BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content


def as_text(path: Path, content: Content) -> str:
    try:
        return str(content, "utf-8")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise DataError(
            f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8."
        ) from None
