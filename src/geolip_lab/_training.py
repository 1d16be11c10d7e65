"""Launching runs and sweeps."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from geolip_experiments.config import (
    Config,
    Overrides,
    keep_code,
    load_config,
    overridden,
    preset_names,
    preset_text,
)
from geolip_experiments.console import say, transcript
from geolip_experiments.errors import TrainingError, UserError
from geolip_experiments.home import Home
from geolip_experiments.migrations.configs import is_of_earlier_preset, search_as_begun
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.folders import is_model_folder
from geolip_experiments.user_code.trust import vouching
from geolip_lab._models import load
from geolip_lab._notebook import shown
from geolip_lab.types import SweepPreview, SweepResult, TrainResult
from geolip_tuning.steering import ALREADY_RUNNING, Steering

if TYPE_CHECKING:
    from mlflow.entities import Run

    from geolip_experiments.preparation import Setup
    from geolip_experiments.tracking.store import Store
    from geolip_tuning.results.sweep_results import SweepResults

Source = str | Path | Mapping[str, Any] | Config


def train(
    config: Source | None = None,
    overrides: Overrides = (),
    *,
    data: Any = None,
    resume: str | None = None,
    trust_code: bool = False,
) -> TrainResult:
    """Train one tracked run, and return its `run_id` and the `metrics` of its best epoch.

    `config` is a preset, a YAML file, a dict, or a run or registered model whose stored config to
    use. `overrides` is a dict of dotted keys, or a list of `KEY=VALUE`. `data` is a path, a frame,
    `(X, y)`, or a dict of these by split; the store keeps a copy of all but a path. With `resume`,
    a run's id, that run continues from its checkpoint, and `config` may be left out, as it may
    with `train.init_from`, whose config is then used. A run that is repeated by its id also gives
    its `differences` in code, data and libraries. `trust_code` is as for `load`.
    """
    parent = overridden(overrides).get("train.init_from")
    if config is None and resume is None and not parent:
        raise UserError(
            "Name a preset or a YAML file to train. `geolip presets` lists the presets."
        )
    transcript.clear()
    with vouching(trust_code):
        if config is None and resume is None:
            config = load(str(parent), trust_code=trust_code).config
        source, original = _stored(resume, winner=False) if config is None else _source(config)
        return _train(_with_data(load_config(source, overrides), data), resume, original)


def scale(source: str, width: int, overrides: Overrides = ()) -> TrainResult:
    """Train a sweep's winner, or a run's config, at another `width`, with muP.

    Its learning rate then needs no new search. `overrides` are as for `train`, and `train.steps` or
    `train.epochs` among them sets the length.
    """
    transcript.clear()
    tuned, _ = _stored(source, winner=True)
    if not tuned.is_network:
        raise UserError(f"Only a network has a width, and this is predictor={tuned.predictor}.")
    if tuned.model.architecture == "readout" and getattr(tuned.data, "encoder", None):
        raise UserError("A read-out has its encoder's width. To grow it, raise model.n_anchors.")
    base = tuned.model.base_width or tuned.model.d_model
    wide = {
        "model.d_model": width,
        "model.base_width": base,
        "name": f"{tuned.name}-{width}"[-200:],
    }
    in_epochs = "train.epochs" in overridden(overrides)
    length = dict.fromkeys(("train.steps", "train.eval_every")) if in_epochs else {}
    say(f"Training at width {width}, with the settings that were tuned at width {base}.")
    return _train(load_config(tuned, wide | length, overrides), None, None)


def _train(config: Config, resume: str | None, original: "Run | None") -> TrainResult:
    from geolip_experiments import run
    from geolip_experiments.tracking.store import open_store
    from geolip_experiments.tracking.summary import run_summary, sentences
    from geolip_tuning.workers import local_workers

    with open_store(create=not resume) as store:
        earlier = store.find(resume) if resume else None
        config = _with_parent(config)
        if not (earlier and earlier.data.params.get("task", "").startswith("__main__:")):
            config = keep_code(config)
        result = run.train(store, config, earlier, local_workers, None if resume else original)
        done = store.find(result["run_id"])
        summary = sentences(run_summary(done.data.tags, done.data.metrics))
        say(" ".join(summary))
        return shown({"summary": summary} | result, store.links(done))


@overload
def sweep(
    config: Source, overrides: Overrides = (), *, dry_run: Literal[False] = False, **options: Any
) -> SweepResult: ...
@overload
def sweep(
    config: Source, overrides: Overrides = (), *, dry_run: bool, **options: Any
) -> SweepResult | SweepPreview: ...
def sweep(  # type: ignore[misc]
    config: Source,
    overrides: Overrides = (),
    *,
    data: Any = None,
    name: str | None = None,
    trials: int | None = None,
    from_: str | None = None,
    address: str | None = None,
    dry_run: bool = False,
) -> SweepResult | SweepPreview:
    """Run a sweep, and return its `run_id`, its `trials` and the `best` of them.

    `config`, `overrides` and `data` are as for `train`. The same name resumes a sweep, and more
    `trials` extend it. A new sweep learns from the one named by `from_`, whose space and length of
    training may differ. `address` joins a Ray cluster; the default is `$RAY_ADDRESS`, or `local`.
    `dry_run` returns the `space` and some `samples` of it, and trains nothing.
    """
    transcript.clear()
    flags = {key: v for key, v in (("name", name), ("sweep.trials", trials)) if v is not None}
    source, stored_run = _source(config, winner=False)
    if stored_run and stored_run.data.tags[tags.KIND] == "sweep":  # which may have been renamed
        source = load_config(source, {"name": stored_run.info.run_name})
    resolved = load_config(source, overrides, flags)
    if resolved.name is None:
        raise UserError("A sweep needs a name. Give it one with --name, or name= in Python.")

    from geolip_experiments.preparation import Setup
    from geolip_experiments.tracking.store import study_of
    from geolip_tuning.sweep import preview

    if begun := _begun(resolved.name):
        if not dry_run and Steering(Home(), study_of(begun)).is_running:
            raise UserError(ALREADY_RUNNING.format(resolved.name))  # before the data is read
        stored, _ = _stored(begun.info.run_id, winner=False)
        source = stored if is_of_earlier_preset(config, stored) else source
        flags["name"] = resolved.name
        resolved = load_config(source, search_as_begun(stored), overrides, flags)
    resolved = keep_code(_with_parent(_with_data(resolved, data)))
    setup = Setup.load(resolved, begun, dry_run=dry_run)
    return shown(preview(setup)) if dry_run else _launch(setup, address, from_)


def presets(name: str | None = None) -> dict[str, str]:
    """The YAML of every preset, or of the one named."""
    return {each: preset_text(each) for each in ([name] if name else preset_names())}


def _launch(setup: "Setup", address: str | None, after: str | None) -> Any:
    from geolip_experiments.tracking.store import open_store

    with open_store(create=True) as store:
        return presented(store, searched(store, setup, address, after))


def searched(
    store: "Store", setup: "Setup", address: str | None, after: str | None = None
) -> "SweepResults":
    """Run a sweep on data that is loaded. One that fails still gets its report."""
    from geolip_dashboards.report import attach
    from geolip_tuning.results.description import describe
    from geolip_tuning.results.sweep_results import SweepResults
    from geolip_tuning.sweep import run_sweep

    try:
        run_id = run_sweep(store, setup, address, after)
    except TrainingError as error:
        attach(store, failed := store.find(error.result["run_id"]))
        describe(store, results := SweepResults.read(store, failed))
        error.result = results.summary()
        raise
    results = SweepResults.read(store, store.find(run_id))
    if results.run.data.tags[tags.STATE] != "INTERRUPTED":
        results.check_any_complete()
    return results


def presented(store: "Store", results: "SweepResults", offers: bool = True) -> Any:
    """Give a sweep its description and its report, and offer its kept weights to MLflow's UI."""
    from geolip_dashboards.report import attach
    from geolip_experiments.tracking.logged import offer_model
    from geolip_experiments.tracking.summary import sentences
    from geolip_tuning.results.description import describe
    from geolip_tuning.results.summary import sweep_summary

    describe(store, results)
    attach(store, results.run)
    for trial in results.leaderboard.configs:
        if offers and tags.WEIGHTS in results.members[trial.run_id].data.tags:
            offer_model(store, trial.run_id)
    result = {"summary": sentences(sweep_summary(results))} | results.summary()
    return shown(result, store.links(results.run, *results.members.values()))


