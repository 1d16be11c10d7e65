"""A sweep as a zip file of data alone, and the checks that an untrusted one must pass.

`sweep.json` has the format, the sweep's name and its Optuna study. `runs/KEY.json` and
`artifacts/KEY/` are a run's, where KEY is `sweep` or a trial's number. `checkpoints/KEY` lets a
trial that has not ended go on.
"""

import json
import re
import shutil
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal
from zipfile import BadZipFile, ZipFile

from optuna.distributions import json_to_distribution
from optuna.trial import FrozenTrial, TrialState, create_trial
from pydantic import BaseModel, ConfigDict, Field, Json, ValidationError

from geolip_experiments import archive as tensors
from geolip_experiments.config import MAX_BYTES, Settings, parse, read, references
from geolip_experiments.errors import UserError
from geolip_experiments.files import check_format
from geolip_experiments.history import EpochMetrics
from geolip_experiments.home import FORMAT as RUN_FORMAT
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import CONFIG_ARTIFACT, HISTORY_ARTIFACT, WEIGHTS_ARTIFACT

FORMAT = 1
MANIFEST, SWEEP = "sweep.json", "sweep"
MAX_FILES = 500_000
MAX_JSON = 256 << 20  # bytes in one file

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
_PART = r"(?!\.\.?(/|$))[^/\\\x00-\x1f]+"
_NAMES = re.compile(
    rf"sweep\.json|runs/(sweep|0|[1-9]\d*)\.json|checkpoints/\d+|artifacts/(sweep|\d+)(/{_PART}){{1,32}}"
)
Key = Annotated[str, Field(pattern=r"^[\w-][\w .:-]*(/[\w-][\w .:-]*)*$", max_length=250)]
Digits = Annotated[str, Field(pattern="^[0-9]{1,9}$")]
Whole = Annotated[int, Field(ge=-(2**62), le=2**62)]


class StoredRun(BaseModel):
    """A run as MLflow held it. A metric is its key, value, time and step."""

    name: str = Field(min_length=1, max_length=250)
    status: Literal["RUNNING", "SCHEDULED", "FINISHED", "FAILED", "KILLED"]
    start_time: int = Field(ge=0, lt=10**13)
    end_time: int | None = Field(ge=0, lt=10**13)
    params: dict[Key, Annotated[str, Field(max_length=6000)]]
    tags: dict[Key, Annotated[str, Field(max_length=8000)]]
    metrics: list[tuple[Key, float, Whole, Whole]]


class StoredTrial(BaseModel):
    """A trial as Optuna held it, with each param as a number in its distribution."""

    state: Literal["WAITING", "RUNNING", "COMPLETE", "PRUNED", "FAIL"]
    values: list[float] | None
    params: dict[str, tuple[str, float]]
    intermediate_values: dict[int, float]
    user_attrs: dict[str, Any]
    system_attrs: dict[str, Any]
    times: tuple[datetime | None, datetime | None]

    def frozen(self) -> FrozenTrial:
        spans = {key: json_to_distribution(span) for key, (span, _) in self.params.items()}
        trial = create_trial(
            state=TrialState[self.state],
            values=self.values,
            params={k: spans[k].to_external_repr(place) for k, (_, place) in self.params.items()},
            distributions=spans,
            **self.model_dump(include={"intermediate_values", "user_attrs", "system_attrs"}),
        )
        trial.datetime_start = self.times[0] or trial.datetime_start
        trial.datetime_complete = self.times[1] or trial.datetime_complete
        return trial


class StoredStudy(BaseModel):
    directions: list[Literal["minimize", "maximize"]] = Field(min_length=1, max_length=2)
    user_attrs: dict[str, Any]
    trials: list[StoredTrial]


class Manifest(BaseModel):
    format: int
    id: str = Field(pattern="^[0-9a-f]{32}$")
    experiment: str = Field(min_length=1, max_length=250)
    study: StoredStudy | None


class _History(BaseModel):
    format: int
    epochs: list[EpochMetrics]


class _Baseline(BaseModel):
    name: str
    metrics: dict[str, float]


class _Tags(BaseModel):
    """What the lab's readers take for granted, without the prefix."""

    model_config = ConfigDict(alias_generator=lambda name: f"geolip.{name}")
    format: Digits
    state: Literal["WAITING", "PAUSED", "RUNNING", "COMPLETE", "PRUNED", "INTERRUPTED", "FAIL"]
    metric: Key
    goal: Literal["max", "min"]
    data: str


class _SweepTags(_Tags):
    kind: Literal["sweep"]
    second_objective: Literal["", "parameters", "seconds"] = ""
    baselines: Json[list[_Baseline]] = []


class _TrialTags(_Tags):
    kind: Literal["trial", "repeat"]
    settings: Json[Settings]
    default: Literal["True", "False"]
    repeat_of: Digits | None = None


