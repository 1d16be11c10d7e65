"""A sweep's result, written where the MLflow UI shows it."""

import re

from geolip_experiments.markdown import code, table
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.links import route, trials_route
from geolip_experiments.tracking.store import Store
from geolip_tuning.results.sweep_results import SweepResults
from geolip_tuning.results.tables import label

LEADERS = 8
MAX_LENGTH = 8000  # of a tag in MLflow
END = "*Notes below this line are kept when the sweep resumes.*"


def describe(store: Store, sweep: SweepResults) -> None:
    """Mark the winner, and give the sweep's run its scores and a description."""
    client, run, winner = store.client, sweep.run, sweep.leaderboard.winner
    for run_id, member in sweep.members.items():
        wins = winner is not None and run_id == winner.run_id
        if wins != (member.data.tags.get(tags.OUTCOME) == "winner"):
            client.set_tag(run_id, tags.OUTCOME, "winner" if wins else "complete")
    if winner:
        client.set_tag(run.info.run_id, tags.WINNER, winner.run_id)
        best = sweep.members[winner.run_id].data.metrics.items()
        scores = {k: v for k, v in best if k.startswith("best/") and v != run.data.metrics.get(k)}
        store.log_scores(run.info.run_id, scores, step=0)
    notes = f"{END}\n\n{run.data.tags.get(tags.NOTE, '').rpartition(END)[2].strip()}".strip()
    fitting = (f"{_markdown(sweep, rows)}\n\n{notes}" for rows in range(LEADERS, -1, -1))
    if text := next((each for each in fitting if len(each) <= MAX_LENGTH), None):
        client.set_tag(run.info.run_id, tags.NOTE, text)


def _markdown(sweep: SweepResults, leaders: int) -> str:
    board, parts = sweep.leaderboard, []
    if choice := sweep.choice:
        predictors = choice.table()
        cells = (map(_plain, row.values()) for row in predictors)
        parts += [_plain(choice.verdict()), table(list(map(_plain, predictors[0])), cells)]
    if winner := board.winner:
        parts += [
            f"**[Trial {winner.number}]({route(sweep.members[winner.run_id])}) wins**, with a "
            f"{code(sweep.metric)} of {winner.value:.4f}. {board.verdict() or ''}",
            _plain(f"{sweep.standing()[1]} {sweep.what_mattered()}"),
            f"To register it: {code(sweep.promote_command())}",
        ]
    rows = [
        [
            f"[{trial.number}]({route(sweep.members[trial.run_id])})",
            "winner" if trial is winner else trial.state.lower().replace("fail", "failed"),
            "" if trial.value is None else f"{trial.value:.4f}",
            " ".join(map(code, label(trial.settings).split(" "))),
        ]
        for trial in board.trials[:leaders]
    ]
    parts.append(
        f"[All trials]({trials_route(sweep.run)}): {sweep.counts()}. "
        f"For charts, run {code(f'geolip report {sweep.run.info.run_id[:8]}')}."
    )
    parts += [table(["Trial", "Outcome", code(sweep.metric), "Settings"], rows)] if rows else []
    return "\n\n".join(part.strip() for part in parts)


def _plain(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|!])", r"\\\1", text)
