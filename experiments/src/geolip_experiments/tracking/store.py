"""The MLflow store in use, and how runs are found in it."""

from __future__ import annotations

import os
import re
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from geolip_experiments.config import Config, read
from geolip_experiments.errors import UserError, did_you_mean, redact
from geolip_experiments.files import check_format, full_disk
from geolip_experiments.home import FORMAT, Home
from geolip_experiments.schema.syntax import parse
from geolip_experiments.tracking import folders, links, local, tags

if TYPE_CHECKING:  # reading the store's own database does without MLflow
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Run
    from mlflow.entities.model_registry import ModelVersion
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

CONFIG_ARTIFACT = "config.yaml"
WEIGHTS_ARTIFACT = "weights/best.safetensors"
HISTORY_ARTIFACT = "history.json"
DATA_ARTIFACT = "data.json"
ROWS_ARTIFACT = "rows.safetensors"
PARENT_ARTIFACT = "init_from.safetensors"
RESULTS = ("best/", "train/epoch", "time/total_seconds")  # the metrics of a leaderboard

_ACTIVE = {"lifecycle_stage": "active"}
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql", "file:")
# By the scheme of an artifact location: the module that MLflow needs, and its package.
_CLIENTS = {
    "s3": ("boto3", "boto3"),
    "gs": ("google.cloud.storage", "google-cloud-storage"),
    "wasbs": ("azure.storage.blob", "azure-storage-blob"),
}


