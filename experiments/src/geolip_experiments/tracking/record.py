"""Bringing an MLflow run up to date. Writing the same record again changes nothing."""

import json
import re
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

from mlflow import MlflowException
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag

from geolip_experiments.analysis.doctor import as_markdown as findings
from geolip_experiments.config import READOUT_IGNORES, Config, dump, outline
from geolip_experiments.errors import UserError, redact
from geolip_experiments.history import EPOCH, STEP, EpochMetrics
from geolip_experiments.home import FORMAT
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.provenance import provenance
from geolip_experiments.tracking.store import (
    CONFIG_ARTIFACT,
    DATA_ARTIFACT,
    HISTORY_ARTIFACT,
    PARENT_ARTIFACT,
    WEIGHTS_ARTIFACT,
    Store,
    is_gone,
)
from geolip_experiments.tracking.summary import as_markdown, run_summary, state_of

_DETAILS = ("geometry/", "system/")  # of which the database holds a trial's last values alone

_STATUS = {
    "WAITING": "SCHEDULED",
    "PAUSED": "SCHEDULED",
    "RUNNING": "RUNNING",
    "COMPLETE": "FINISHED",
    "PRUNED": "KILLED",
    "INTERRUPTED": "KILLED",
    "FAIL": "FAILED",
}


@dataclass(frozen=True)
class Record:
    """All that MLflow should hold about one run at this moment."""

    id: str
    name: str
    config: Config
    tags: dict[str, str]
    params: dict[str, Any] = field(default_factory=dict)
    """Facts beside the config, such as the parameter count."""
    state: str = "RUNNING"
    reason: str = ""
    history: tuple[EpochMetrics, ...] = ()
    """Only epochs that will never be trained again, or their steps would be logged twice."""
    weights: Path | None = None
    scores: dict[str, float] = field(default_factory=dict)
    """Of the final weights."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Artifacts that describe its data."""
    log: tuple[str, ...] = ()
    """What this launch has printed."""
    unused: tuple[str, ...] = ()
    """The starts of the keys that its data gives no meaning."""

    @property
    def has_ended(self) -> bool:
        return self.state in ("COMPLETE", "PRUNED", "FAIL")

    @property
    def is_trial(self) -> bool:
        return self.tags[tags.KIND] in ("trial", "repeat")

    @property
    def why(self) -> str:
        behind = f"behind other trials after epoch {len(self.history)}"
        return self.reason or (behind if self.state == "PRUNED" else "")

    @property
    def outcome(self) -> str:
        word = state_of(self.state, self.reason)
        return f"{word}: {self.why[:200]}" if self.why else word

    def description(self, own: Mapping[str, str]) -> str:
        """Its summary, and what the doctor finds."""
        metrics = (self.history[-1].metrics if self.history else {}) | self.scores
        why = self.reason or (self.why and f"It fell {self.why}.")
        summary = as_markdown(run_summary({**own, tags.REASON: why}, metrics))
        return f"{summary[:2500]}\n\n{findings(self.config, self.history, self.state, self.reason)}"


class Deleted(UserError):
    """A user has deleted the run, so MLflow takes no more for it."""


class RunWriter:
    """Writes the records of one run, and remembers how far it got."""

    def __init__(self, store: Store, experiment_id: str) -> None:
        self.store, self.experiment_id = store, experiment_id
        self.run_id = ""
        self._tags: dict[str, str] = {}
        self._params: dict[str, str] = {}
        self._epoch = 0
        self._log = f"logs/{datetime.now(UTC):%Y-%m-%d-%H%M%S}.log"

    def write(self, record: Record) -> None:
        try:
            self._write(record)
        except MlflowException:
            self._find(record)
            raise

    def _find(self, record: Record) -> Run | None:
        found = self.store.search({tags.ID: record.id}, self.experiment_id, deleted=True)
        found = [run for run in found if not is_gone(run)]
        if found and all(run.info.lifecycle_stage != "active" for run in found):
            raise Deleted(f"The run {found[0].info.run_name} was deleted. Restore it in MLflow.")
        return next((run for run in found if run.info.lifecycle_stage == "active"), None)

    def _write(self, record: Record) -> None:
        client = self.store.client
        if not self.run_id:
            self._open(record)
        if record.weights:
            upload_weights(self.store, self.run_id, record.weights.read_bytes())
        if record.log:
            client.log_text(self.run_id, "\n".join([*record.log, record.outcome, ""]), self._log)
        if record.is_trial and record.has_ended and record.history:
            epochs = {"format": FORMAT, "epochs": [asdict(report) for report in record.history]}
            client.log_text(self.run_id, json.dumps(epochs), HISTORY_ARTIFACT)

        reports = record.history[self._epoch :]
        rows = _metrics(record, reports)
        wanted = record.tags | {tags.STATE: record.state, tags.REASON: record.reason}
        wanted[tags.OUTCOME] = record.outcome
        if record.has_ended and record.tags[tags.KIND] != "sweep":
            wanted[tags.NOTE] = record.description(wanted)
        changed = {k: v for k, v in wanted.items() if v != self._tags.get(k, "")}
        params = _new_params(self._params, record.params)
        client.log_batch(
            self.run_id, rows, params, [RunTag(k, _text(v)) for k, v in changed.items()]
        )
        self._epoch += len(reports)
        self._params |= {param.key: param.value for param in params}
        if record.state != "RUNNING":
            client.set_terminated(self.run_id, _STATUS[record.state])
        elif tags.STATE in changed:
            client.update_run(self.run_id, "RUNNING")
        self._tags |= changed

    def _open(self, record: Record) -> None:
        client, config = self.store.client, record.config
        fixed = {tags.FORMAT: str(FORMAT), tags.ID: record.id, tags.STORE: self.store.id}
        own = {safe_key(key): _text(value) for key, value in config.tags.items()}
        if found := self._find(record):
            run = found
        else:
            first = provenance() | own | fixed | record.tags | {tags.STATE: "RUNNING"}
            first = {key: _text(value) for key, value in first.items()}
            run = client.create_run(self.experiment_id, tags=first, run_name=record.name)

        is_sweep = record.tags[tags.KIND] == "sweep"
        params = {k: v for k, v in outline(config, sweep=is_sweep).items() if k != "tags"}
        params = applicable(params, record.unused)
        added = [
            RunTag(key, value) for key, value in own.items() if run.data.tags.get(key) != value
        ]
        client.log_batch(run.info.run_id, params=_new_params(run.data.params, params), tags=added)
        client.log_text(run.info.run_id, dump(config, sweep=is_sweep), CONFIG_ARTIFACT)
        for name, content in record.files.items():
            _upload(self.store, run.info.run_id, name, content)
        if PARENT_ARTIFACT in record.files:
            client.set_tag(run.info.run_id, tags.INIT_FROM, config.train.init_from)
        if tags.DATA in record.tags:
            summary = json.loads(record.files.get(DATA_ARTIFACT, "null"))
            log_data(
                self.store, run.info.run_id, config.data.source, record.tags[tags.DATA], summary
            )
        for path, source in config.code.items():
            client.log_text(run.info.run_id, source, f"code/{path}")
        self._tags, self._epoch = dict(run.data.tags), int(run.data.metrics.get(EPOCH, 0))
        self._params = dict(run.data.params)
        if found:
            del self._tags[tags.STATE]  # so that the first write sets the status too
        self.run_id = run.info.run_id


