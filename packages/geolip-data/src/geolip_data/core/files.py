"""A text file's content, with its BOM dropped and its lines ending in `\\n`."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

from geolip_data.core.errors import DataError
from geolip_data.core.limits import MAX_CELL, cell_too_large, check_expanded

BLOCK = 1 << 20  # characters

QUOTED = re.compile(r'(?:^|[,;\t|\n]) *"[^"]*(?:""[^"]*)*("?)')

Content = bytes | mmap
Record = dict[str, Any]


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
    _check_no_nul(path, content)
    if content[:3] == BOM_UTF8 or content.find(b"\r") >= 0:
        return content[:].removeprefix(BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content


def text_blocks(path: Path, quoted: bool = False) -> Iterator[tuple[int, bytes]]:
    """Whole lines, some at a time, with the number of the first. If the text is `quoted`, a block
    goes on to the end of any cell in quotes."""
    line = 1
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            while text := file.read(BLOCK):
                parts, size, unread = [text], 0, text
                while size <= MAX_CELL and (more := file.readline(MAX_CELL + 1)):
                    parts.append(more)
                    size += len(more)
                    if len(more) > MAX_CELL:
                        raise cell_too_large(f"{path}, line {line + text.count(chr(10))}")
                    if not (quoted and _ends_in_quotes(unread + more)):
                        break
                    unread = '"'
                _check_no_nul(path, content := "".join(parts).encode(errors="surrogateescape"))
                as_text(path, content, line)
                yield line, content
                line += content.count(b"\n")
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None


def first_block(path: Path) -> bytes:
    return next(text_blocks(path), (1, b""))[1]


def json_records(path: Path, lines: list[str], first: int = 1) -> Iterator[tuple[int, Record]]:
    """The objects of JSON Lines that are not empty, each with the number of its line."""
    for line, source in enumerate(lines, first):
        try:
            pairs = json.loads(source).items() if source.strip() else ()
        except (ValueError, AttributeError, RecursionError):
            raise DataError(
                f"{path}, line {line}: JSON Lines has one whole object on each line."
            ) from None
        if pairs:
            yield line, dict(pairs)


def _ends_in_quotes(text: str) -> bool:
    """A quote that does not open a cell, such as an inch mark, is text."""
    return '"' in text and QUOTED.findall(text)[-1:] == [""]


def _check_no_nul(path: Path, content: Content) -> None:
    if content.find(b"\0") >= 0:
        raise DataError(
            f"{path} is not UTF-8 text, as it holds a NUL. Save it as UTF-8, or a table as .xlsx."
        )


def as_text(path: Path, content: Content, first: int = 1) -> str:
    try:
        return str(content, "utf-8")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + first
        raise DataError(
            f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8, which Excel calls "
            '"CSV UTF-8".'
        ) from None
