"""Writing a sweep as an archive."""

import json
import re
import sys
import tempfile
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
from geolip_experiments.tracking.store import Store
from geolip_tuning.housekeeping.archive import FORMAT, MANIFEST, SWEEP, open_archive
from geolip_tuning.storage.database import open_database
from geolip_tuning.storage.recorder import CHECKPOINT, OUTCOME

_REMADE = re.compile(r"report\.html|model-[0-9a-f]{8}")  # from the weights, and they hold code


def export_sweep(store: Store, sweep: Run, path: Path) -> None:
    name, identity = sweep.info.run_name, sweep.data.tags[tags.ID]
    folder = store.home.checkpoints / identity
    busy = f"The sweep {name} is running. Wait for it, or stop it, before you export it."
    with open_database(store.home, name, busy) as database:
        if any(folder.glob(f"*/{OUTCOME}")):
            raise UserError(f"MLflow lacks some results of {name}. Resume it to record them.")
        study = database.study(name)
        if study is None or study.user_attrs.get("geolip", {}).get("id") != identity:
            say(f"The study of {name} is not here, so its copy cannot be resumed.", "yellow")
            study = None
        experiment = store.client.get_experiment(sweep.info.experiment_id).name
        manifest = {"format": FORMAT, "id": identity, "experiment": experiment}
        members = store.search({tags.SWEEP: sweep.info.run_id}, sweep.info.experiment_id)
        with replacing(path) as partial:
            with ZipFile(partial, "w", ZIP_DEFLATED, compresslevel=1) as file:
                file.writestr(MANIFEST, json.dumps(manifest | {"study": study and _study(study)}))
                for run in (sweep, *members):
                    _write_run(store, run, file)
                for checkpoint in folder.glob(f"*/{CHECKPOINT}") if study else ():
                    file.write(checkpoint, f"checkpoints/{checkpoint.parent.name}")
            with open_archive(partial, sys.maxsize):  # a copy that cannot be imported is no backup
                pass


def _write_run(store: Store, run: Run, file: ZipFile) -> None:
    key, info = run.data.tags.get(tags.TRIAL, SWEEP), run.info
    stored = {
        "name": info.run_name,
        "status": info.status,
        "start_time": info.start_time,
        "end_time": info.end_time,
        "params": run.data.params,
        "tags": run.data.tags,
        "metrics": [(m.key, m.value, m.timestamp, m.step) for m in store.history(run)],
    }
    file.writestr(f"runs/{key}.json", json.dumps(stored))
    files = store.files(info.artifact_uri)
    with tempfile.TemporaryDirectory() as scratch:
        for entry in files.list_artifacts(""):
            if not _REMADE.fullmatch(entry.path):
                files.download_artifacts(entry.path, scratch)
        for path in sorted(each for each in Path(scratch).rglob("*") if each.is_file()):
            file.write(path, f"artifacts/{key}/{path.relative_to(scratch)}")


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
