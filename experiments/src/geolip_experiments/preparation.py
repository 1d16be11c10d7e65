"""What a tracked run and a sweep both do before they train."""

import os
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from mlflow.entities import Run
from pydantic_core import to_json

from geolip_data import BUILT_IN, Dataset
from geolip_data.core import Assignments, History
from geolip_experiments import archive
from geolip_experiments.config import MAX_VARIANTS, Config, Role, build, flatten, keys_of, read_by
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.held_out import lineage_of
from geolip_experiments.home import Home
from geolip_experiments.migrations.reading import scored_on
from geolip_experiments.predictor import Predictor
from geolip_experiments.tasks import Task, load_data, make_task
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.baselines import Baseline, fit_baselines
from geolip_experiments.tracking.folders import is_model_folder
from geolip_experiments.tracking.models import load_model, permanent_reference
from geolip_experiments.tracking.store import (
    DATA_ARTIFACT,
    PARENT_ARTIFACT,
    ROWS_ARTIFACT,
    open_store,
)
from geolip_experiments.training.preflight import preflight

EXPERIMENT = Config().experiment


class SourceChanged(UserError):
    """A sweep's data is no longer what its earlier trials had."""


@dataclass(frozen=True)
class Setup:
    """A config with its data, its task and any weights to start from."""

    config: Config
    """With nothing that depends on the working directory, or on who holds an alias."""
    data: Dataset
    task: Task
    pretrained: Predictor | None
    tags: dict[str, str]
    """For every run that trains on this data."""
    options_read: dict[str, Any] = field(default_factory=dict)
    """The task's options that loading read. With other values, the data may differ."""
    variants: deque["Setup"] = field(default_factory=lambda: deque(maxlen=MAX_VARIANTS))
    """The same rows, as other configs prepare them."""
    history: History = field(default_factory=History)
    compares: bool = True
    """Whether baselines are fitted to stand beside its runs. Autotune fits its own."""

    @classmethod
    def load(cls, config: Config, resumed: Run | None = None, *, dry_run: bool = False) -> Self:
        """A run or a sweep that is `resumed` keeps its rows, and its rules for reading them."""
        stored, rows = _begun(resumed) if resumed else (None, None)
        config, pretrained = pinned(read_by(config, stored)), None
        if (number := os.environ.get("MLFLOW_EXPERIMENT_ID")) and config.experiment == EXPERIMENT:
            name = stored.experiment if stored else _experiment_named(number)
            config = build(flatten(config, sweep=True), {"experiment": name})
        if config.train.init_from:
            reference, pretrained = _parent(config.train.init_from)
            config = build(flatten(config, sweep=True), {"train.init_from": reference})
            pretrained.check_initialises(config)
            pretrained.lineage = lineage_of(pretrained)
        lineage = pretrained.lineage if pretrained else ()
        history = History(Home().splits, records=not dry_run, lineage=lineage, begun=rows)
        setup = cls.of(config, pretrained, history)
        say(f"{config.task if ':' in config.task else config.data.source}: {setup.data.describe()}")
        preflight(setup.task, setup.data)
        return setup

    @classmethod
    def of(cls, config: Config, pretrained: Predictor | None, history: History) -> Self:
        """Quietly, for a config whose paths and `pretrained` model have been resolved."""
        data, options_read = _load_noting_options(config, history)
        task = make_task(config, data.info)
        facts = {
            tags.METRIC: task.metric,
            tags.GOAL: "max" if task.maximize else "min",
            tags.DATA: data.fingerprint(),
            tags.VAL_DATA: scored_on(config.data.reader, data),
            tags.VAL_ROWS: str(sum(len(each.val or ()) for each in data.folds or [data])),
        }
        return cls(config, data, task, pretrained, facts, options_read, history=history)

    @cached_property
    def files(self) -> dict[str, bytes]:
        """What each run keeps of its data: what `geolip data` gives, each split's rows, and the
        weights from which it started."""
        summary = to_json({"task": self.config.task, **self.data.summary()}, indent=2, fallback=str)
        rows = [self.data.identity.assignments] if self.data.identity else []
        files = {DATA_ARTIFACT: summary, ROWS_ARTIFACT: archive.pack_with_rows({}, {}, rows)}
        return files | ({PARENT_ARTIFACT: self.pretrained.to_bytes()} if self.pretrained else {})

    @property
    def unused(self) -> tuple[str, ...]:
        """The starts of the keys that a built-in task ignores on this data."""
        inputs = set(self.data.info.get("inputs", ()))
        if ":" in self.config.task:
            return ()
        unused = ["train.encoder_lr"] * ("encoder_top" not in self.data.info)
        if "pixels" not in inputs:
            unused += ["stem.", "data.shift", "data.flip", "data.cutout"]
        if inputs and not inputs & {"tokens", "text states"}:
            unused += ["data.max_length", "data.vocab_size", "data.drop_tokens"]
        return tuple(unused)

    @cached_property
    def baselines(self) -> list[Baseline]:
        return fit_baselines(self.task, self.data, self.tags[tags.DATA]) if self.compares else []

    def serves(self, config: Config) -> bool:
        """Whether a trial with this `config` would load the same data."""
        names = (key.removeprefix("data.") for key in keys_of(type(config)).having(Role.PREPARES))
        return (
            all(getattr(config.data, k) == getattr(self.config.data, k) for k in names)
            and all(getattr(config.options, k) == v for k, v in self.options_read.items())
            and config.model.reads_out == self.config.model.reads_out  # which may need no start
        )

    def variant(self, config: Config) -> "Setup":
        """This setup or, if `config` prepares the data otherwise, one that is made once for it."""
        for setup in (self, *self.variants):
            if setup.serves(config):
                return setup
        made = Setup.of(config, self.pretrained, self.history)
        if ":" not in config.task and not self._has_rows_of(made):  # its config may explain that
            again = Setup.of(self.config, self.pretrained, self.history)
            if not self._has_rows_of(again):
                raise SourceChanged(
                    f"{config.data.source} has changed since the sweep read it, so further trials "
                    "would be on other rows. Restore it, or start a new sweep with --from."
                )
        self.variants.append(made)
        return made

    def _has_rows_of(self, other: "Setup") -> bool:
        ours, theirs = self.data.identity, other.data.identity
        if not (ours and theirs):
            return True
        a, b = ours.assignments, theirs.assignments
        return ours.scored_on == theirs.scored_on and not (a.missing_from(b) or b.missing_from(a))

    def describe_change(self) -> str:
        """Of data that is not what a resumed sweep began with."""
        text, before = f"the data in {self.config.data.source} is not the same", self.history.begun
        if self.config.data.limit or not (before and self.data.identity):
            return text
        now = self.data.identity.assignments
        if set(before.columns) != set(now.columns):
            return f"{text}: its columns differ"
        new, gone = now.missing_from(before), before.missing_from(now)
        if new or gone:
            return f"{text} (new rows: {new:,}; rows that are gone: {gone:,})"
        return f"{text}: its rows have other labels, or another order"


