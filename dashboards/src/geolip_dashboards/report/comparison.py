"""Several sweeps or runs on one page."""

from itertools import accumulate, cycle

from mlflow.entities import Run

from geolip_dashboards.queries.sweeps import over_seeds
from geolip_dashboards.report.figures import COLOURS, Figure, axis, bands, figure, short_label
from geolip_dashboards.report.html import chart, page, paragraph, section, summary, table
from geolip_dashboards.report.sweep_charts import time_unit
from geolip_experiments.tracking.store import Store
from geolip_tuning.results.comparison import Entrant, common_metric, comparison, names_of
from geolip_tuning.results.summary import comparison_summary
from geolip_tuning.results.tables import search_rows, show


def comparison_page(store: Store, runs: list[Run]) -> str:
    entrants = [Entrant.find(store, run.info.run_id) for run in runs]
    result, names = comparison(store, entrants), names_of(entrants)
    scored = [each for each in entrants if not each.has_failed]
    metric, _ = common_metric(scored) or ("loss", False)
    scores = [[k, *row] for k, row in result["metrics"].items() if k.endswith(f"/{metric}")]
    scores = [row for row in scores if not row[0].startswith("train/")]
    failed = [each.has_failed for each in entrants]
    scores = [
        [k, *("failed" if f else v for f, v in zip(failed, row, strict=True))] for k, *row in scores
    ]
    settings = [[key, *row] for key, row in result["settings"].items() if key != "name"]
    facts, differences = (
        table([dict(zip(["", *names], map(show, row), strict=True)) for row in rows])
        if rows
        else paragraph("None.")
        for rows in ([*scores, *search_rows(result["sweeps"])], settings)
    )
    curves = over_seeds(store, dict(zip(names, map(Entrant.seeds, entrants), strict=True)), metric)
    units = {time_unit(store.config_of(each.run)) for each in entrants}
    sections = [
        section("Result", "", summary(comparison_summary(entrants, names)), facts),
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


def _progress(names: list[str], entrants: list[Entrant], metric: str) -> Figure | None:
    traces = []
    for name, each, colour in zip(names, entrants, cycle(COLOURS)):
        if each.sweep and each.sweep.metric == metric:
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
