"""What the user asked autotune for, and the sweep that answers it: a new one, or an earlier one."""

import json
import math
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from geolip_experiments.config import (
    Config,
    Overrides,
    build,
    differences,
    flatten,
    keep_code,
    load_config,
    overridden,
    read,
    read_by,
)
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.home import Home
from geolip_experiments.migrations.configs import had_budget
from geolip_experiments.preparation import Setup, pinned
from geolip_experiments.tasks import Supervised, task_class
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import is_deleted, open_store, study_of
from geolip_tuning.autotune.budget import Budget
from geolip_tuning.autotune.candidates import Candidates
from geolip_tuning.autotune.encoders import LIMITED
from geolip_tuning.autotune.inputs import Inputs, choose_inputs
from geolip_tuning.autotune.plan import Plan, aligned, make_plan
from geolip_tuning.autotune.recognition import recognise
from geolip_tuning.autotune.search import ATTENTION
from geolip_tuning.autotune.sizes import CARD, SIZES, sized
from geolip_tuning.ray_backend.cluster import Cluster, connect
from geolip_tuning.storage.ledger import changes_since

BUDGET = "autotune"  # the config's tag for it, in seconds
BASELINES_SHARE = 0.25
SMALLEST_BUDGET = 60  # seconds, whatever the data
CHOSEN = (
    *CARD,
    *("task", "data.source", "model.architecture", "train.init_from"),
    *("predictor", "data.refit"),
    *("train.lr", "train.epochs", "train.steps", "train.batch_size"),
    *(f"sweep.{key}" for key in ("space", "start", "ablate", "trials", "time", "second_objective")),
)
INCIDENTAL = ("name", "tags", "data.source", "train.device", "train.execution", "sweep.")
RESOURCES = (
    *("data.source", "train.device"),
    *(f"sweep.{key}" for key in ("cpus_per_trial", "gpus_per_trial", "parallel", "span_nodes")),
)
MAY_BE_SIZED = ("model.", "stem.", "options.", "loss.", "train.")
OF_THE_CHAMPION = ("autotune.", "predict.", "sweep.max_parameters")
GENERIC = ("train", "data", "dataset")


@dataclass(frozen=True)
class Request:
    """Data that has been read, and the time in which to tune a model for it."""

    inputs: Inputs
    limit: int | None
    """The user's own `data.limit`."""
    budget: Budget
    given: Collection[str]
    """The keys that the user set."""
    is_planned: bool
    """Whether an earlier launch's plan is kept, since a new one would rest on other timings."""
    key: str
    """The same for a call that resumes this one, and for no other."""

    @classmethod
    def load(
        cls,
        source: str,
        task: Any,
        overrides: Overrides,
        budget: Budget,
        name: str | None = None,
        resume: bool = True,
    ) -> Self:
        plain, given = base_config(source, task, overrides), overridden(overrides)
        name = name or plain.name
        found, encoded = task_class(plain), None
        if found.caches_encoding and budget.seconds < SMALLEST_BUDGET:  # before it spends minutes
            raise UserError(budget.refusal(SMALLEST_BUDGET))
        if issubclass(found, Supervised) and found.encoder_preset:
            encoded = base_config(source, plain.task, overrides, found.encoder_preset)
            encoded = encoded if encoded.data.encoder else None
        if encoded and "data.encoder" in given:
            plain, encoded = encoded, None
        asked = [plain, encoded] if encoded else [plain]
        earlier = _begun(asked, budget, name, given) if resume and Home().has_store else None
        inputs = Inputs(earlier) if earlier else choose_inputs(plain, encoded, budget)
        setup = inputs.setup
        _refuse_chosen(overrides, tuple(sized(*SIZES[0], setup.task)))
        asking = flatten(pinned(asked[-1]), sweep=True)
        settings = {k: v for k, v in asking.items() if k not in (*RESOURCES, "tags")}
        facts = json.dumps([settings, name, budget.seconds, setup.tags[tags.DATA]])
        key = sha256(facts.encode()).hexdigest()[:16]
        return cls(inputs, plain.data.limit, budget, given, bool(earlier), key)

    @property
    def setup(self) -> Setup:
        return self.inputs.setup

    def preview(self, address: str | None, name: str | None) -> dict[str, Any]:
        with connect(self.setup.config, address) as cluster:
            plan = self._plan(cluster)
        yaml = replace(plan, config=load_config(plan.config, {"name": name})).as_yaml()
        return {"reasons": plan.reasons, "config": yaml}

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates.of(self.setup, self.limit, self.key)

    @contextmanager
    def planned(self, address: str | None, name: str | None) -> Iterator[tuple[Setup, Cluster]]:
        """The sweep to run in the block, on the cluster that it was timed on."""
        # First, so that the plan has the time that they leave.
        self.candidates.fit_baselines(BASELINES_SHARE * self.budget.left())
        setup = replace(self.setup, compares=not self.candidates.kinds)
        with connect(setup.config, address) as cluster:
            if not self.is_planned:
                plan = self._plan(cluster)
                say(f"\n{aligned(plan.reasons)}\n")
                name = name or new_name(setup, self.budget, ATTENTION in self.given)
                named = {"name": name, f"tags.{BUDGET}": self.budget.seconds}
                setup = replace(setup, config=load_config(plan.config, named))
            yield setup, cluster

    def _plan(self, cluster: Cluster) -> Plan:
        return make_plan(self.inputs, self.budget, cluster, self.given, self.candidates.trainings)


