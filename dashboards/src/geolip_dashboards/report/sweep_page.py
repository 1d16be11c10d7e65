"""A sweep's report: the answer first, and then the evidence."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from geolip_dashboards.queries.frames import Tables
from geolip_dashboards.report.html import (
    chart,
    code,
    folded,
    headline,
    page,
    paragraph,
    section,
    table,
)
from geolip_dashboards.report.search_charts import SearchCharts, importance
from geolip_dashboards.report.sweep_charts import SweepCharts
from geolip_experiments.config import Config
from geolip_experiments.console import duration
from geolip_experiments.tracking import tags
from geolip_tuning.results.sweep_results import SweepResults
from geolip_tuning.results.tables import label, summary_rows, trial_rows

LEADERS = 10


def sweep_page(sweep: SweepResults, config: Config, tables: Tables) -> str:
    started = datetime.fromtimestamp(sweep.run.info.start_time / 1000, UTC)
    subtitle = (
        f"A sweep on {Path(config.data.source).name}, begun {started:%Y-%m-%d %H:%M} UTC: "
        f"{sweep.counts()}. Every score is from validation data."
    )
    answer = section("The search" if sweep.choice else "Result", "", *_answer(sweep))
    rest = [*_evidence(sweep, config, tables), _failures(sweep)]
    return page(sweep.name, subtitle, [_champion(sweep), answer, *rest])


def _answer(sweep: SweepResults) -> Iterator[str]:
    leaderboard, state = sweep.leaderboard, sweep.run.data.tags[tags.STATE]
    best, default = leaderboard.winner, leaderboard.default
    if state in ("RUNNING", "INTERRUPTED"):
        yield paragraph(f"The sweep is {state.lower()}, so this is the result so far.")
    if best is None:
        yield paragraph("No trial has completed, so there is nothing to promote.")
        return

    beaten, beside = sweep.standing()
    if beaten:
        yield paragraph(beside)
    figures = {f"{sweep.metric} of trial {best.number}": f"{best.value:.4f}"}
    for name, trial in (("its config", best), ("the default", default)):
        if trial and (spread := leaderboard.spread(trial)):
            figures[f"{name}, over {len(spread.values)} seeds"] = (
                f"{spread.mean:.4f} ± {spread.std:.4f}"
            )
        elif trial and trial is default and trial.value is not None:
            figures["the default, on one seed"] = f"{trial.value:.4f}"
    yield headline(
        figures | {"parameters": f"{best.parameters:,}", "training": duration(best.seconds)}
    )
    if beside and not beaten:
        yield paragraph(beside)
    yield paragraph("The best config:")
    yield code(label(best.settings))
    if verdict := leaderboard.verdict():
        yield paragraph(verdict)
        if len(summaries := summary_rows(leaderboard, sweep.metric)) > 1:
            yield table(summaries)
    else:
        yield paragraph(
            "Seed noise has not been measured, and the best of many trials is partly lucky. "
            "To rerun the top configs and the default on fresh seeds:"
        )
        yield code(f"geolip sweep {sweep.run.info.run_id} sweep.confirm_top=3")
    several = len(leaderboard.front) > 1
    yield paragraph(
        "To promote it, or another on the Pareto front:" if several else "To promote it:"
    )
    yield code(sweep.promote_command() + (f" --trial {best.number}" if several else ""))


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
    yield chart(
        "Pareto front", "No trial beats one on the line in both score and cost.", search.pareto()
    )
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
    hint = f"{sweep.what_mattered()} Whiskers hold 80% of the shares when trials are resampled."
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


def _champion(sweep: SweepResults) -> str:
    if (choice := sweep.choice) is None:
        return ""
    return section("The champion", "", paragraph(choice.verdict()), table(choice.table()))


def _failures(sweep: SweepResults) -> str:
    reasons = defaultdict(list)
    for trial in (*sweep.leaderboard.trials, *sweep.leaderboard.repeats):
        if trial.state == "FAIL":
            reasons[trial.reason].append(str(trial.number))
    rows = [{"trials": ", ".join(numbers), "reason": reason} for reason, numbers in reasons.items()]
    return section("Failures", "", table(rows) if rows else paragraph("No trial failed."))
