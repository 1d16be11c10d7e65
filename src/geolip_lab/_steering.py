"""Watching and steering sweeps while they run."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from geolip_experiments.config import (
    Overrides,
    check_start,
    flatten,
    load_config,
    overridden,
)
from geolip_experiments.errors import UserError
from geolip_experiments.home import Home
from geolip_lab._notebook import shown
from geolip_lab.types import Status, Steered
from geolip_tuning.steering import Steering, running_sweeps

if TYPE_CHECKING:
    from geolip_experiments.tracking.store import Store
    from geolip_tuning.results.sweep_results import SweepResults

PATIENCE = 60  # seconds to wait for a sweep's driver


def status() -> Status:
    """Running `sweeps`, each with its `running` trials and `seconds_left`, and single `runs`."""
    from geolip_experiments.tracking import tags
    from geolip_experiments.tracking.store import open_store

    if not Home().has_store:
        return shown({"sweeps": [], "runs": []})
    with open_store() as store:
        found = store.search({tags.KIND: "run", tags.STATE: "RUNNING", tags.STORE: store.id})
    runs = [
        {
            "name": run.info.run_name,
            "run_id": run.info.run_id,
            "device": run.data.tags.get("device"),
            "epochs": int(run.data.metrics.get("train/epoch", 0)),
        }
        for run in found
        if store.home.is_locked(run.data.tags[tags.ID])
    ]
    sweeps = running_sweeps(store.home)
    for each in sweeps:  # it may have been renamed since it began
        each["name"] = next((r.info.run_name for r in store.named(each["run_id"])), each["name"])
    return shown({"sweeps": sweeps, "runs": runs})


def stop(sweep: str, *, trial: int | None = None) -> Steered:
    """Stop a running sweep, which its own command resumes. With `trial`, prune only that one."""
    from geolip_experiments.tracking.store import open_store

    with open_store() as store:
        results, steering = _find(store, sweep)
    if not steering.is_running:
        raise UserError(f"The sweep {results.name} is not running. `geolip status` shows what is.")
    if trial is None:
        steering.request(stop=None)
        done = _wait(lambda: not steering.is_running)
        return _steered(results, f"The sweep {'has stopped' if done else 'is stopping'}.")
    states = {each.number: each.state for each in results.leaderboard.trials}
    for each in running_sweeps(store.home):  # MLflow may not have heard of the newest yet
        if each["run_id"] == results.run.info.run_id:
            states |= {
                running["number"]: "RUNNING" if running["repeat_of"] is None else "REPEAT"
                for running in each["running"]
            }
    if states.get(trial) == "REPEAT":
        raise UserError(f"Trial {trial} confirms another on a fresh seed, and cannot stop alone.")
    if states.get(trial) not in ("RUNNING", "WAITING", "PAUSED"):
        why = "has ended already" if trial in states else "does not exist"
        raise UserError(f"Trial {trial} of {results.name} {why}. `geolip status` shows what runs.")
    request = steering.request(stop=trial)
    _wait(lambda: not (request.exists() and steering.is_running))
    return _steered(results, f"Trial {trial} {'will stop' if request.exists() else 'has ended'}.")


def add(sweep: str, overrides: Overrides) -> Steered:
    """Have a sweep try these settings next, with its config's own values for all others.

    The trial is never pruned. If the sweep is not running, it is tried when the sweep resumes.
    """
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.results.tables import label

    if not (keys := overridden(overrides)):
        raise UserError("Give the settings to try, as in: geolip add SWEEP train.lr=1e-3")
    with open_store() as store:
        results, steering = _find(store, sweep)
        config = load_config(store.config_of(results.run))
    given = flatten(load_config(config, overrides))
    settings = {key: given.get(key) for key in keys}
    check_start(config, settings, "geolip add")
    if new := given.get("code", {}).keys() - config.code.keys():
        raise UserError(
            f"This sweep has no copy of {min(new)}. Begin another, with --from {sweep}."
        )
    base = dict.fromkeys(keys) | flatten(config)
    for trial in results.leaderboard.trials:
        if base | trial.settings == base | settings:
            raise UserError(
                f"Trial {trial.number} has those settings already. "
                f"To train them whole: geolip train {trial.run_id[:8]}"
            )
    steering.request(add=settings)
    when = "next" if steering.is_running else "when it is resumed, as it is not running now"
    cap = ", if it is within sweep.max_parameters" if config.sweep.max_parameters else ""
    return _steered(results, f"The sweep will try {label(settings)} {when}{cap}.")


def _find(store: "Store", sweep: str) -> "tuple[SweepResults, Steering]":
    from geolip_experiments.tracking.store import study_of
    from geolip_tuning.results.sweep_results import SweepResults

    results = SweepResults.read(store, store.find(sweep))
    if not store.began(results.run):
        raise UserError(f"The sweep {results.name} is steered from the GEOLIP_HOME that runs it.")
    return results, Steering(store.home, study_of(results.run))


def _wait(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return met


def _steered(results: "SweepResults", outcome: str) -> Steered:
    return shown({"name": results.name, "run_id": results.run.info.run_id, "outcome": outcome})
