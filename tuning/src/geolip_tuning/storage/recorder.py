"""Keeps each trial's files and its MLflow run.

A trial has a folder in the store from its first checkpoint until MLflow holds all of it. When it
ends, its outcome is written there first, so a driver that is killed at any later point leaves the
next one all that it needs to finish the record.
"""

import json
import re
import shutil
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from mlflow.entities import Run

from geolip_experiments.console import say, transcript
from geolip_experiments.errors import UserError
from geolip_experiments.files import check_format, write_atomically
from geolip_experiments.history import EpochMetrics
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.baselines import as_tags
from geolip_experiments.tracking.outbox import Outbox
from geolip_experiments.tracking.record import Deleted, Record, RunWriter
from geolip_experiments.tracking.store import WEIGHTS_ARTIFACT, Store, is_deleted
from geolip_experiments.tracking.view import share_view
from geolip_tuning.results.leaderboard import TrialResult
from geolip_tuning.storage.ledger import FORMAT, Ledger

CHECKPOINT, WEIGHTS, OUTCOME = "checkpoint.safetensors", "best.safetensors", "outcome.json"
MAX_CURVE = 400  # epochs, which fit in a tag


class TrialRecorder:
    """Writes a sweep's checkpoints, outcomes and MLflow runs."""

    def __init__(self, store: Store, study: Ledger) -> None:
        self.store, self.study, self.space = store, study, study.space
        self.id, config = study.facts["id"], self.space.config
        self.folder = store.home.checkpoints / self.id
        begun = self._begun()
        self.experiment_id = (
            begun.info.experiment_id if begun else store.experiment_id(config.experiment)
        )
        self._writers: dict[int, RunWriter] = {}
        self._may_delete = True

        own = {tags.KIND: "sweep", tags.SECOND_OBJECTIVE: config.sweep.second_objective or ""}
        own[tags.ABLATION] = "True" if config.sweep.ablate else ""
        own[tags.STUDY] = study.database.name
        own[tags.PREFER] = config.sweep.prefer
        own[tags.TOLERANCE] = str(config.sweep.tolerance)
        setup = self.space.setup
        own |= as_tags(setup.baselines, "val/")
        self._record = Record(
            self.id,
            str(config.name),
            config,
            setup.tags | own,
            files=setup.files,
            unused=setup.unused,
        )
        self._parent = RunWriter(store, self.experiment_id)
        self._parent.write(self._record)
        self.run_id = self._parent.run_id
        study.note(run_id=self.run_id)
        self.run: Run = share_view(store, store.client.get_run(self.run_id))
        self.outbox = Outbox()

    def recover(self) -> None:
        """Finish what an earlier driver left half done, and take note of what users deleted."""
        members = self.store.members(self.run, ())
        deleted = {int(run.data.tags[tags.TRIAL]): is_deleted(run) for run in members}
        for number, result in self.study.results.items():
            is_erased = result.finished and not self._path(number, OUTCOME).exists()
            if deleted.get(number, is_erased):
                self.study.deleted.add(number)
        for folder in sorted(self.folder.glob("[0-9]*"), key=lambda path: int(path.name)):
            finished = self.study.results[int(folder.name)].finished
            if (folder / OUTCOME).exists():
                stored = json.loads((folder / OUTCOME).read_bytes())
                check_format(str(folder / OUTCOME), stored["format"], FORMAT)
                result = TrialResult(**stored["result"])
                if not finished:
                    self.study.finish(result)
                self._file(
                    result, [EpochMetrics(**row) for row in stored["history"]], stored["tags"]
                )
            elif finished:
                shutil.rmtree(folder)
        for number in self.study.numbers("RUNNING"):
            self.log(self.study.put_back(number), [], {})

    def checkpoint(self, number: int) -> bytes | None:
        path = self._path(number, CHECKPOINT)
        return path.read_bytes() if path.exists() else None

    def save_checkpoint(self, number: int, content: bytes) -> None:
        write_atomically(self._path(number, CHECKPOINT), content)

    def log(self, result: TrialResult, history: list[EpochMetrics], facts: dict[str, str]) -> None:
        record = self._trial_record(result, history, facts)
        self.outbox.put(result.number, partial(self._write, result, record))

    def finish(
        self,
        result: TrialResult,
        history: list[EpochMetrics],
        facts: dict[str, str],
        weights: bytes | None,
    ) -> None:
        self.study.results[result.number] = result
        if weights and result.number in self._worth_keeping():
            write_atomically(self._path(result.number, WEIGHTS), weights)
        outcome = {
            "format": FORMAT,
            "result": asdict(result),
            "history": [asdict(report) for report in history],
            "tags": facts,
        }
        write_atomically(self._path(result.number, OUTCOME), json.dumps(outcome).encode())
        self.study.finish(result)
        self._path(result.number, CHECKPOINT).unlink(missing_ok=True)
        self._file(result, history, facts)

    def close(self, state: str, reason: str, patience: float) -> None:
        record = replace(self._record, state=state, reason=reason, log=tuple(transcript))
        with closing(self.outbox):
            self.outbox.flush(patience)  # the sweep's run ends after those of its trials
            self._tidy()
            self.outbox.put("sweep", partial(self._parent.write, record))
            self.outbox.flush(patience)
        self.outbox.check()

    def _file(
        self, result: TrialResult, history: list[EpochMetrics], facts: dict[str, str]
    ) -> None:
        weights = self._path(result.number, WEIGHTS)
        record = self._trial_record(result, history, facts)
        record = replace(record, weights=weights if weights.exists() else None)

        def write_and_forget() -> None:
            if not self._write(result, record):
                return  # its outcome stays, in case it is restored
            (weights.parent / OUTCOME).unlink(missing_ok=True)
            shutil.rmtree(weights.parent, ignore_errors=True)
            del self._writers[result.number]

        self.outbox.put(result.number, write_and_forget)
        if record.weights:
            self._tidy()

    def _write(self, result: TrialResult, record: Record) -> bool:
        """False if a user has deleted its run."""
        writer = self._writers.setdefault(result.number, RunWriter(self.store, self.experiment_id))
        parent = self.run_id
        if result.repeat_of is not None:  # it nests under the trial that it repeats
            where = {tags.ID: f"{self.id}-{result.repeat_of}"}
            found = self.store.search(where, self.experiment_id, deleted=True)
            parent = found[0].info.run_id if found else parent
        try:
            writer.write(replace(record, tags=record.tags | {tags.PARENT: parent}))
        except Deleted:
            self.study.deleted.add(result.number)
            return False
        return True

    def _trial_record(
        self, result: TrialResult, history: list[EpochMetrics], facts: dict[str, str]
    ) -> Record:
        name = f"{self._record.name}-{result.number}"
        own = {
            tags.KIND: "trial",
            tags.SWEEP: self.run_id,
            tags.TRIAL: str(result.number),
            tags.SETTINGS: json.dumps(result.settings),
            tags.DEFAULT: str(result.default),
        }
        if result.repeat_of is None and result.state not in ("WAITING", "RUNNING"):
            own[tags.CURVE] = json.dumps([float(f"{v:.5g}") for v in result.curve[:MAX_CURVE]])
        if result.repeat_of is not None:
            settings, plain = result.settings, "plain-" if self.study.is_control(result) else ""
            which = (
                f"seed-{settings['seed']}" if "seed" in settings else f"lr-{settings['train.lr']}"
            )
            name = f"{self._record.name}-{result.repeat_of}-{plain}{which}"
            own |= {tags.KIND: "repeat", tags.REPEAT_OF: str(result.repeat_of)}
        config = self.space.resolve(result.settings)
        return Record(
            f"{self.id}-{result.number}",
            name,
            config,
            self.space.setup_for(config).tags | own | facts,
            {"parameters": result.parameters} if result.parameters else {},
            result.state,
            result.reason,
            tuple(history),
            unused=self.space.setup_for(config).unused,
        )

    def _worth_keeping(self) -> set[int]:
        sweep = self.space.config.sweep
        if sweep.is_seeded_grid:  # for `geolip paper`
            return set(self.study.numbers("COMPLETE"))
        return self.study.leaderboard().worth_keeping(max(sweep.keep_weights, sweep.confirm_top))

    def _tidy(self) -> None:
        unwanted = set(self.study.numbers("COMPLETE")) - self._worth_keeping() - self.study.deleted
        self.outbox.put("tidy", partial(self._drop_weights, unwanted))

    def _drop_weights(self, unwanted: set[int]) -> None:
        holders = {tags.SWEEP: self.run_id, tags.WEIGHTS: None}
        for run in self.store.search(holders, self.experiment_id) if self._may_delete else ():
            if int(run.data.tags[tags.TRIAL]) in unwanted:
                files = self.store.files(run.info.artifact_uri)
                try:  # the tag last, so that no file is left that nothing names
                    files.delete_artifacts(WEIGHTS_ARTIFACT.partition("/")[0])
                    self.store.client.delete_tag(run.info.run_id, tags.WEIGHTS)
                except Exception as error:
                    if not re.search(r"\b403\b|Permission denied|AccessDenied", str(error)):
                        raise
                    self._may_delete = False
                    return say("You may not delete here, so outranked trials keep their weights.")

    def _begun(self) -> Run | None:
        if found := self.store.search({tags.ID: self.id}, deleted=True):
            return self.store.check(
                min(found, key=lambda run: run.info.lifecycle_stage != "active")
            )
        if self.study.facts["run_id"] is None:
            return None
        raise UserError(
            f"The sweep {self.space.config.name} has no run in {self.store.uri}. Point "
            "MLFLOW_TRACKING_URI at the store that it began in, or use another --name."
        )

    def _path(self, number: int, name: str) -> Path:
        return self.folder / str(number) / name
