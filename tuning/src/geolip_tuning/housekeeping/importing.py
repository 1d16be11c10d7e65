"""Merging an archive into a store.

Each run is tagged as IMPORTING until it is whole, and the sweep's own until all are. A run is known
by its `geolip.id`, so the same command finishes an import that was killed, and then does nothing.
"""

import re
import shutil
import tempfile
from pathlib import Path

import optuna
from mlflow.entities import Metric, Param, Run, RunTag

from geolip_experiments.config import dump, read
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.logged import offer_model
from geolip_experiments.tracking.record import log_data
from geolip_experiments.tracking.store import CONFIG_ARTIFACT, Store, is_gone
from geolip_experiments.tracking.view import share_view
from geolip_experiments.user_code.trust import check_trusted
from geolip_tuning.housekeeping.archive import SWEEP, Archive, open_archive
from geolip_tuning.results.description import describe
from geolip_tuning.results.sweep_results import SweepResults
from geolip_tuning.storage.database import Database, open_sweep
from geolip_tuning.storage.recorder import CHECKPOINT

_PAGES = (".html", ".htm", ".xhtml", ".svg")  # whose scripts a browser would run
_FOREIGN = (tags.VIEW, tags.WINNER, tags.PENDING, tags.SWEEP, tags.DESCRIBED, tags.REPORTED)
_MLFLOWS_OWN = (tags.NOTE, "mlflow.source.git.commit")  # the others may refer to runs or hosts


def import_sweep(store: Store, path: Path, name: str | None) -> tuple[Run, bool]:
    """The sweep's run in this store, and whether anything had to be added."""
    with open_archive(path, shutil.disk_usage(store.home.path).free) as archive:
        try:
            check_trusted(archive.config.code)
        except UserError as error:
            say(f"Its results can be read, but its models not yet used. {error}", "yellow")
        found = store.search({tags.ID: archive.manifest.id}, deleted=True)
        found = [run for run in found if not is_gone(run)]
        if found and found[0].info.lifecycle_stage != "active":
            raise UserError(
                f"This sweep is here as {found[0].info.run_name}, but was deleted in MLflow. "
                "Restore it there, or run `geolip gc` and import it again."
            )
        if found and found[0].data.tags.get(tags.PENDING) != "IMPORTING":
            return _present(store, store.check(found[0]), archive), False
        name = found[0].info.run_name if found else name or archive.run(SWEEP).name
        read({"name": name})
        taken = f"This store has another sweep named {name}. Import this one with --name NEW."
        with open_sweep(store, name, taken) as database:
            study = database.study(database.name)
            ids = {run.data.tags[tags.ID] for run in store.sweeps_named(name) if store.began(run)}
            if study and (study.user_attrs or study.trials):
                ids.add(study.user_attrs.get("geolip", {}).get("id"))
            if ids - {archive.manifest.id}:
                raise UserError(taken)
            if ":" in (task := archive.config.task) and not archive.config.code:
                say(
                    f"Its task is {task}, whose code an archive does not install. To promote or "
                    "resume it, that module must be yours to import.",
                    "yellow",
                )
            return _Importer(store, archive, name).merge(database), True


def _present(store: Store, run: Run, archive: Archive) -> Run:
    here = len(SweepResults.read(store, run).members)
    if here < len(archive.trials):
        say(
            f"The archive has {len(archive.trials)} runs of {run.info.run_name}, and this store "
            f"{here}. To take the archive's, first run: geolip delete {run.info.run_id[:8]}",
            "yellow",
        )
    return run