class Store:
    """An MLflow client, for the store's own database or a team's server."""

    def __init__(self, home: Home, uri: str) -> None:
        self.home, self.uri = home, uri
        self.id = local.prepare(home)
        self.is_server = uri == "databricks" or (":" in uri and not uri.startswith(_DATABASES))
        self.server = uri if self.is_server else None
        self.is_own = uri == _own_uri(home)
        self.registry_uri = os.environ.get("MLFLOW_REGISTRY_URI") or uri
        if not (self.is_own and home.database.exists()):
            self.client  # noqa: B018  (which creates the tables)

    @cached_property
    def client(self) -> MlflowClient:
        from mlflow import MlflowClient

        with self.home.lock("store"):  # two processes must not create the tables at once
            return MlflowClient(self.uri, self.registry_uri)

    def experiment_id(self, name: str) -> str:
        client = self.client
        with self.home.lock("store"):
            experiment = client.get_experiment_by_name(name)
            if experiment is None:
                location = None if self.is_server else self.home.artifacts.as_uri()
                kind = {"mlflow.experimentKind": "custom_model_development"}
                created = self.client.create_experiment(name, location, kind)
                experiment = self.client.get_experiment(created)
        if experiment.lifecycle_stage != "active":
            raise UserError(
                f"The experiment {name} was deleted. Restore it with "
                f"`{self._mlflow()} experiments restore -x {experiment.experiment_id}`, "
                "or start afresh with experiment=NEW_NAME (and a new --name for a sweep)."
            )
        _require_client(experiment.artifact_location)
        return experiment.experiment_id

    def search(
        self,
        where: Mapping[str, str | None],
        experiment_id: str | None = None,
        *,
        deleted: bool = False,
        **attributes: str,
    ) -> list[Run]:
        """Runs with these tags, newest first. A value is one of our own ids, or None for any.
        `attributes` may give their `run_name`, or the start of their `run_id`."""
        if self.is_own:
            attributes |= {"experiment_id": experiment_id} if experiment_id else {}
            return local.runs(self.home, where, attributes | ({} if deleted else _ACTIVE))
        from mlflow.entities import ViewType

        tests = [f"tags.`{k}` = '{v}'" if v else f"tags.`{k}` LIKE '%'" for k, v in where.items()]
        if "run_id" in attributes:
            tests.append(f"attributes.run_id LIKE '{attributes['run_id']}%'")
        if name := attributes.get("run_name"):  # its query has no way to escape a character
            tests.append(f"attributes.run_name LIKE '{re.sub('[^A-Za-z0-9 .-]', '%', name)}'")
        experiments = [experiment_id] if experiment_id else self.experiments()
        which = ViewType.ALL if deleted else ViewType.ACTIVE_ONLY
        found = pages(self.client.search_runs, list(experiments), " AND ".join(tests), which, 1000)
        return [run for run in found if name in (None, run.info.run_name)]

    def experiments(self) -> dict[str, str]:
        """Their names by their ids, with any that were deleted."""
        if self.is_own:
            return local.experiments(self.home)
        from mlflow.entities import ViewType

        found = self.client.search_experiments(ViewType.ALL, max_results=50_000)
        return {experiment.experiment_id: experiment.name for experiment in found}

    def members(self, sweep: Run, metrics: Sequence[str] = RESULTS) -> list[Run]:
        """A sweep's trials and repeats, deleted ones too, with at least our tags, their size and
        the metrics that begin as `metrics` do."""
        where = {tags.SWEEP: sweep.info.run_id}
        if not self.is_own:
            return self.search(where, sweep.info.experiment_id, deleted=True)
        starts = {"tags": ["geolip."], "params": ["parameters"], "metrics": metrics}
        return local.runs(self.home, where, {}, starts)

    def history(self, run: Run, key: str | None = None) -> list[Metric]:
        """Every value of one metric, or of all."""
        if self.is_own:
            return local.history(self.home, run.info.run_id, key)
        keys = [key] if key else run.data.metrics
        return [row for k in keys for row in self.client.get_metric_history(run.info.run_id, k)]

    def find(self, reference: str) -> Run:
        """A run by its id, the first characters of it, its name, or a model that it trained."""
        return self.check(self.find_unchecked(reference))

    def find_unchecked(self, reference: str) -> Run:
        if not isinstance(reference, str):
            raise UserError('Name a run or a sweep as text, such as result["run_id"].')
        if reference.startswith("models:"):
            matches = self._by_id(self.version(reference).run_id or "")
        elif self.is_folder(reference):
            matches = self.search({tags.WEIGHTS: folders.digest_in(reference)})[-1:]
        elif not (matches := self.named(reference)):
            hint = did_you_mean(reference, [run.info.run_name for run in self.sweeps()])
            if reference in [model.name for model in self.client.search_registered_models()]:
                hint = f" Did you mean models:/{reference}@champion?"
            raise UserError(
                f"There is no run or sweep {reference} in {self.uri}.{hint} "
                "`geolip runs` lists them."
            )
        if not matches:
            raise UserError(f"The run that trained {reference} is not in {self.uri}.")
        if len(matches) > 1:
            ids = ", ".join(run.info.run_id for run in matches)
            raise UserError(f"{reference} could be any of these runs: {ids}.")
        return matches[0]

    def sweeps(self) -> list[Run]:
        """With any that were deleted in the UI, newest first."""
        return [run for run in self.search({tags.KIND: "sweep"}, deleted=True) if not is_gone(run)]

    def sweeps_named(self, name: str) -> list[Run]:
        """Colleagues on one server may use the same name, so ours are meant if there are any. A
        deleted one is meant only if no other has its name."""
        named = [run for run in self.sweeps() if run.info.run_name == name]
        named = [run for run in named if self.began(run)] or named
        return [run for run in named if run.info.lifecycle_stage == "active"] or named

    def began(self, run: Run) -> bool:
        """Whether it was made in this store's folder, which then has its checkpoints."""
        return bool(run.data.tags.get(tags.STORE) == self.id)

    def can_resume(self, sweep: Run) -> bool:
        """One that was killed before it had stored its config starts afresh."""
        return self.began(sweep) and self.has_artifact(sweep, CONFIG_ARTIFACT)

    def named(self, reference: str) -> list[Run]:
        """The runs that an id or a name may mean. A sweep's name comes first."""
        by_id = self._by_id(reference) if len(reference) == 32 else []
        if matches := by_id or self.sweeps_named(reference):
            return matches
        numbered = [  # a trial is also known by its sweep's name and its number
            run
            for sweep in self.sweeps()
            if (trial := re.fullmatch(re.escape(sweep.info.run_name) + r"-(\d+)", reference))
            for run in self.search({tags.SWEEP: sweep.info.run_id, tags.TRIAL: trial[1]})
        ]
        if unchanged := [run for run in numbered if run.info.run_name == reference]:
            return unchanged
        return (
            self._by_id(reference) or self.search({tags.KIND: None}, run_name=reference) or numbered
        )

    def is_folder(self, reference: str) -> bool:
        """Whether it means a model's folder. A bare word is first a name in the store."""
        is_path = os.sep in reference
        return folders.is_model_folder(reference) and (is_path or not self.named(reference))

    def version(self, reference: str) -> ModelVersion:
        if (match := local.VERSION.fullmatch(reference)) is None:
            raise UserError(f"{reference} should read models:/NAME@ALIAS or models:/NAME/VERSION.")
        from mlflow import MlflowException

        name, alias, number = match.groups()
        try:
            if alias:
                return self.client.get_model_version_by_alias(name, alias)
            return self.client.get_model_version(name, number)
        except MlflowException:
            models = {m.name: m for m in self.client.search_registered_models(max_results=1000)}
        if name not in models:
            hint, where = did_you_mean(name, models), self.registry_uri
            raise UserError(f"No model named {name} is registered in {where}.{hint}")
        aliases = ", ".join(models[name].aliases) or "none"
        raise UserError(f"There is no {reference}. The aliases of {name}: {aliases}.")

    def location_of(self, version: ModelVersion) -> str:
        """Of its files. The source of a version that the UI made only names another model."""
        return self.client.get_model_version_download_uri(version.name, version.version)

    def files(self, location: str) -> ArtifactRepository:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        return get_artifact_repository(location, self.uri, self.registry_uri)

    def check(self, run: Run) -> Run:
        """Refuse a run that is deleted, or that this release cannot read."""
        name, info = f"{run.info.run_name} ({run.info.run_id})", run.info
        if tags.FORMAT not in run.data.tags:
            raise UserError(f"The run {name} was not made by GeoLIP Lab.")
        check_format(f"The run {name}", int(run.data.tags[tags.FORMAT]), FORMAT)
        if pending := run.data.tags.get(tags.PENDING):
            command = "import" if pending == "IMPORTING" else "delete"
            raise UserError(
                f"`geolip {command}` has not finished with {name}. Repeat that command."
            )
        if info.lifecycle_stage != "active":
            self.experiment_id(self.client.get_experiment(info.experiment_id).name)
            raise UserError(
                f"{name} was deleted. Restore it with `{self._mlflow()} runs restore --run-id "
                f"{info.run_id}` or in the MLflow UI, or start afresh under another name."
            )
        return run

    def log_scores(self, run_id: str, scores: Mapping[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = time.time_ns() // 1_000_000
        self.client.log_batch(run_id, [Metric(k, v, now, step) for k, v in scores.items()])

    def has_artifact(self, run: Run, name: str) -> bool:
        return any(file.path == name for file in self.client.list_artifacts(run.info.run_id))

    def download(self, run_id: str, artifact: str) -> bytes:
        return read_download(
            lambda folder: self.client.download_artifacts(run_id, artifact, folder)
        )

    def config_of(self, run: Run) -> Config:
        """As it was stored. Its task is not imported."""
        return read(parse(self.download(run.info.run_id, CONFIG_ARTIFACT), CONFIG_ARTIFACT))

    def link(self, run: Run, port: int | None = None) -> str:
        """The run's page in the MLflow UI or, for a sweep, its trials, best first."""
        return links.link(self.server, run, port)

    def links(self, *runs: Run) -> dict[str, str]:
        return {run.info.run_id: self.link(run) for run in runs}

    def _by_id(self, start: str) -> list[Run]:
        is_id = re.fullmatch("[0-9a-f]{6,32}", start)
        return self.search({}, deleted=True, run_id=start) if is_id else []

    def _mlflow(self) -> str:
        return f"MLFLOW_TRACKING_URI={self.uri!r} mlflow"


def pages(search: Any, *arguments: Any) -> list[Any]:
    """All that one of the client's searches finds."""
    found = list(page := search(*arguments))
    while page.token:
        found += (page := search(*arguments, page_token=page.token))
    return found


def study_of(sweep: Run) -> str:
    """The name of a sweep's study and of its lock. Unlike the sweep's name, it never changes."""
    return sweep.data.tags.get(tags.STUDY) or sweep.data.params.get("name") or sweep.info.run_name


def is_gone(run: Run) -> bool:
    """A server keeps the rows of a deleted run until its owner runs `mlflow gc`."""
    return run.data.tags.get(tags.PENDING) == "DELETED" and run.info.lifecycle_stage != "active"


def is_deleted(run: Run) -> bool:
    """Restoring a run does not bring it back once its removal has begun."""
    return run.info.lifecycle_stage != "active" or run.data.tags.get(tags.PENDING) == "DELETING"


def _require_client(location: str) -> None:
    if needed := _CLIENTS.get(urlsplit(location).scheme):
        try:
            import_module(needed[0])
        except ImportError:
            raise UserError(f"Artifacts go to {location}. Run: pip install {needed[1]}") from None


def read_download(download: Callable[[str], str]) -> bytes:
    """The bytes of the file that `download` puts in a folder."""
    with tempfile.TemporaryDirectory() as folder:
        return Path(download(folder)).read_bytes()


def _own_uri(home: Home) -> str:
    return f"sqlite:///{quote(str(home.database), safe='/ ')}"


@contextmanager
def open_store(*, create: bool = False) -> Iterator[Store]:
    """The store that the environment selects. Within the block, MLflow's errors become ours."""
    home = Home()
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    if not (create or home.has_store):
        raise UserError(
            f"There are no runs in {home.path} yet. Start with `geolip train quickstart`, "
            "or point GEOLIP_HOME at an existing store."
        )
    uri = uri or _own_uri(home)
    try:
        yield Store(home, uri)
    except Exception as error:
        if full := full_disk(error, home.path):
            raise UserError(f"The disk of {full} is full. Make room, and try again.") from None
        if isinstance(error, UserError):
            raise
        from mlflow import MlflowException

        if not isinstance(error, MlflowException | sqlite3.Error):
            raise
        cause = str(getattr(error, "message", error))
        if "database is locked" in cause:
            cause = "another process keeps it locked. If Ctrl-Z paused a command, `fg` resumes it."
        raise UserError(redact(f"MLflow at {uri}: {cause}")) from None
