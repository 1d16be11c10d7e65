"""The summary of a sweep, and that of a comparison."""

from collections import Counter
from collections.abc import Iterator, Sequence

from geolip_experiments.tracking import tags
from geolip_experiments.tracking.summary import Block, Command, noise_between, standing
from geolip_tuning.results.comparison import Entrant, common_metric
from geolip_tuning.results.leaderboard import SIGNIFICANCE
from geolip_tuning.results.sweep_results import SweepResults
from geolip_tuning.results.tables import label, summary_rows


def sweep_summary(sweep: SweepResults, importances: bool = True) -> Iterator[Block]:
    """The `importances` of thousands of trials take seconds."""
    board, own = sweep.leaderboard, sweep.run.data.tags
    if choice := sweep.choice:
        gone = " Its run has since been deleted." * (choice.champion in sweep.deleted)
        yield from (choice.verdict() + gone, choice.table())
    if winner := board.winner:
        yield _verdict(sweep)
        spread = board.spread(winner)
        yield from filter(None, [standing(own, spread.mean if spread else winner.value or 0)])
        if len(rivals := summary_rows(board, sweep.metric)) > 1:
            yield rivals
    else:
        yield "No trial has completed, so there is nothing to promote."
    is_over = own[tags.STATE] not in ("RUNNING", "INTERRUPTED")
    so_far = "" if is_over else f" It is {own[tags.STATE].lower()}, so this is the result so far."
    yield f"{sweep.name}: {sweep.counts()}.{so_far}"
    ends = Counter((t.state == "FAIL", t.reason) for t in board.trials if t.reason)
    for (failed, reason), count in ends.most_common(3):
        yield f"{count} {'failed' if failed else 'stopped early'}. {reason}"
    if winner is None:
        return
    if importances and len(board.configs) > 1 and not own.get(tags.ABLATION):
        yield sweep.what_mattered()
    yield from ("The best config:", Command(label(winner.settings)))
    if choice:
        return
    if not board.verdict():
        yield "To rerun the top configs and the default on fresh seeds:"
        yield Command(f"geolip sweep {sweep.run.info.run_id[:8]} sweep.confirm_top=3")
    several = len(board.front) > 1
    yield (
        "To promote it, or another on the Pareto front, marked *:" if several else "To promote it:"
    )
    yield Command(sweep.promote_command() + f" --trial {winner.number}" * several)


def _verdict(sweep: SweepResults) -> str:
    board = sweep.leaderboard
    winner, default = board.winner, board.default
    assert winner and winner.value is not None
    lead = ""
    if default and default is not winner and default.value is not None:
        gain = (winner.value - default.value) * (1 if board.maximize else -1)
        lead = f", {abs(gain):.4f} {'better' if gain >= 0 else 'worse'} than the default's"
        lead = lead if gain else ", which ties with the default's"
    noise = "Seed noise has not been measured, and the best of many trials is partly lucky."
    cut = " It was cut short, as sweep.time ended before its last step." * bool(winner.reason)
    return (
        f"Trial {winner.number} wins, with a {sweep.metric} of {winner.value:.4f}{lead}.{cut} "
        f"{board.verdict() or noise}"
    )


def comparison_summary(entrants: Sequence[Entrant], names: Sequence[str]) -> Iterator[Block]:
    """`names` tell the entrants apart."""
    named = list(zip(names, entrants, strict=True))
    scored = [(name, each) for name, each in named if not each.has_failed]
    found = common_metric([each for _, each in scored])
    rows = {each.run.data.tags.get(tags.VAL_DATA) for _, each in scored}
    if len(scored) > 1 and found and len(rows) == 1:
        metric, maximize = found
        ranked = sorted(scored, key=lambda pair: pair[1].score(metric), reverse=maximize)
        yield _lead(*ranked[0], *ranked[1], metric)
    elif len(scored) > 1:
        why = "were scored on different rows" if found else "have no score in common"
        yield f"These {why}, so none can be called better."
    for name, each in named:
        if each.has_failed:
            yield f"{name} failed. {each.run.data.tags.get(tags.REASON, '')}".strip()


def _lead(name: str, first: Entrant, other: str, second: Entrant, metric: str) -> str:
    a, b = first.score(metric), second.score(metric)
    if a == b:
        return f"{name} and {other} are level, with a val/{metric} of {a:.4f}."
    noise = noise_between(first.run.data.tags | {tags.METRIC: metric}, a, b)
    if (ours := first.spread(metric)) and (theirs := second.spread(metric)):
        side = "beyond" if ours.differs_from(theirs) else "within"
        noise = f"That is {side} seed noise (Welch's t-test at {SIGNIFICANCE:.0%})."
    lead = f"{name} is better than {other} by {abs(a - b):.4f}"
    mean = "mean " * bool(ours or second.spread(metric))
    return f"{lead}, with a {mean}val/{metric} of {a:.4f} against {b:.4f}. {noise}"