def new_name(setup: Setup, budget: Budget, fixed_attention: bool = False) -> str:
    config = setup.config
    settings = {k: v for k, v in flatten(config).items() if not k.startswith(INCIDENTAL)}
    facts = [settings, setup.tags[tags.DATA], config.sweep.max_parameters, fixed_attention]
    return _prefix(config, budget) + sha256(json.dumps(facts).encode()).hexdigest()[:6]


def _begun(
    asked: list[Config], budget: Budget, name: str | None, given: Collection[str]
) -> Setup | None:
    """The sweep that this call would resume, if it planned now as that one was planned."""
    with open_store() as store:
        own = re.compile(re.escape(_prefix(asked[0], budget)) + "[0-9a-f]{6}")
        found = store.sweeps_named(name) if name else store.sweeps()
        found = [run for run in found if name or own.fullmatch(study_of(run))]
        for run in sorted(filter(store.can_resume, found), key=is_deleted):
            stored = load_config(store.config_of(run), {"name": run.info.run_name})
            planned = partial(_with_plan, asked, stored, budget, given)
            if config := planned(MAY_BE_SIZED):  # only with its data can a task say which are
                setup = Setup.load(config, run)
                is_same = setup.tags[tags.DATA] == run.data.tags[tags.DATA]
                if is_same and planned(sized(*SIZES[0], setup.task)):
                    store.check(run)
                    return setup
            if name:
                raise UserError(
                    f"The sweep {name} had other data, settings or budget. Use another --name."
                )
    return None


def _with_plan(
    asked: list[Config], stored: Config, budget: Budget, given: Collection[str], size: Iterable[str]
) -> Config | None:
    """What was asked for, with all that autotune chose for `stored`, if that is the same sweep."""
    config = asked[-1 if getattr(stored.data, "encoder", None) else 0]
    if stored.task != config.task or not had_budget(stored.tags.get(BUDGET), budget.seconds):
        return None
    then, config = flatten(stored, sweep=True), pinned(read_by(config, stored))
    chosen = (*CHOSEN, *size, "name", "tags", "train.eval_every", "train.execution", "sweep.")
    chosen += ("data.encoder",) * (len(asked) > 1)
    own = {*given, *RESOURCES, "sweep.max_parameters"} - {"name", "tags"}
    plan = {k: v for k, v in then.items() if k.startswith(chosen) and k not in own}
    if LIMITED in stored.tags and (config.data.limit or math.inf) >= (stored.data.limit or 0):
        plan["data.limit"] = stored.data.limit
    config = build(flatten(config, sweep=True) | plan)
    limited = any(key.startswith(OF_THE_CHAMPION) for key in differences(stored, config))
    searched = ATTENTION in given and ATTENTION in stored.sweep.space
    return None if changes_since(stored, config) or searched or limited else config


def base_config(source: str, task: Any, overrides: Overrides, preset: str | None = None) -> Config:
    """The task's preset on this data, before autotune has chosen anything."""
    _refuse_chosen(overrides, CHOSEN)
    named = read({"task": task or recognise(source)})
    name, found = named.task, task_class(named)
    start = {
        "task": name,
        "name": None,
        "data.source": source,
        "sweep.space": dict(found.autotune_space),
        "sweep.confirm_top": 2,
    }
    config = load_config(preset or found.autotune_preset, start, overrides)
    defaults = found.autotune_defaults(config, Home().datasets)
    return keep_code(load_config(config, defaults, overrides))


def data_name(config: Config) -> str:
    """The data's own name, in the characters that a registered model's may have."""
    path = Path(config.data.source)
    name = path.name if path.is_dir() else path.stem
    name = f"{path.parent.name}-{name}" if name.lower() in GENERIC else name
    return re.sub(r"\W+", "-", name).strip("-")[:80] or "model"


def _prefix(config: Config, budget: Budget) -> str:
    return f"{data_name(config)}-{budget.text}-"


def _refuse_chosen(overrides: Overrides, chosen: tuple[str, ...]) -> None:
    for key in overridden(overrides):
        if key in chosen or key.startswith("sweep.space."):
            raise UserError(
                f"Autotune chooses {key}. To set it, edit the file that --dry-run prints, "
                "and give that to `geolip sweep`."
            )