def _begun(name: str) -> "Run | None":
    """The sweep that this name resumes."""
    from geolip_experiments.tracking.store import open_store

    if not Home().has_store:
        return None
    with open_store() as store:
        return next(filter(store.can_resume, store.sweeps_named(name)), None)


def _with_parent(config: Config) -> Config:
    """A sweep in `train.init_from` stands for its present winner."""
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.results.description import read_sweep

    if config.train.init_from and Home().has_store:
        with open_store() as store:
            named = store.named(config.train.init_from)
            if [run.data.tags.get(tags.KIND) for run in named] == ["sweep"] and (
                winner := read_sweep(store, store.check(named[0])).leaderboard.winner
            ):
                return load_config(config, {"train.init_from": winner.run_id})
    return config


def _with_data(config: Config, data: Any) -> Config:
    from geolip_experiments.tasks import store_data

    return config if data is None else load_config(config, {"data.source": store_data(data)})


def _source(config: Source, *, winner: bool = True) -> tuple[Source, "Run | None"]:
    """A stored config and its run, if `config` names one. A sweep stands for its `winner`."""
    if not isinstance(config, str | os.PathLike | Mapping | Config):
        raise UserError(
            f"A config is a preset, a file, a dict or a run, not a {type(config).__name__}."
        )
    if isinstance(config, str | os.PathLike) and is_model_folder(Path(config)):
        return load(Path(config)).config, None
    if isinstance(config, str) and config not in preset_names() and _is_stored(config):
        return _stored(config, winner=winner)
    return config, None


def _is_stored(name: str) -> bool:
    """A file comes before a run of the same name."""
    if os.path.isfile(os.path.expanduser(name)):  # noqa: PTH111, PTH113  (these never raise)
        return False
    if re.fullmatch("models:.*|[0-9a-f]{6,32}", name):
        return True
    if name.endswith((".yaml", ".yml")) or not Home().has_store:
        return False
    from geolip_experiments.tracking.store import open_store

    with open_store() as store:
        return bool(store.named(name))


def _stored(reference: Any, *, winner: bool) -> tuple[Config, "Run | None"]:
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.results.description import find_run

    if str(reference).startswith("models:"):
        return load(reference).config, None
    with open_store() as store:
        run = find_run(store, reference) if winner else store.find(reference)
        return store.config_of(run), run
