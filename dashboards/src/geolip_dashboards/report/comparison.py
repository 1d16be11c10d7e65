"""Several sweeps or runs on one page."""

from itertools import accumulate, cycle

from mlflow.entities import Run

from geolip_dashboards.queries.sweeps import over_seeds
from geolip_dashboards.report.figures import COLOURS, Figure, axis, bands, figure, short_label
from geolip_dashboards.report.html import chart, page, paragraph, section, table
from geolip_dashboards.report.sweep_charts import time_unit
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store
from geolip_tuning.results.comparison import Entrant, comparison, why_incomparable
from geolip_tuning.results.tables import search_rows, show


def comparison_page(store: Store, runs: list[Run]) -> str:
    entrants = [Entrant.find(store, run.info.run_id) for run in runs]
    result, metric = comparison(store, entrants), entrants[0].run.data.tags[tags.METRIC]
    names = [
        name if result["names"].count(name) == 1 else f"{name} ({run.info.run_id[:8]})"
        for name, run in zip(result["names"], runs, strict=True)
    ]
    scores = [[k, *row] for k, row in result["metrics"].items() if k.endswith(f"/{metric}")]
    scores = [row for row in scores if not row[0].startswith("train/")]
    settings = [[key, *row] for key, row in result["settings"].items() if key != "name"]
    facts, differences = (
        table([dict(zip(["", *names], map(show, row), strict=True)) for row in rows])
        if rows
        else paragraph("None.")
        for rows in ([*scores, *search_rows(result["sweeps"])], settings)
    )
    curves = over_seeds(store, dict(zip(names, map(_seeds, entrants), strict=True)))
    units = {time_unit(store.config_of(each.run)) for each in entrants}
    sections = [
        section("Result", why_incomparable(entrants), facts),
        chart(
            "The searches",
            "The best score yet, by the training time of the trials so far. Earlier is cheaper.",
            _progress(names, entrants, f"val/{metric}"),
        ),
        chart(
            "Learning curves",
            "Each sweep shows its winner. A band is one standard deviation over seeds.",
            bands(curves, " or ".join(sorted(units)), f"val/{metric}", {}),
        ),
        section("Settings that differ", "", differences),
    ]
    return page(" and ".join(names), "A sweep stands for its winner.", sections)


def _seeds(entrant: Entrant) -> list[Run]:
    sweep = entrant.sweep
    if not (sweep and sweep.leaderboard.winner):
        return [entrant.run]
    return [sweep.members[t.run_id] for t in sweep.leaderboard.seeds(sweep.leaderboard.winner)]


def _progress(names: list[str], entrants: list[Entrant], metric: str) -> Figure | None:
    traces = []
    for name, each, colour in zip(names, entrants, cycle(COLOURS)):
        if each.sweep:
            board = each.sweep.leaderboard
            scored = sorted(
                (t.number, t.seconds, t.value) for t in board.trials if t.value is not None
            )
            _, seconds, scores = zip(*scored, strict=True)
            best = list(accumulate(scores, max if board.maximize else min))
            line = {"x": list(accumulate(seconds)), "y": best, "name": short_label(name)}
            traces.append(
                line | {"mode": "lines+markers", "line": {"color": colour, "shape": "hv"}}
            )
    across = axis("seconds of training", nticks=6, tickangle=0)
    return figure(traces, across, axis(metric), showlegend=True) if traces else None