class Archive:
    """An archive that has been checked whole, before anything is written."""

    def __init__(self, file: ZipFile, room: int) -> None:
        self.file, entries = file, [entry for entry in file.infolist() if not entry.is_dir()]
        self.names = sorted(entry.filename for entry in entries)
        header = self._json(MANIFEST)
        check_format("It", header["format"], FORMAT)
        if len(entries) > MAX_FILES or sum(entry.file_size for entry in entries) > room:
            raise ValueError(
                f"it holds over {MAX_FILES:,} files, or more than the disk has room for"
            )
        for name in self.names:
            if not _NAMES.fullmatch(name) or max(map(len, name.encode().split(b"/"))) > 255:
                raise ValueError(f"it holds the path {name!r}")
            if self.under(name):
                raise ValueError(f"{name} is both a file and a folder")
        if damaged := file.testzip():
            raise ValueError(f"{damaged} is damaged")
        self.manifest = Manifest.model_validate(header)
        self.config = read(
            parse(self._read(f"artifacts/{SWEEP}/{CONFIG_ARTIFACT}", MAX_BYTES), CONFIG_ARTIFACT)
        )
        keys = {Path(name).stem for name in self.names if name.startswith("runs/")}
        self.trials = sorted(keys - {SWEEP}, key=int)
        self.self_contained: list[str] = []
        """Trials with weights that load without anyone's code or encoder."""
        for key in (SWEEP, *self.trials):
            self._check_run(key)
        self._check_study()

    def run(self, key: str) -> StoredRun:
        return StoredRun.model_validate(self._json(f"runs/{key}.json"))

    def under(self, folder: str) -> list[str]:
        start = bisect_left(self.names, f"{folder}/")
        return self.names[start : bisect_left(self.names, f"{folder}0", start)]

    def extract(self, name: str, path: Path) -> None:
        """As a plain file, whatever the entry claims to be."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with self.file.open(name) as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)

    def _check_run(self, key: str) -> None:
        run, folder = self.run(key), f"artifacts/{key}"
        own = (_SweepTags if key == SWEEP else _TrialTags).model_validate(run.tags)
        check_format(f"Its run {run.name}", int(own.format), RUN_FORMAT)
        int(run.params.get("parameters", 0))
        if key != SWEEP:
            self._check_task(json.loads(run.tags[tags.SETTINGS]), folder)
            scored = any(row[0] == f"best/{own.metric}" for row in run.metrics)
            if own.state == "COMPLETE" and not (scored and "parameters" in run.params):
                raise ValueError(f"{run.name} is complete, but has no score or size")
        if (history := f"{folder}/{HISTORY_ARTIFACT}") in self.under(folder):
            _History.model_validate(self._json(history))
        if f"{folder}/{CONFIG_ARTIFACT}" in self.under(folder):
            content = self._read(f"{folder}/{CONFIG_ARTIFACT}", MAX_BYTES)
            self._check_task({"task": read(parse(content, folder)).task}, folder)
        if tags.WEIGHTS in run.tags or f"{folder}/{WEIGHTS_ARTIFACT}" in self.under(folder):
            with self.file.open(name := f"{folder}/{WEIGHTS_ARTIFACT}") as weights:
                header = tensors.read_header(weights.read(MAX_JSON), name)
            self._check_task(header["config"], name)
            if not references(read(header["config"])) and "encoder_digest" not in header["info"]:
                self.self_contained.append(key)

    def _check_study(self) -> None:
        study = self.manifest.study
        trials = [trial.frozen() for trial in study.trials] if study else []
        for name in self.under("checkpoints"):
            if int(Path(name).name) >= len(trials):
                raise ValueError(f"{name} belongs to no trial")
        if study:
            self._check_task(study.user_attrs["geolip"]["config"], MANIFEST)
        for trial in trials:
            self._check_task(trial.user_attrs["settings"], MANIFEST)

    def _check_task(self, settings: dict[str, Any], where: str) -> None:
        """A task names a module, so the one that the user is told of must be the only one."""
        if settings.get("task", self.config.task) != self.config.task:
            raise ValueError(f"{where} names another task than the sweep's")

    def _json(self, name: str) -> Any:
        return json.loads(self._read(name, MAX_JSON))

    def _read(self, name: str, limit: int) -> bytes:
        if self.file.getinfo(name).file_size > limit:
            raise ValueError(f"{name} is over {limit:,} bytes")
        return self.file.read(name)


@contextmanager
def open_archive(path: Path, room: int) -> Iterator[Archive]:
    problem = f"{path} is not a sweep as `geolip export` writes it"
    with ExitStack() as stack:
        try:
            archive = Archive(stack.enter_context(ZipFile(path)), room)
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))[:200]
            raise UserError(f"{problem}: {where}: {first['msg']}.") from None
        except UserError as error:
            raise UserError(f"Cannot import {path}. {error}") from None
        except (BadZipFile, zlib.error, EOFError, RuntimeError, *_MALFORMED) as error:
            raise UserError(f"{problem}: {error}.") from None
        yield archive
