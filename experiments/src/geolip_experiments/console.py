"""Progress and notices. They go to stderr, which leaves stdout to results."""

import sys
from collections import deque
from contextlib import suppress
from typing import Any

from rich.console import Console

from geolip_experiments.errors import redact


class _Stderr:
    """Whatever stderr is at the moment. Work goes on when its terminal has been closed."""

    @property
    def _stream(self) -> Any:
        return getattr(sys.stderr, "rich_proxied_file", sys.stderr)  # a live display redirects it

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._stream.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()


_stderr: Any = _Stderr()
console = Console(file=_stderr, markup=False, emoji=False, highlight=False)
transcript: deque[str] = deque(maxlen=20_000)
"""The notices since training was last launched, which its run keeps."""


def say(text: str, style: str | None = None) -> None:
    """Print one notice, unwrapped so that links and commands can be copied."""
    transcript.append(redact(text))
    console.print(redact(text), style=style, soft_wrap=True)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return (
        f"{hours}h{minutes:02}m"
        if hours
        else f"{minutes}m{seconds:02}s"
        if minutes
        else f"{seconds}s"
    )