def _experiment_named(number: str) -> str:
    with open_store(create=True) as store:
        if (name := store.experiments().get(number)) is None:
            raise UserError(f"MLFLOW_EXPERIMENT_ID is {number}, which {store.uri} does not have.")
    return name


def _parent(reference: str) -> tuple[str, Predictor]:
    """Its lasting name, and the model. If it is gone, a run that started from it has a copy."""
    with open_store(create=is_model_folder(reference)) as store:
        try:
            reference = permanent_reference(store, reference)
            return reference, load_model(store, reference)
        except UserError:
            for run in store.search({tags.INIT_FROM: None}):
                if run.data.tags[tags.INIT_FROM] == reference:
                    content = store.download(run.info.run_id, PARENT_ARTIFACT)
                    return reference, Predictor.from_bytes(content, reference)
            raise


def _begun(run: Run) -> tuple[Config, Assignments | None]:
    """Its config, and its rows if it stored them."""
    with open_store() as store:
        run_id, rows = run.info.run_id, None
        if store.has_artifact(run, ROWS_ARTIFACT):
            content = store.download(run_id, ROWS_ARTIFACT)
            (rows,) = archive.lineage_in(*archive.unpack(content, run_id))
        return store.config_of(run), rows


def _load_noting_options(config: Config, history: History) -> tuple[Dataset, dict[str, Any]]:
    names: set[str] = set()

    class Noting(type(config.options)):  # type: ignore[misc]
        """The same options, which note each attribute that is read."""

        def __getattribute__(self, name: str) -> Any:
            names.add(name)
            return super().__getattribute__(name)

    options = vars(config.options)  # `dict` would call an option that is named `keys`
    noting = config.model_copy(update={"options": Noting.model_construct(**options)})
    names.clear()
    data = load_data(noting, Home().datasets, None, history)
    return data, {k: value for k, value in options.items() if {k, "__dict__"} & names}


def pinned(config: Config) -> Config:
    """With its paths made absolute."""
    flat = flatten(config, sweep=True)
    for key in keys_of(type(config)).having(Role.PATH):
        if flat[key] not in (None, *BUILT_IN) and (path := Path(flat[key]).expanduser()).exists():
            flat[key] = str(path.resolve())
    return build(flat)
