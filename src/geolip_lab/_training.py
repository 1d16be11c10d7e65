"""Launching runs and sweeps."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geolip_experiments.config import Config, load_config, preset_names, preset_text
from geolip_experiments.config.files import Overrides
from geolip_experiments.errors import TrainingError, UserError

if TYPE_CHECKING:
    from geolip_experiments.preparation import Setup


def train(
    config: str | Path | None = None, overrides: Overrides = (), *, resume: str | None = None
) -> dict[str, Any]:
    """Train one tracked run, and return its `run_id` and the `metrics` of its best epoch.

    `config` is a preset, a YAML file, or a run or registered model whose stored config to use.
    `overrides` is a dict of dotted keys, or a list of `KEY=VALUE`. With `resume`, a run's id, that
    run continues from its checkpoint, and `config` may be left out.
    """
    if config is None and resume is None:
        raise UserError(
            "Name a preset or a YAML file to train. `geolip presets` lists the presets."
        )
    resolved = load_config(_source(config or str(resume), stored=not config), overrides)

    from geolip_experiments import run
    from geolip_experiments.tracking.store import open_store

    with open_store(create=not resume) as store:
        return run.train(store, resolved, store.find(resume) if resume else None)


def sweep(
    config: str | Path,
    overrides: Overrides = (),
    *,
    name: str | None = None,
    trials: int | None = None,
    address: str | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Run a sweep, and return its `run_id`, its `trials` and the `best` of them.

    The same name resumes a sweep, and more `trials` extend it. `address` joins a Ray cluster.
    `dry_run` returns the `space` and some `samples` of it, and trains nothing.
    """
    flags = {"name": name, "sweep.trials": trials}
    resolved = load_config(_source(config, winner=False), overrides)
    resolved = load_config(resolved, {k: v for k, v in flags.items() if v is not None})
    if resolved.name is None:
        raise UserError("A sweep needs a name. Give it one with --name.")

    from geolip_experiments.preparation import Setup
    from geolip_tuning.sweep import preview

    setup = Setup.load(resolved)
    return preview(setup) if dry_run else launch(setup, address)


def launch(setup: "Setup", address: str | None) -> dict[str, Any]:
    """Run a sweep on data that is loaded, and attach its report."""
    from geolip_dashboards.report import attach
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.results.sweep_results import SweepResults
    from geolip_tuning.sweep import run_sweep

    with open_store(create=True) as store:
        try:
            run_id = run_sweep(store, setup, address)
        except TrainingError as error:
            attach(store, failed := store.find(error.result["run_id"]))
            error.result = SweepResults.read(store, failed).summary()
            raise
        results = SweepResults.read(store, store.find(run_id))
        results.check_any_complete()
        attach(store, results.run)
        return results.summary()


def presets(name: str | None = None) -> dict[str, str]:
    """The YAML of every preset, or of the one named."""
    return {each: preset_text(each) for each in ([name] if name else preset_names())}


def _source(
    config: str | Path, *, stored: bool = False, winner: bool = True
) -> str | Path | Config:
    """A stored config if `config` names a run or model. A sweep stands for its `winner`."""
    reference = str(config)
    if not stored and (
        Path(config).exists() or not re.fullmatch("models:.*|[0-9a-f]{6,32}", reference)
    ):
        return config

    from geolip_experiments.tracking.models import load_model
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.results.sweep_results import find_run

    with open_store() as store:
        if reference.startswith("models:"):
            return load_model(store, reference).config
        return store.config_of(find_run(store, reference) if winner else store.find(reference))
