"""Writing a sweep as an archive."""

import json
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import optuna
from mlflow.entities import Run
from optuna.distributions import distribution_to_json

from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.files import replacing
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.folders import digest
from geolip_experiments.tracking.store import WEIGHTS_ARTIFACT, Store, is_deleted, study_of
from geolip_tuning.housekeeping.archive import FORMAT, MANIFEST, SWEEP, open_archive
from geolip_tuning.housekeeping.redaction import Redaction
from geolip_tuning.storage.database import open_database
from geolip_tuning.storage.recorder import CHECKPOINT, OUTCOME

_REMADE = re.compile(r"report\.html|model-[0-9a-f]{8}")  # from the weights, and they hold code


def export_sweep(store: Store, sweep: Run, path: Path, backup: bool) -> list[str]:
    """Returns what the archive holds of the data."""
    name, identity = sweep.info.run_name, sweep.data.tags[tags.ID]
    _check_free(path, identity)
    folder = store.home.checkpoints / identity
    redaction = None if backup else Redaction(store.config_of(sweep), store.home)
    busy = f"The sweep {name} is running. Wait for it, or stop it, before you export it."
    with open_database(store.home, study_of(sweep), busy) as database:
        members = store.search(
            {tags.SWEEP: sweep.info.run_id}, sweep.info.experiment_id, deleted=True
        )
        deleted = {m.data.tags[tags.TRIAL] for m in members if is_deleted(m)}
        members = [each for each in members if each.data.tags[tags.TRIAL] not in deleted]
        if {each.parent.name for each in folder.glob(f"*/{OUTCOME}")} - deleted:
            raise UserError(f"MLflow lacks some results of {name}. Resume it to record them.")
        study = database.study(study_of(sweep))
        if study is None or study.user_attrs.get("geolip", {}).get("id") != identity:
            say(f"The study of {name} is not here, so its copy cannot be resumed.", "yellow")
            study = None
        experiment = store.client.get_experiment(sweep.info.experiment_id).name
        manifest = {"format": FORMAT, "id": identity, "experiment": experiment}
        with replacing(path) as partial:
            with ZipFile(partial, "w", ZIP_DEFLATED, compresslevel=1) as file:
                _write_json(
                    file, MANIFEST, manifest | {"study": study and _study(study)}, redaction
                )
                for run in (sweep, *members):
                    _write_run(store, run, file, redaction)
                for checkpoint in folder.glob(f"*/{CHECKPOINT}") if study else ():
                    content = checkpoint.read_bytes()
                    content = redaction.checkpoint(content) if redaction else content
                    file.writestr(f"checkpoints/{checkpoint.parent.name}", content)
            with open_archive(partial, sys.maxsize):  # a copy that cannot be imported is no backup
                pass
    return list(redaction.from_data) if redaction else ["paths, logs, sample rows and embeddings"]


def _check_free(path: Path, identity: str) -> None:
    """Only an earlier archive of the same sweep is replaced."""
    if not path.exists():
        return
    with suppress(UserError), open_archive(path, sys.maxsize) as earlier:
        if earlier.manifest.id == identity:
            say(f"Replacing the earlier archive of this sweep at {path}.")
            return
    raise UserError(f"{path} exists already. Remove it, or choose another --output.")


def _write_json(file: ZipFile, name: str, value: Any, redaction: Redaction | None) -> None:
    file.writestr(name, json.dumps(redaction.values(value) if redaction else value))


def _write_run(store: Store, run: Run, file: ZipFile, redaction: Redaction | None) -> None:
    key, info = run.data.tags.get(tags.TRIAL, SWEEP), run.info
    stored: dict[str, Any] = {
        "name": info.run_name,
        "status": info.status,
        "start_time": info.start_time,
        "end_time": info.end_time,
        "params": run.data.params,
        "tags": dict(run.data.tags),
        "metrics": [(m.key, m.value, m.timestamp, m.step) for m in store.history(run)],
    }
    files = store.files(info.artifact_uri)
    with tempfile.TemporaryDirectory() as scratch:
        for entry in files.list_artifacts(""):
            if not _REMADE.fullmatch(entry.path):
                files.download_artifacts(entry.path, scratch)
        for path in sorted(each for each in Path(scratch).rglob("*") if each.is_file()):
            name = str(path.relative_to(scratch))
            content = redaction.artifact(name, path) if redaction else path.read_bytes()
            if content is not None:
                file.writestr(f"artifacts/{key}/{name}", content)
            if content and name == WEIGHTS_ARTIFACT and tags.WEIGHTS in stored["tags"]:
                stored["tags"][tags.WEIGHTS] = digest(content)
    _write_json(file, f"runs/{key}.json", stored, redaction)


def _study(study: optuna.Study) -> dict[str, Any]:
    trials = [
        {
            "state": trial.state.name,
            "values": trial.values,
            "params": {
                key: (distribution_to_json(span), span.to_internal_repr(trial.params[key]))
                for key, span in trial.distributions.items()
            },
            "intermediate_values": trial.intermediate_values,
            "user_attrs": trial.user_attrs,
            "system_attrs": trial.system_attrs,
            "times": [t and t.isoformat() for t in (trial.datetime_start, trial.datetime_complete)],
        }
        for trial in study.get_trials(deepcopy=False)
    ]
    directions = [direction.name.lower() for direction in study.directions]
    return {"directions": directions, "user_attrs": study.user_attrs, "trials": trials}
