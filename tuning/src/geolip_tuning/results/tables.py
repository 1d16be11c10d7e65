"""Trials as a table for the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len, set_cell_size
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from geolip_experiments.config import Settings
from geolip_experiments.console import duration
from geolip_tuning.results.leaderboard import Leaderboard, TrialResult

RIVALS = {"best": "the best config", "default": "the default", "plain": "the plain control"}
_STYLES = {"RUNNING": "cyan", "PRUNED": "dim", "WAITING": "dim", "PAUSED": "dim", "FAIL": "red"}


def show(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)


def plain_table(header: Iterable[str], rows: Iterable[Iterable[Any]] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    for title in header:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*(Text(show(value)) for value in row))
    return table


def short(key: str) -> str:
    return key.removeprefix("model.").removeprefix("train.")


def label(settings: Settings) -> str:
    """Settings as the overrides that a user would type."""
    words = {True: "true", False: "false", None: "null"}
    pairs = (
        f"{k}={words[v] if v is None or isinstance(v, bool) else show(v)}"
        for k, v in settings.items()
    )
    return " ".join(pairs) or "default"


def trial_rows(
    leaderboard: Leaderboard, results: Sequence[TrialResult], metric: str
) -> list[dict[str, str]]:
    """Text for each trial, without the columns that are empty for all."""
    keys = dict.fromkeys(key for result in results for key in result.settings)
    rows = []
    for result in results:
        spread = leaderboard.spread(result) if result.repeat_of is None else None
        marks = ("*" if result in leaderboard.front else "") + (
            " default" if result.default else ""
        )
        rows.append(
            {
                "trial": f"{result.number}{marks}",
                "run": result.run_id[:8],
                "state": result.outcome,
                metric: result.value is not None and f"{result.value:.4f}",
                "over seeds": spread and f"{spread.mean:.4f} ± {spread.std:.4f}",
                **{short(key): show(result.settings.get(key)) for key in keys},
                "parameters": result.parameters and f"{result.parameters:,}",
                "epochs": result.epochs,
                "time": result.epochs and duration(result.seconds),
            }
        )
    titles = [title for title in (rows[0] if rows else ()) if any(row[title] for row in rows)]
    return [{title: str(row[title] or "") for title in titles} for row in rows]


def summary_rows(leaderboard: Leaderboard, metric: str) -> list[dict[str, str]]:
    return [
        {
            "model": RIVALS[each.name],
            metric: str(each.spread),
            "parameters": f"{each.parameters:,}",
            "training": duration(each.seconds),
        }
        for each in leaderboard.seed_summaries()
    ]


def search_rows(searches: Sequence[dict[str, Any] | None]) -> list[list[str]]:
    """A row for each fact about the sweeps in a comparison, with its title first."""
    cells = [
        [
            f"{each['trials']} in {duration(each['seconds'])}",
            f"trial {each['winner']}",
            "" if each["mean"] is None else f"{each['mean']:.4f} ± {each['std']:.4f}",
        ]
        if each
        else [""] * 3
        for each in searches
    ]
    rows = zip(("trials", "winner", "over seeds"), *cells, strict=True)
    return [list(row) for row in rows if any(row[1:])]


def trial_table(
    leaderboard: Leaderboard, results: Sequence[TrialResult], metric: str, width: int
) -> Table | Segments:
    rows = trial_rows(leaderboard, results, metric)
    for row, result in zip(rows, results, strict=True):
        if result.repeat_of is not None:
            row["trial"] = f"{result.repeat_of} again"
    for title in ("epochs", "time", "run", "parameters"):  # sooner than fold every cell
        for row in rows if _length(_widths(rows)) > width else ():
            row.pop(title, None)
    styles = ["bold" if each == leaderboard.winner else _STYLES.get(each.state) for each in results]
    if rows and _length(widths := _widths(rows)) <= width:  # Rich takes a second for 1,000 rows
        lines = [
            " ".join(map(set_cell_size, cells, widths))
            for cells in (rows[0], *map(dict.values, rows))
        ]
        lines.insert(1, "─" * _length(widths))
        looks = (Style.parse(style or "none") for style in ("bold", None, *styles))
        return Segments(map(Segment, lines, looks), new_lines=True)
    table = plain_table(rows[0] if rows else ())
    for row, style in zip(rows, styles, strict=True):
        table.add_row(*map(Text, row.values()), style=style)
    return table


def _widths(rows: list[dict[str, str]]) -> list[int]:
    return [max(map(cell_len, (key, *(row[key] for row in rows)))) for key in (rows or [{}])[0]]


def _length(widths: list[int]) -> int:
    return sum(widths) + len(widths) - 1
