"""After the search: the last fits, the choice among all candidates, and a run for each finalist."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from geolip_experiments.config import override
from geolip_experiments.ensembling import Selection
from geolip_experiments.errors import TrainingError, UserError
from geolip_experiments.fitting import rank
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import Supervised, Task
from geolip_experiments.tracking import folders, tags
from geolip_experiments.tracking.baselines import as_tags
from geolip_experiments.tracking.fitted import as_history, record_predictor
from geolip_experiments.tracking.models import load_model
from geolip_experiments.tracking.record import Record
from geolip_experiments.tracking.store import Store
from geolip_tuning.autotune.candidates import TREES_SHARE, Candidate, Candidates, has_trees
from geolip_tuning.autotune.limits import Limits
from geolip_tuning.ray_backend.cluster import Cluster
from geolip_tuning.results.champion import Choice
from geolip_tuning.results.sweep_results import SweepResults


class Finalist(NamedTuple):
    """The ensemble, or the best of one kind."""

    candidate: Candidate
    members: list[int]
    run_id: str = ""


class Finals(NamedTuple):
    finalists: dict[str, Finalist]
    limits: Limits
    optimism: float | None
    geometry_added: float | None


def choose_champion(
    store: Store,
    sweep: SweepResults,
    search: Setup,
    candidates: Candidates,
    cluster: Cluster,
    seconds: float,
    moves_thresholds: bool,
) -> Choice:
    """The choice is kept on the sweep's run, and stands for as long as its runs do."""
    if (choice := Choice.from_tags(sweep.run.data.tags)) and _has_runs(store, choice):
        candidates.forget()
        return choice
    task, planned = candidates.setup.task, candidates
    share = 1 - TREES_SHARE * has_trees(task)
    if candidates.can_refit(sweep.leaderboard, share * seconds):
        with candidates.fitting_variants(seconds):
            candidates.fit_networks(search.config, sweep.leaderboard, cluster, share * seconds)
        finals = _blended(candidates, moves_thresholds)
    else:
        finals = _single(store, sweep, candidates := planned.beside(search))
    scores = {kind: each.candidate.model.scores for kind, each in finals.finalists.items()}
    kinds = sorted(scores, key=lambda kind: rank(task, scores[kind]))
    run_ids = _record(store, sweep, candidates, finals.finalists)
    allowed = [kind for kind in kinds if finals.limits.allow(finals.finalists[kind].members)]
    if not allowed:
        raise UserError(f"{finals.limits.refusal()} `geolip runs` lists them, to promote by hand.")

    def described(kind: str) -> dict[str, Any]:
        members, value = finals.finalists[kind].members, scores[kind].get(sweep.metric, math.nan)
        own = {"name": _name(candidates, kind, members), "predictor": kind, "run_id": run_ids[kind]}
        size = round(finals.limits.megabytes(members), 4)
        return own | {"value": None if math.isnan(value) else value, "size_mb": size}

    choice = Choice(
        sweep.metric,
        _rows(search if finals.finalists[allowed[0]].run_id else candidates.setup),
        list(map(described, kinds)),
        run_ids[allowed[0]],
        run_ids.get("network"),
        len(candidates.found) + (0 if candidates.trainings else len(sweep.leaderboard.trials)),
        finals.optimism,
        finals.geometry_added,
    )
    store.client.set_tag(sweep.run.info.run_id, tags.CHAMPION, choice.as_tag())
    planned.forget()
    return choice


def _blended(candidates: Candidates, moves_thresholds: bool) -> Finals:
    setup, found = candidates.setup, [each for _, each in sorted(candidates.found.items())]
    task, models = setup.task, [each.model for each in found]
    assert isinstance(task, Supervised)
    if not models:
        raise TrainingError(f"No predictor could be fitted. {candidates.failures[-1]['error']}")
    limits, everyone = Limits(setup, models), range(len(models))
    selection = Selection(task, models, limits.allow, moves_thresholds)
    blends, finalists = selection.finalists(everyone), {}
    for kind, blend in blends.items():
        model = selection.predictor(blend, setup.data.info, dict(setup.data.start))
        history = found[min(blend.shares)].history if kind == "network" else []
        seconds = sum(found[number].seconds for number in blend.shares)
        finalists[kind] = Finalist(Candidate(model, seconds, history), list(blend.shares))
    winner, fair = selection.winner(blends), selection.unbiased_score(everyone)
    if winner is None or fair is None:
        return Finals(finalists, limits, None, None)
    optimism = _gain(task, blends[winner].scores[f"val/{task.metric}"], fair)
    without = selection.unbiased_score([n for n in everyone if not models[n].is_network])
    is_used = any(models[number].is_network for number in blends[winner].shares)
    return Finals(finalists, limits, optimism, _gain(task, fair, without) if is_used else 0)


