"""A sweep's report: the answer first, and then the evidence."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from geolip_dashboards.queries.frames import Tables
from geolip_dashboards.report.html import (
    chart,
    folded,
    headline,
    page,
    paragraph,
    section,
    summary,
    table,
)
from geolip_dashboards.report.search_charts import SearchCharts, importance
from geolip_dashboards.report.sweep_charts import SweepCharts
from geolip_experiments.config import Config
from geolip_experiments.console import duration
from geolip_experiments.tracking.summary import Command
from geolip_tuning.results.summary import sweep_summary
from geolip_tuning.results.sweep_results import SweepResults
from geolip_tuning.results.tables import trial_rows

LEADERS = 10


def sweep_page(sweep: SweepResults, config: Config, tables: Tables) -> str:
    started = datetime.fromtimestamp(sweep.run.info.start_time / 1000, UTC)
    subtitle = (
        f"A sweep on {Path(config.data.source).name}, begun {started:%Y-%m-%d %H:%M} UTC. "
        "Every score is from validation data."
    )
    answer = section("Result", "", *_answer(sweep))
    rest = [*_evidence(sweep, config, tables), _failures(sweep)]
    return page(sweep.name, subtitle, [answer, *rest])


def _answer(sweep: SweepResults) -> Iterator[str]:
    verdict, *rest = sweep_summary(sweep, importances=False)  # which have a section of their own
    yield summary([verdict])
    board = sweep.leaderboard
    if (best := board.winner) and not sweep.choice:
        figures = {f"{sweep.metric} of trial {best.number}": f"{best.value:.4f}"}
        for name, trial in (("its config", best), ("the default", board.default)):
            if trial and (spread := board.spread(trial)):
                title = f"{name}, over {len(spread.values)} seeds"
                figures[title] = f"{spread.mean:.4f} ± {spread.std:.4f}"
        figures |= {"parameters": f"{best.parameters:,}", "training": duration(best.seconds)}
        yield headline(figures)
    run_id = sweep.choice.champion if sweep.choice else best and best.run_id
    if run_id and run_id not in sweep.deleted:
        rest += ["To see which rows it gets wrong:", Command(f"geolip report {run_id[:8]}")]
    yield summary(rest)


def _evidence(sweep: SweepResults, config: Config, tables: Tables) -> Iterator[str]:
    charts, search = SweepCharts(sweep, config, tables), SearchCharts(sweep, config)
    hint = (
        "Mean ± std of the difference from the default, seed by seed. Orange is beyond seed noise."
    )
    yield chart("Effects", hint, charts.effects(), wide=True)
    yield _leaderboard(sweep)
    if not config.sweep.ablate:
        yield from _search(sweep, search, tables)
    hint = "The mean over seeds, within one standard deviation. Bands that overlap may be a tie."
    yield chart("Over seeds", hint, charts.seeds())
    yield chart("Learning curves", "A cross marks where a trial stopped early.", charts.curves())
    hint = "A line joins the trials that no other beats in both score and cost."
    yield chart("Pareto front", hint, search.pareto())
    hint = "Complete trials at their last epoch, averaged over layers. A trend is only a lead."
    geometry = chart("Geometry against score", hint, charts.geometry(), wide=True)
    yield folded("How the geometry went with the score", geometry)


def _leaderboard(sweep: SweepResults) -> str:
    board = sweep.leaderboard
    if not board.trials:
        return ""
    rows = trial_rows(board, board.trials, sweep.metric)
    kinds = ["winner" if trial is board.winner else trial.state.lower() for trial in board.trials]
    top = [
        n
        for n, trial in enumerate(board.trials)
        if n < LEADERS or trial is board.winner or trial is board.default
    ]
    rest = sorted(set(range(len(rows))) - set(top))
    first, others = (
        table([rows[n] for n in part], [kinds[n] for n in part]) if part else ""
        for part in (top, rest)
    )
    hint = "Each trial's best epoch. Ties go to the lower loss. Pruned trials stopped early."
    return section("Leaderboard", hint, first, folded(f"The other {len(rest):,} trials", others))


def _search(sweep: SweepResults, search: SearchCharts, tables: Tables) -> Iterator[str]:
    if not search.trials:
        return
    hint = (
        f"{sweep.what_mattered()} An orange bar stands out from chance, and a grey one does not. "
        "Whiskers hold 80% of the shares when trials are resampled."
    )
    yield chart("Importance", hint, importance(tables["importance"])) or section(
        "Importance", "", paragraph(sweep.what_mattered()), wide=False
    )
    hint = "If the line is still improving at the right, more trials may help."
    yield chart("Search history", hint, search.history())
    hint = (
        "The line is the median of nearby trials, whose other settings vary too. If it is best at "
        "one end, widen the range. Failed trials are drawn at the worst score."
    )
    yield chart("Each setting", hint, search.settings(), wide=True)
    hint = "Darker is better. The star won, a diamond was pruned and a cross failed."
    yield chart("Anchors × dimension", hint, search.pair("model.n_anchors", "model.manifold_dim"))
    yield chart("Compartments", hint, search.pair("model.n_comp", "model.d_comp"))


def _failures(sweep: SweepResults) -> str:
    reasons = defaultdict(list)
    for trial in (*sweep.leaderboard.trials, *sweep.leaderboard.repeats):
        if trial.state == "FAIL":
            reasons[trial.reason].append(str(trial.number))
    rows = [{"trials": ", ".join(numbers), "reason": reason} for reason, numbers in reasons.items()]
    return section("Failures", "", table(rows) if rows else paragraph("No trial failed."))
