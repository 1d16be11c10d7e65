"""Trials as a table for the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from geolip_experiments.console import duration
from geolip_tuning.standings import Result, Standings

_STYLES = {"RUNNING": "cyan", "PRUNED": "dim", "WAITING": "dim", "FAIL": "red"}


def show(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)


def plain_table(header: Iterable[str], rows: Iterable[Iterable[Any]] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False, caption_justify="left")
    for title in header:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*(Text(show(value)) for value in row))
    return table


def trial_table(standings: Standings, results: Sequence[Result], metric: str) -> Table:
    keys = dict.fromkeys(key for result in results for key in result.settings)
    rows = []
    for result in results:
        spread = standings.spread(result) if result.repeat_of is None else None
        marks = "*" * (result in standings.front) + " default" * result.default
        rows.append(
            {
                "trial": f"{result.number}{marks}",
                "run": result.run_id[:8],
                "state": result.state.lower(),
                metric: result.value is not None and f"{result.value:.4f}",
                "over seeds": spread and f"{spread.mean:.4f} ± {spread.std:.4f}",
                **{key: show(result.settings.get(key)) for key in keys},
                "parameters": result.parameters and f"{result.parameters:,}",
                "epochs": result.epochs,
                "time": result.epochs and duration(result.seconds),
            }
        )
    titles = [title for title in (rows[0] if rows else ()) if any(row[title] for row in rows)]
    table = plain_table(title.removeprefix("model.").removeprefix("train.") for title in titles)
    for result, row in zip(results, rows, strict=True):
        style = "bold" if result == standings.winner else _STYLES.get(result.state)
        table.add_row(*(Text(str(row[title] or "")) for title in titles), style=style)
    return table