def _single(store: Store, sweep: SweepResults, candidates: Candidates) -> Finals:
    """The search's winner beside the baselines. Its repeats show how lucky its own seed was."""
    task, winner = candidates.setup.task, sweep.choose(None)
    network = Candidate(load_model(store, winner.run_id), winner.seconds, [])
    found = sorted(candidates.found.values(), key=lambda each: rank(task, each.model.scores))
    finalists = {"network": Finalist(network, [len(found)], winner.run_id)}
    for number, each in enumerate(found):
        finalists.setdefault(str(each.model.config.predictor), Finalist(each, [number]))
    limits = Limits(candidates.setup, [each.model for each in (*found, network)])
    spread = sweep.leaderboard.spread(winner)
    rival = found[0].model.scores[f"val/{task.metric}"] if found else None
    lead = _gain(task, winner.value, rival)
    optimism = _gain(task, winner.value, spread.mean) if spread and (lead or 0) >= 0 else None
    added = _gain(task, spread.mean if spread else winner.value, rival)
    return Finals(finalists, limits, optimism, added)


def _record(
    store: Store, sweep: SweepResults, candidates: Candidates, finalists: dict[str, Finalist]
) -> dict[str, str]:
    """The test rows are scored here, once, when no choice is left to make."""
    setup, new = candidates.setup, {k: each for k, each in finalists.items() if not each.run_id}
    tests = {kind: each.candidate.model.score_test(setup.data) for kind, each in new.items()}
    baselines = [
        {
            "name": each.name,
            "predictor": kind,
            "metrics": new[kind].candidate.model.scores | tests[kind],
        }
        for kind, each in candidates.kinds.items()
        if kind in new
    ]
    run_ids = {kind: each.run_id for kind, each in finalists.items()}
    for kind, ((model, seconds, history, _), _, _) in new.items():
        name = f"{sweep.name[:180]}-{kind.replace('network', 'geometric')}"
        model = replace(model, config=override(model.config, {"name": name}))
        others = [
            each for each in (*baselines, *candidates.failures) if each.get("predictor") != kind
        ]
        own = setup.tags | as_tags(others, "val/", "test/")
        key, epochs = folders.digest(model.to_bytes())[:32], as_history(model, seconds, history)
        record = Record(
            key,
            name,
            model.config,
            own,
            history=epochs,
            scores=tests[kind],
            files=setup.files,
            unused=setup.unused,
        )
        run_ids[kind] = record_predictor(store, model, record)
    return run_ids


def _name(candidates: Candidates, kind: str, members: list[int]) -> str:
    own = {"ensemble": f"an ensemble of {len(members)}", "network": "the geometric model"}
    return own.get(kind) or candidates.kinds[kind].name


def _rows(setup: Setup) -> str:
    data = setup.data
    count = sum(len(each.val or ()) for each in data.folds or [data])
    rows = f"{len(data.folds)} folds" if len(data.folds) > 1 else "the validation split"
    rows += f" of {count:,} rows" if isinstance(setup.task, Supervised) else ""
    return rows + (", before it was refitted on all rows" if data.folds else "")


def _gain(task: Task, ours: float | None, theirs: float | None) -> float | None:
    if ours is None or theirs is None or math.isnan(ours - theirs):
        return None
    return ours - theirs if task.maximize else theirs - ours


def _has_runs(store: Store, choice: Choice) -> bool:
    try:
        return all(store.find(each["run_id"]) for each in choice.predictors)
    except UserError:  # one was deleted, or the sweep came from another store
        return False
