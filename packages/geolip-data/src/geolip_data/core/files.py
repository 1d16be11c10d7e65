"""A text file's content, with its BOM dropped and its lines ending in `\\n`."""

from codecs import BOM_UTF8
from pathlib import Path

from geolip_data.core.errors import DataError
from geolip_data.core.limits import check_expanded


def read_text(path: Path) -> str:
    return as_text(path, read_bytes(path))


def read_bytes(path: Path) -> bytes:
    try:
        check_expanded(path, path.stat().st_size)
        content = path.read_bytes().removeprefix(BOM_UTF8)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if b"\0" in content:
        raise DataError(
            f"{path} is not UTF-8 text, as it holds a NUL. Save it as UTF-8, or a table as .xlsx."
        )
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def as_text(path: Path, content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8."
        ) from None
