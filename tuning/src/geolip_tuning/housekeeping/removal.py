"""Removing runs from MLflow, Optuna and the disk together.

A run is first tagged as DELETING, which other commands refuse, and its own record goes last. So
the same command, or `gc`, finishes a removal that was killed.
"""

import re
import shutil
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import optuna
from mlflow.entities import LoggedModel, Run

from geolip_experiments.errors import UserError
from geolip_experiments.tracking import local, tags
from geolip_experiments.tracking.local import erase_model, erase_run, path_of
from geolip_experiments.tracking.store import Store, is_gone, study_of
from geolip_experiments.tracking.view import VIEW
from geolip_tuning.housekeeping.usage import Inventory, item, size_of
from geolip_tuning.steering import Steering
from geolip_tuning.storage.database import Database, open_database

GRACE = 24 * 3600  # seconds


@dataclass
class Removal:
    """What is to go. Until `held` is closed, none of it can be launched."""

    inventory: Inventory
    held: ExitStack
    items: list[dict[str, Any]] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """What stays, and why."""
    _runs: list[tuple[Run, list[Run], Database | None]] = field(default_factory=list)
    _models: list[LoggedModel] = field(default_factory=list)
    _frames: list[str] = field(default_factory=list)

    @property
    def store(self) -> Store:
        return self.inventory.store

    def add(self, run: Run, members: list[Run]) -> None:
        """Refuse a run that is training, or that the registry needs."""
        name, kind, database = run.info.run_name, run.data.tags[tags.KIND], None
        if version := self.inventory.needs(run):
            raise UserError(f"{version} needs {name}. Delete that version in the MLflow UI first.")
        busy = f"{name} is running. Stop it, or wait for it, before you delete it."
        if kind == "sweep":
            database = self.held.enter_context(open_database(self.store.home, study_of(run), busy))
        elif kind == "run":
            self.held.enter_context(self.store.home.lock(run.data.tags[tags.ID], busy))
        needed = {each.info.run_name: self.inventory.needs(each) for each in members}
        self.kept += [f"{trial} stays, as {why} needs it." for trial, why in needed.items() if why]
        members = [each for each in members if not self.inventory.needs(each)]
        self._runs.append((run, members, database))
        what = f"sweep and {len(members)} runs" if kind == "sweep" else kind
        self.items.append(item(name, what, self.inventory.size([run, *members]), run.info.run_id))

    def add_model(self, model: LoggedModel, run: Run) -> None:
        folder = path_of(model.artifact_location)
        self._models.append(model)
        size = size_of(folder) if folder else 0
        self.items.append(item(run.info.run_name, "outdated logged model", size, run.info.run_id))

    def add_unused_frames(self) -> None:
        """Those that were only evaluated, say. A new one's run may not have begun yet."""
        home, used = self.store.home, _frames_in_use(self.store)
        for claim in home.data.glob(home.claim("*").name):
            if claim.stem not in used and time.time() - claim.stat().st_mtime > GRACE:
                self._frames.append(claim.stem)
                size = size_of(home.data / claim.stem)
                self.items.append(item(f"data/{claim.stem}", "data that no run has", size))

    def carry_out(self) -> None:
        now = Inventory(self.store)  # a version may have been registered while the user read
        for model in self._models:
            if model.model_id not in now.needed:
                self._remove_model(model)
        for run, members, database in self._runs:
            if now.needs(run):
                continue
            if run.info.lifecycle_stage == "active":
                self.store.client.set_tag(run.info.run_id, tags.PENDING, "DELETING")
            elif not self.store.is_server:
                local.tag_deleted_run(self.store.client, run.info.run_id, tags.PENDING, "DELETING")
            for member in (each for each in members if not now.needs(each)):
                self._remove_run(member, now)
            if database:
                self._remove_study(run, database)
            self._remove_run(run, now)
        self.store.home.drop_unshared()
        self._remove_data()
        for path in self.store.home.path.glob("*.db"):
            with closing(sqlite3.connect(path, timeout=10)) as file, suppress(sqlite3.Error):
                file.execute("VACUUM")  # if it is busy, new runs will fill the gaps

    def _remove_data(self) -> None:
        """Frames and arrays go with their last run, in every MLflow store that claims them."""
        home = self.store.home
        freed = {*self._frames, *_frames_of(run for run, _, _ in self._runs)}
        for name in freed - _frames_in_use(self.store) if freed else ():
            if not set(home.data.glob(f"{name}.*")) - {home.claim(name)}:
                shutil.rmtree(home.data / name, ignore_errors=True)
            home.claim(name).unlink(missing_ok=True)

    def _remove_study(self, run: Run, database: Database) -> None:
        name = study_of(run)
        if run.data.tags.get(tags.VIEW) and run.info.lifecycle_stage == "active":
            with suppress(Exception):  # it has gone already, or this user may not delete it
                self.store.client.delete_experiment_tag(
                    run.info.experiment_id, VIEW + run.info.run_id
                )
        study = database.study(name)
        if study and study.user_attrs.get("geolip", {}).get("id") == run.data.tags[tags.ID]:
            shutil.rmtree(Steering(self.store.home, name).folder, ignore_errors=True)
            optuna.delete_study(study_name=name, storage=database.storage)

    def _remove_run(self, run: Run, inventory: Inventory) -> None:
        client, run_id = self.store.client, run.info.run_id
        for model in inventory.models[run_id]:
            self._remove_model(model)
        self._remove_files(run.info.artifact_uri)
        for path in inventory.paths(run):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        if not self.store.is_server:
            erase_run(client, run_id)
            return
        if run.info.lifecycle_stage != "active":  # a deleted run cannot be tagged
            client.restore_run(run_id)
        client.set_tag(run_id, tags.PENDING, "DELETED")
        client.delete_run(run_id)

    def _remove_model(self, model: LoggedModel) -> None:
        self._remove_files(model.artifact_location)
        if self.store.is_server:
            self.store.client.delete_logged_model(model.model_id)
        else:
            erase_model(self.store.client, model.model_id)

    def _remove_files(self, location: str) -> None:
        self.store.files(location).delete_artifacts()
        if folder := path_of(location):
            with suppress(OSError):
                folder.parent.rmdir()


