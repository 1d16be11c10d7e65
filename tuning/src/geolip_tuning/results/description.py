"""A sweep's result where the MLflow UI shows it, kept true to what users have done there."""

from contextlib import suppress
from typing import TYPE_CHECKING

from geolip_experiments.console import say
from geolip_experiments.markdown import code, table
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.links import route, trials_route
from geolip_experiments.tracking.store import Store, study_of
from geolip_experiments.tracking.summary import as_markdown
from geolip_tuning.results.leaderboard import TrialResult
from geolip_tuning.results.summary import sweep_summary
from geolip_tuning.results.sweep_results import SweepResults, note_unfinished
from geolip_tuning.results.tables import label
from geolip_tuning.steering import Steering

if TYPE_CHECKING:
    from mlflow.entities import Run

LEADERS = 8
MAX_LENGTH = 8000  # of a tag in MLflow
END = "*Notes below this line are kept when the sweep resumes.*"


def find_run(store: Store, reference: str, trial: int | None = None) -> "Run":
    """One run. A sweep stands for its winner, or for the `trial` of that number."""
    note_unfinished(run := store.find(reference))
    if run.data.tags[tags.KIND] != "sweep" and trial is None:
        return run
    chosen = read_sweep(store, run).choose(trial)
    if chosen.outcome == "cut short":
        say(f"Trial {chosen.number} was cut short. {chosen.reason}", "yellow")
    return store.find(chosen.run_id)


def read_sweep(store: Store, run: "Run") -> SweepResults:
    """Its results, which are described again if it was renamed, or trials deleted or restored."""
    sweep, own = SweepResults.read(store, run), run.data.tags
    winner = sweep.leaderboard.winner
    marks = own.get(tags.WINNER), [t for t in sweep.leaderboard.trials if _is_marked(sweep, t)]
    is_stale = marks != ((winner.run_id, [winner]) if winner else (None, []))
    is_stale |= own.get(tags.DESCRIBED, "" if sweep.deleted else sweep.edits) != sweep.edits
    is_ours = store.began(run) and tags.PENDING not in own
    if is_stale and is_ours and not Steering(store.home, study_of(run)).is_running:
        from mlflow import MlflowException

        with suppress(MlflowException):  # the store may be one that this user can only read
            describe(store, sweep)
    return sweep


def describe(store: Store, sweep: SweepResults) -> None:
    """Mark the winner, and give the sweep's run its scores and a description."""
    client, run, winner = store.client, sweep.run, sweep.leaderboard.winner
    for trial in sweep.leaderboard.trials:
        if _is_marked(sweep, trial) != (trial is winner):
            mark = (
                "winner" + ", cut short" * bool(trial.reason) if trial is winner else trial.outcome
            )
            client.set_tag(trial.run_id, tags.OUTCOME, mark)
    if winner:
        client.set_tag(run.info.run_id, tags.WINNER, winner.run_id)
        best = sweep.members[winner.run_id].data.metrics.items()
        scores = {k: v for k, v in best if k.startswith("best/") and v != run.data.metrics.get(k)}
        store.log_scores(run.info.run_id, scores, step=0)
    elif tags.WINNER in run.data.tags:
        client.delete_tag(run.info.run_id, tags.WINNER)
    summary = as_markdown(sweep_summary(sweep))
    notes = f"{END}\n\n{run.data.tags.get(tags.NOTE, '').rpartition(END)[2].strip()}".strip()
    fitting = (f"{summary}\n\n{_leaders(sweep, n)}\n\n{notes}" for n in range(LEADERS, -1, -1))
    if text := next((each for each in fitting if len(each) <= MAX_LENGTH), None):
        client.set_tag(run.info.run_id, tags.NOTE, text)
    client.set_tag(run.info.run_id, tags.DESCRIBED, sweep.edits)


def _is_marked(sweep: SweepResults, trial: TrialResult) -> bool:
    return bool(sweep.members[trial.run_id].data.tags.get(tags.OUTCOME, "").startswith("winner"))


def _leaders(sweep: SweepResults, count: int) -> str:
    board = sweep.leaderboard
    shown = board.trials[:count]
    shown += [board.winner] if board.winner and board.winner not in shown else []
    rows = [
        [
            f"[Trial {trial.number}]({route(sweep.members[trial.run_id])})",
            "winner" if trial is board.winner else trial.outcome,
            "" if trial.value is None else f"{trial.value:.4f}",
            " ".join(map(code, label(trial.settings).split(" "))),
        ]
        for trial in shown
    ]
    report = code(f"geolip report {sweep.run.info.run_id[:8]}")
    links = f"See [all trials]({trials_route(sweep.run)}), or run {report} for charts."
    return (
        f"{table(['', 'Outcome', code(sweep.metric), 'Settings'], rows)}\n\n" * bool(rows) + links
    )
