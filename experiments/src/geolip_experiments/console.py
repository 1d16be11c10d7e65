"""Progress and notices. They go to stderr, which leaves stdout to results."""

from rich.console import Console

from geolip_experiments.errors import redact

console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(text: str, style: str | None = None) -> None:
    """Print one notice, unwrapped so that links and commands can be copied."""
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