class _Importer:
    """Writes one archive under one name."""

    def __init__(self, store: Store, archive: Archive, name: str) -> None:
        self.store, self.archive, self.name, self.id = store, archive, name, archive.manifest.id
        self.experiment_id = store.experiment_id(archive.manifest.experiment)
        self.old_name = archive.run(SWEEP).name
        self.run_ids: dict[str, str] = {}

    def merge(self, database: Database) -> Run:
        store, client = self.store, self.store.client
        self.study = database.name
        self._write(SWEEP, self.id)
        run_id = self.run_ids[SWEEP]
        for key in self.archive.trials:
            self._write(key, f"{self.id}-{key}")
        self._write_study(database)
        for name in self.archive.under("checkpoints"):
            folder = store.home.checkpoints / self.id / Path(name).name
            self.archive.extract(name, folder / CHECKPOINT)
        for key in self.archive.self_contained:
            offer_model(store, self.run_ids[key])
        describe(store, SweepResults.read(store, share_view(store, client.get_run(run_id))))
        client.delete_tag(run_id, tags.PENDING)
        return client.get_run(run_id)

    def _write(self, key: str, identity: str) -> None:
        client, stored = self.store.client, self.archive.run(key)
        own = {tags.ID: identity, tags.STORE: self.store.id}
        if key == SWEEP:
            own[tags.STUDY] = self.study
        else:
            parent = self.run_ids.get(stored.tags.get(tags.REPEAT_OF, SWEEP), self.run_ids[SWEEP])
            own |= {tags.SWEEP: self.run_ids[SWEEP], tags.PARENT: parent, tags.TRIAL: key}
        found = self.store.search({tags.ID: identity}, self.experiment_id)
        if found and tags.PENDING not in found[0].data.tags:  # perhaps kept for a registered model
            self.run_ids[key] = run_id = found[0].info.run_id
            client.log_batch(run_id, tags=[RunTag(*pair) for pair in own.items()])
            return
        own = _harmless(stored.tags) | own | {tags.PENDING: "IMPORTING"}
        is_usual = stored.name.startswith(self.old_name)  # and not one that a user gave it
        name = (self.name + stored.name[len(self.old_name) :])[:250] if is_usual else stored.name
        run = (
            found[0]
            if found
            else client.create_run(self.experiment_id, stored.start_time, own, name)
        )
        self.run_ids[key] = run_id = run.info.run_id
        params = [Param(*pair) for pair in (stored.params | {"name": self.name}).items()]
        client.log_batch(run_id, [Metric(*row) for row in stored.metrics], params)
        log_data(self.store, run_id, self.archive.config.data.source, own[tags.DATA])
        self._write_files(key, run_id)
        if stored.status == "RUNNING" or stored.end_time is None:
            client.update_run(run_id, stored.status)
        else:
            client.set_terminated(run_id, stored.status, stored.end_time)
        if key != SWEEP:
            client.delete_tag(run_id, tags.PENDING)

    def _write_files(self, key: str, run_id: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            for name in self.archive.under(folder := f"artifacts/{key}"):
                if name.lower().endswith(_PAGES):
                    say(f"Leaving out {name}, since a page can hold a script.", "yellow")
                else:
                    self.archive.extract(name, Path(scratch, name.removeprefix(f"{folder}/")))
            if key == SWEEP and self.name != self.archive.config.name:
                config = self.archive.config.model_copy(update={"name": self.name})
                Path(scratch, CONFIG_ARTIFACT).write_text(dump(config, sweep=True), "utf-8")
            self.store.client.log_artifacts(run_id, scratch)

    def _write_study(self, database: Database) -> None:
        if (stored := self.archive.manifest.study) is None:
            return
        if database.study(self.study):  # from an import that was killed
            optuna.delete_study(study_name=self.study, storage=database.storage)
        study = optuna.create_study(
            storage=database.storage, study_name=self.study, directions=stored.directions
        )
        facts = stored.user_attrs["geolip"] | {"id": self.id, "run_id": self.run_ids[SWEEP]}
        study.set_user_attr("geolip", facts)
        if "from" in stored.user_attrs:
            study.set_user_attr("from", stored.user_attrs["from"])
        study.add_trials(trial.frozen() for trial in stored.trials)


def _harmless(own: dict[str, str]) -> dict[str, str]:
    """Without what refers to the other store, or would make the UI fetch from another host."""
    kept = {
        key: value
        for key, value in own.items()
        if key not in _FOREIGN and (key in _MLFLOWS_OWN or not key.startswith("mlflow."))
    }
    if tags.NOTE in kept:
        kept[tags.NOTE] = re.sub(r"!(?=\[)|<(?=\w)", r"\g<0> ", kept[tags.NOTE])[:8000]
    return kept
