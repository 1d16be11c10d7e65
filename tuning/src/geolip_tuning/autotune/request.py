"""What the user asked autotune for, and the sweep that answers it: a new one, or an earlier one."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from geolip_experiments.config import (
    Config,
    Overrides,
    differences,
    flatten,
    load_config,
    overridden,
    read,
)
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.home import Home
from geolip_experiments.preparation import Setup, read_as_begun
from geolip_experiments.tasks import keep_task, task_class
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import open_store
from geolip_tuning.autotune.budget import Budget
from geolip_tuning.autotune.plan import aligned, make_plan
from geolip_tuning.autotune.profile import Profile
from geolip_tuning.autotune.recognition import recognise
from geolip_tuning.autotune.sizes import CARD, SIZES, sized
from geolip_tuning.autotune.warm_start import recall
from geolip_tuning.ray_backend.cluster import connect
from geolip_tuning.search.space import check_validates

BUDGET = "autotune"  # the config's tag for it, in seconds. Format 1 held a digest there.
SMALLEST_BUDGET = 60  # seconds, whatever the data
CONFIRMATION = {"sweep.confirm_top": 2, "sweep.control": True}
CHOSEN = (
    *CARD,
    *("task", "data.source", "model.architecture", "train.init_from"),
    *("train.lr", "train.epochs", "train.steps", "train.batch_size"),
    *(f"sweep.{key}" for key in ("space", "start", "ablate", "trials", "time", "second_objective")),
)
INCIDENTAL = ("name", "tags", "data.source", "train.device", "train.execution", "sweep.")
GENERIC = ("train", "data", "dataset")


@dataclass(frozen=True)
class Request:
    """Data that has been read and profiled, and the time in which to tune a model for it."""

    setup: Setup
    profile: Profile
    budget: Budget

    @classmethod
    def load(
        cls, source: str, task: Any, overrides: Overrides, budget: Budget, name: str | None = None
    ) -> Self:
        config = base_config(source, task, overrides)
        config = read_as_begun(config, _name_pattern(config, budget, name or config.name))
        cached = task_class(config.task).caches_encoding
        if cached and budget.seconds < SMALLEST_BUDGET:  # before the encoder spends minutes
            raise UserError(budget.refusal(SMALLEST_BUDGET))
        start = time.monotonic()
        setup = Setup.load(config)
        check_validates(setup)
        # An encoder's pass is not counted. Other data is read again, to score the winner.
        budget.reserve((time.monotonic() - start) * (-1 if cached else 1))
        _refuse_chosen(overrides, tuple(sized(*SIZES[0], setup.task)))
        return cls(setup, Profile.measure(setup.task, setup.data), budget)

    def preview(self, address: str | None, name: str | None) -> dict[str, Any]:
        setup = replace(self.setup, config=load_config(self.setup.config, {"name": name}))
        with connect(setup.config, address) as cluster:
            plan = make_plan(setup, self.profile, recall(self.profile), self.budget, cluster)
        yaml = plan.as_yaml(self.profile)
        return {"profile": asdict(self.profile), "reasons": plan.reasons, "config": yaml}

    @contextmanager
    def planned(self, address: str | None, name: str | None) -> Iterator[Setup]:
        """The sweep to run in the block, on the cluster that it was timed on."""
        setup, profile = self.setup, self.profile
        say(f"\n{aligned(profile.describe())}\n")
        if names := [
            baseline["name"] for baseline in setup.baselines
        ]:  # before the time is planned
            say(f"Fitted the baselines: {', '.join(names)}.")
        with connect(setup.config, address) as cluster:
            # An earlier launch's plan is kept, since a new one would rest on other timings.
            if (config := self._planned_before(name)) is None:
                plan = make_plan(setup, profile, recall(profile), self.budget, cluster)
                say(f"{aligned(plan.reasons)}\n")
                named = {"name": name or self._new_name(), f"tags.{BUDGET}": self.budget.seconds}
                config = load_config(plan.config, named)
            yield replace(setup, config=config)

    def _new_name(self) -> str:
        config = self.setup.config
        settings = {k: v for k, v in flatten(config).items() if not k.startswith(INCIDENTAL)}
        facts = [settings, self.setup.tags[tags.DATA], config.sweep.max_parameters]
        return _prefix(config, self.budget) + sha256(json.dumps(facts).encode()).hexdigest()[:6]

    def _planned_before(self, name: str | None) -> Config | None:
        """Found by its settings, and not by `_new_name`, which a release with more keys changes."""
        pattern = _name_pattern(self.setup.config, self.budget, name)
        with open_store(create=True) as store:
            for run in store.search({tags.KIND: "sweep", tags.STORE: store.id}, deleted=True):
                if not re.fullmatch(pattern, run.info.run_name):
                    continue
                stored = store.config_of(run)
                if run.data.tags[tags.DATA] == self.setup.tags[tags.DATA] and self._asked(stored):
                    store.check(run)
                    return self._resumed(stored)
                if name:
                    raise UserError(
                        f"The sweep {name} had other data, settings or budget. Use another --name."
                    )
        return None

    def _asked(self, stored: Config) -> bool:
        """Whether `stored` was planned for this request."""
        budget, config = stored.tags.get(BUDGET), self.setup.config
        if stored.task != config.task or not (
            isinstance(budget, str) or budget == self.budget.seconds
        ):
            return False
        free = (*INCIDENTAL, *CHOSEN, *sized(*SIZES[0], self.setup.task))
        changed = differences(load_config(stored), config)
        return all(key.startswith(free) and key != "sweep.max_parameters" for key in changed)

    def _resumed(self, stored: Config) -> Config:
        config = self.setup.config
        kept = stored.sweep.model_dump(mode="json", include={"space", "start", "trials", "time"})
        sweep = config.sweep.model_dump(mode="json") | kept  # resources may have changed
        given = {"data.source": config.data.source, "train.device": config.train.device}
        if config.train.execution != "auto":
            given["train.execution"] = config.train.execution
        return load_config(stored, given | {"sweep": sweep})


def base_config(source: str, task: Any, overrides: Overrides) -> Config:
    """The task's preset on this data, before autotune has chosen anything."""
    _refuse_chosen(overrides, CHOSEN)
    name = read({"task": task or recognise(source)}).task
    found = task_class(name)
    start = {
        "task": name,
        "name": None,
        "data.source": source,
        "sweep.space": dict(found.autotune_space),
    }
    config = load_config(found.autotune_preset, start | CONFIRMATION, overrides)
    defaults = found.autotune_defaults(config, Home().datasets)
    return keep_task(load_config(config, defaults, overrides))


def data_name(config: Config) -> str:
    """The data's own name, in the characters that a registered model's may have."""
    path = Path(config.data.source)
    name = path.name if path.is_dir() else path.stem
    name = f"{path.parent.name}-{name}" if name.lower() in GENERIC else name
    return re.sub(r"\W+", "-", name).strip("-")[:80] or "model"


def _prefix(config: Config, budget: Budget) -> str:
    return f"{data_name(config)}-{budget.text}-"


def _name_pattern(config: Config, budget: Budget, name: str | None) -> str:
    return re.escape(name) if name else re.escape(_prefix(config, budget)) + "[0-9a-f]{6}"


def _refuse_chosen(overrides: Overrides, chosen: tuple[str, ...]) -> None:
    for key in overridden(overrides):
        if key in chosen or key.startswith("sweep.space."):
            raise UserError(
                f"Autotune chooses {key}. To set it, edit the file that --dry-run prints, "
                "and give that to `geolip sweep`."
            )