@contextmanager
def deletion(store: Store, reference: str) -> Iterator[Removal]:
    """Of one sweep or single run."""
    run = store.find_unchecked(reference)
    own, name = run.data.tags, run.info.run_name
    if name == reference and (
        others := {r.info.run_id for r in store.search({tags.KIND: "run"}, run_name=name)}
        - {run.info.run_id}
    ):
        ids = ", ".join(each[:8] for each in others)
        raise UserError(f"{name} is the sweep {run.info.run_id[:8]} and the run {ids}. Give an id.")
    if not store.began(run):
        raise UserError(
            f"{name} was not made in {store.home.path}, so it is not deleted from here."
        )
    if own[tags.KIND] not in ("run", "sweep"):
        raise UserError(f"{name} is a trial, which goes with its sweep. Name the sweep.")
    members = store.search({tags.SWEEP: run.info.run_id}, run.info.experiment_id, deleted=True)
    with ExitStack() as held:
        removal = Removal(Inventory(store), held)
        removal.add(run, [each for each in members if not is_gone(each)])
        yield removal


@contextmanager
def garbage(store: Store) -> Iterator[Removal]:
    """What was deleted in the UI or left half done, and what nothing refers to any more."""
    runs = [run for run in store.search({tags.STORE: store.id}, deleted=True) if not is_gone(run)]
    by_id, members = {run.info.run_id: run for run in store.sweeps()}, defaultdict(list)
    for run in runs:
        members[run.data.tags.get(tags.SWEEP)].append(run)
    with ExitStack() as held:
        removal = Removal(inventory := Inventory(store), held)
        for run in runs:
            sweep = by_id.get(run.data.tags.get(tags.SWEEP, ""))
            is_orphan = tags.SWEEP in run.data.tags and not sweep
            if sweep and not store.began(sweep):  # resumed here, begun elsewhere
                continue
            if (sweep and _is_unwanted(sweep)) or _is_running(store, sweep or run):
                continue
            if _is_unwanted(run) or (is_orphan and not inventory.needs(run)):
                try:
                    removal.add(run, members[run.info.run_id])
                except UserError as error:
                    removal.kept.append(str(error))
                continue
            for model in inventory.models[run.info.run_id]:
                weights = model.tags.get(tags.WEIGHTS)
                is_outdated = weights and weights != run.data.tags.get(tags.WEIGHTS)
                unwanted = is_outdated or model.model_id in inventory.deleted_models
                if unwanted and model.model_id not in inventory.needed:
                    removal.add_model(model, run)
        removal.add_unused_frames()
        yield removal


def _frames_of(runs: Iterable[Run]) -> set[str]:
    sources = (run.data.params.get("data.source", "") for run in runs)
    return {found[1] for each in sources if (found := re.fullmatch(r"stored:(\w{16})", each))}


def _frames_in_use(store: Store) -> set[str]:
    """The folder's own runs count too, since those of earlier releases made no claims."""
    if not store.home.data.exists():
        return set()
    runs = store.search({tags.KIND: None}, deleted=True)
    if not store.is_own and store.home.database.exists():
        runs += local.runs(store.home, {tags.KIND: None}, {})
    return _frames_of(run for run in runs if not is_gone(run))


def _is_unwanted(run: Run) -> bool:
    return run.info.lifecycle_stage != "active" or tags.PENDING in run.data.tags


def _is_running(store: Store, run: Run) -> bool:
    own = run.data.tags
    if own[tags.KIND] == "sweep":
        return Steering(store.home, study_of(run)).is_running
    return own[tags.KIND] == "run" and store.home.is_locked(own[tags.ID])
