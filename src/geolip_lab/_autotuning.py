"""Autotune: the planning of `geolip_tuning.autotune`, and then an ordinary sweep and promotion."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geolip_experiments.config import Config, load_config
from geolip_experiments.config.files import Overrides
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_lab._models import promote
from geolip_lab._training import launch
from geolip_tuning.autotune.budget import Budget

if TYPE_CHECKING:
    from geolip_experiments.preparation import Setup
    from geolip_tuning.autotune.profile import Profile
    from geolip_tuning.autotune.search import WarmStart

REQUEST = "autotune"  # among a config's tags
SMALLEST_BUDGET = 60  # seconds, whatever the data


def autotune(
    data: str | Path,
    overrides: Overrides = (),
    *,
    budget: str = "30m",
    task: str | None = None,
    name: str | None = None,
    model: str | None = None,
    address: str | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Tune a model for `data` within `budget`, and register it as `model`, or by the data's name.

    Returns what `promote` does, with the task's `profile`, the `sweep` and the path of its
    `report`. The same call resumes. `dry_run` returns the `profile`, the `reasons` for each choice
    and the sweep's `config` as YAML, and stores nothing.
    """
    clock = Budget(budget)

    from geolip_experiments.tracking.registry import check_names
    from geolip_tuning.autotune import request
    from geolip_tuning.autotune.plan import aligned, make_plan
    from geolip_tuning.autotune.profile import Profile
    from geolip_tuning.ray_backend.cluster import connect

    config = request.base_config(str(data), task, overrides)
    check_names(model or "model", "champion")
    setup = _load(config, clock)
    profile = Profile.measure(config.task, setup.data)
    assert profile
    if not dry_run:
        say(f"\n{aligned(profile.describe())}\n")

    model, digest = model or request.data_name(setup.config), request.digest(setup, clock)
    name = name or config.name
    if not (name or dry_run):  # a printed plan goes by the name of its file
        name = f"{request.data_name(setup.config)}-{clock.text}-{digest}"
    setup = replace(setup, config=load_config(setup.config, {"name": name}))
    with connect(config, address) as cluster:
        if dry_run or (planned := _planned_before(setup, digest)) is None:
            plan = make_plan(setup, profile, _recall(profile), clock, cluster)
            if dry_run:
                yaml = plan.as_yaml(profile)
                return {"profile": asdict(profile), "reasons": plan.reasons, "config": yaml}
            say(f"{aligned(plan.reasons)}\n")
            planned = load_config(plan.config, {f"tags.{REQUEST}": digest})
        sweep = launch(replace(setup, config=planned), address)
    rest = {"profile": asdict(profile), "sweep": sweep, "report": _report(sweep["run_id"])}
    return _register(sweep["run_id"], model) | rest


def _load(config: Config, clock: Budget) -> "Setup":
    from geolip_experiments.preparation import Setup

    encodes = config.task == "protein"
    if encodes and clock.seconds < SMALLEST_BUDGET:  # before the encoder spends minutes
        raise UserError(clock.refusal(SMALLEST_BUDGET))
    start = time.monotonic()
    setup = Setup.load(config)
    # An encoder's pass is not counted. Other data is read again, to score the winner.
    clock.reserve((time.monotonic() - start) * (-1 if encodes else 1))
    return setup


def _planned_before(setup: "Setup", digest: str) -> Config | None:
    """The plan of an earlier launch. A new one would differ, since it rests on timings."""
    from geolip_experiments.tracking import tags
    from geolip_experiments.tracking.store import open_store

    config = setup.config
    with open_store(create=True) as store:
        ours = store.search({tags.KIND: "sweep", tags.STORE: store.id}, deleted=True)
        if not (found := [run for run in ours if run.info.run_name == config.name]):
            return None
        stored = store.config_of(store.check(found[0]))
    if stored.tags.get(REQUEST) != digest:
        raise UserError(
            f"The sweep {config.name} had other data, settings or budget. Use another --name."
        )
    kept = stored.sweep.model_dump(mode="json", include={"space", "start", "trials", "time"})
    sweep = config.sweep.model_dump(mode="json") | kept  # resources may have changed
    given = {"data.source": config.data.source, "train.device": config.train.device}
    if config.train.execution != "auto":
        given["train.execution"] = config.train.execution
    return load_config(stored, given | {"sweep": sweep})


def _recall(profile: "Profile") -> "list[WarmStart]":
    from geolip_experiments.tracking.store import open_store, store_exists
    from geolip_tuning.autotune.warm_start import recall

    if not store_exists():
        return []
    with open_store() as store:
        return recall(store, profile)


def _report(run_id: str) -> str:
    """A copy of the page that the sweep attached to its run."""
    from geolip_dashboards.report import ARTIFACT
    from geolip_experiments.files import write_atomically
    from geolip_experiments.tracking.store import open_store

    with open_store() as store:
        path = store.home.path / "reports" / f"{run_id}.html"
        write_atomically(path, store.download(run_id, ARTIFACT))
    return str(path)


def _register(run_id: str, model: str) -> dict[str, Any]:
    from geolip_experiments.tracking.registry import AliasHeld

    try:
        return promote(run_id, model)
    except AliasHeld as error:
        say(f"{error.problem} So it becomes the challenger.", "yellow")
        return promote(run_id, model, alias="challenger", force=True)