def applicable(settings: Mapping[str, Any], unused: tuple[str, ...]) -> dict[str, Any]:
    """Without those that have no effect on this model, and the unset ones for reading data."""
    if settings["predictor"] not in (None, "network"):
        unused += ("model.", "stem.", "loss.", "train.")
    elif settings["model.architecture"] == "readout":
        unused += READOUT_IGNORES
    unset = ("data.", "predict.", "autotune.")
    return {
        key: value
        for key, value in settings.items()
        if not (key.startswith(unused) or (value is None and key.startswith(unset)))
    }


def _metrics(record: Record, reports: tuple[EpochMetrics, ...]) -> list[Metric]:
    """EPOCH comes last in each epoch's rows. Once it is stored, so are the others."""
    details = _DETAILS if record.is_trial else ()
    rows = [
        Metric(safe_key(key), value, report.timestamp, report.step)
        for report in reports
        for key, value in (*(report.metrics | report.system).items(), (EPOCH, report.epoch))
        if not key.startswith(details)
    ]
    for last in record.history[-1:] if record.has_ended else ():
        final = {k: v for k, v in (last.metrics | last.system).items() if k.startswith(details)}
        rows += [
            Metric(safe_key(key), value, last.timestamp, last.step)
            for key, value in (final | record.scores).items()
        ]
    return rows


def log_data(
    store: Store, run_id: str, source: str, fingerprint: str, summary: dict[str, Any] | None = None
) -> None:
    """MLflow keeps one data set of a name and digest, so a trial shares its sweep's profile."""
    uri, profile = json.dumps({"uri": _text(source)}), summary and json.dumps(summary["splits"])
    data = Dataset(
        Path(source).name[:200] or "data", fingerprint[:32], "local", uri, None, profile or None
    )
    store.client.log_inputs(
        run_id, [DatasetInput(data, [InputTag("mlflow.data.context", "train")])]
    )


def last_step(run: Run) -> int:
    return int(run.data.metrics.get(STEP) or run.data.metrics[EPOCH])


def upload_weights(store: Store, run_id: str, content: bytes) -> None:
    _upload(store, run_id, WEIGHTS_ARTIFACT, content)
    store.client.set_tag(run_id, tags.WEIGHTS, sha256(content).hexdigest())


def _upload(store: Store, run_id: str, artifact: str, content: bytes) -> None:
    folder, _, name = artifact.rpartition("/")
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, name)).write_bytes(content)
        store.client.log_artifact(run_id, str(path), folder or None)


def safe_key(key: str) -> str:
    """A key that MLflow accepts. Keys that must be altered get a hash, and so stay distinct."""
    if len(key) <= 250 and re.fullmatch(r"\w[\w .:-]*(/\w[\w .:-]*)*", key):
        return key
    group, slash, name = key.partition("/") if re.match(r"\w+/", key) else ("", "", key)
    readable = group + slash + re.sub(r"[^\w -]+|^\W", "_", name)
    return f"{readable[:240]}-{sha256(key.encode()).hexdigest()[:8]}"


def _text(value: Any) -> str:
    """Cut to MLflow's limit. The config artifact keeps long values whole."""
    return redact(str(value))[:6000]


def _new_params(stored: dict[str, str], params: dict[str, Any]) -> list[Param]:
    """A param cannot change, so its later values are logged as `KEY.2`, `KEY.3` and so on."""
    new = []
    for key, value in params.items():
        slot, count, latest = key, 1, None
        while slot in stored:
            latest, count = stored[slot], count + 1
            slot = f"{key}.{count}"
        if latest != _text(value):
            new.append(Param(slot, _text(value)))
    return new
