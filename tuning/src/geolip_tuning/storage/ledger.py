"""The ledger of a sweep: the state of every trial, kept in an Optuna study, which MLflow mirrors.

A sweep is known by its id, and a trial by its number, which is issued once. Names are labels.
"""

import shlex
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.pruners import NopPruner
from optuna.trial import FrozenTrial, TrialState

from geolip_experiments.config import Config, Role, Settings, build, differences, flatten, keys_of
from geolip_experiments.errors import UserError
from geolip_experiments.files import check_format
from geolip_experiments.tracking import tags
from geolip_tuning.results.leaderboard import PLAIN, Leaderboard, TrialResult
from geolip_tuning.search.proposer import directions
from geolip_tuning.search.pruning import Pruning
from geolip_tuning.space import Space, as_trial
from geolip_tuning.storage.database import Database

# Since format 2, a trial may be paused, a control tunes its rate, and two objectives are pruned.
FORMAT = 2

# A change to any of these would make new trials incomparable with the earlier ones.
_DEFINING = (
    "task",
    "seed",
    "data.",
    "options.",
    "stem.",
    "model.",
    "loss.",
    "train.",
    "code.",
    "experiment",
    "sweep.space",
    "sweep.second_objective",
)
_INCIDENTAL = ("train.device", "train.execution", "train.workers")
_INHERITED = ("number", "settings", "value", "parameters", "seconds", "state")
_OUTCOME = ("value", "loss", "parameters", "seconds", "epochs", "reason", "curve")

P = ParamSpec("P")
T = TypeVar("T")


def _persistent(
    method: Callable[Concatenate["Ledger", P], T],
) -> Callable[Concatenate["Ledger", P], T]:
    """An outage may cut the method short anywhere, even after a commit, and it then runs again."""
    return lambda self, /, *args, **kwargs: self.database.persist(
        partial(method, self, *args, **kwargs)
    )


class Ledger:
    """The study, and each trial's latest result."""

    def __init__(self, database: Database, space: Space) -> None:
        self.database, self.storage = database, database.storage
        self.space = space
        self._study = optuna.create_study(
            storage=self.storage,
            study_name=database.name,
            sampler=optuna.samplers.RandomSampler(),  # unused: trials arrive with their params
            directions=directions(space),
            load_if_exists=True,
        )
        self._study_id = self.storage.get_study_id_from_name(database.name)
        self.facts: dict[str, Any] = self._study.user_attrs.get("geolip") or self._found()
        self._check_unchanged()
        self.pruning = Pruning(space)
        self._study.pruner = self.pruning.for_optuna()
        self.results = {trial.number: _result(trial) for trial in self._study.get_trials(False)}
        self.deleted: set[int] = set()
        """The trials that a user has deleted in MLflow. They cannot win, or be confirmed."""
        self._reported: dict[int, int] = {}

    @_persistent
    def note(self, **facts: Any) -> None:
        self.facts |= facts
        self._study.set_user_attr("geolip", self.facts)

    def leaderboard(self) -> Leaderboard:
        sweep, maximize = self.space.config.sweep, self.space.setup.task.maximize
        smallest = sweep.prefer == "smallest", sweep.tolerance
        results = (each for each in self.results.values() if each.number not in self.deleted)
        return Leaderboard(results, maximize, sweep.second_objective, *smallest)

    def trials(self) -> list[TrialResult]:
        """Without the repeats."""
        return [result for result in self.results.values() if result.repeat_of is None]

    @_persistent
    def earlier(self) -> list[TrialResult]:
        """The trials of the sweep that this one learns from, best first."""
        rows = self._study.user_attrs.get("from", ())
        return [TrialResult(**dict(zip(_INHERITED, row, strict=False))) for row in rows]

    @_persistent
    def inherit(self, earlier: list[TrialResult]) -> None:
        rows = [[getattr(trial, name) for name in _INHERITED] for trial in earlier]
        self._study.set_user_attr("from", rows)

    def numbers(self, state: str) -> list[int]:
        return [number for number, result in self.results.items() if result.state == state]

    def is_control(self, result: TrialResult) -> bool:
        """Whether it repeats a trial with a plain transformer in the place of that trial's own."""
        if result.repeat_of is None:
            return False
        original = self.results[result.repeat_of].settings
        return any(result.settings.get(key) != original.get(key) for key in PLAIN)

    @_persistent
    def add(self, settings: Settings, repeat_of: int | None = None, added: bool = False) -> None:
        default = repeat_of is None and not self.space.identity(
            settings | {"seed": self.space.config.seed}
        )
        attrs = {"settings": settings, "default": default, "repeat_of": repeat_of, "added": added}
        try:
            self._id(number := len(self.results))
        except KeyError:
            self._study.add_trial(
                as_trial(self.space.distributions, settings, TrialState.WAITING, user_attrs=attrs)
            )
        self.results[number] = TrialResult(
            number, settings, "WAITING", default, repeat_of, added=added
        )

    @_persistent
    def take(self) -> TrialResult:
        """Start the first waiting trial."""
        number = min(self.numbers("WAITING"))
        self.storage.set_trial_state_values(identity := self._id(number), TrialState.RUNNING)
        self._reported[number] = self.storage.get_trial(identity).last_step or 0
        return self.update(number, state="RUNNING")

    @_persistent
    def pause(self, number: int) -> TrialResult:
        """Optuna has no such state, so there the trial stays RUNNING."""
        self.storage.set_trial_user_attr(self._id(number), "paused", _outcome(self.results[number]))
        return self.update(number, state="PAUSED")

    @_persistent
    def put_back(self, number: int) -> TrialResult:
        """Let a running or paused trial wait for a worker."""
        if self.results[number].state == "PAUSED":
            self.storage.set_trial_user_attr(self._id(number), "paused", None)
        self.storage.set_trial_state_values(self._id(number), TrialState.WAITING)
        return self.update(number, state="WAITING")

    def update(self, number: int, **changes: Any) -> TrialResult:
        self.results[number] = replace(self.results[number], **changes)
        return self.results[number]

    @_persistent
    def report(self, number: int, epoch: int, value: float) -> bool:
        """Tell the pruner the best score yet, and return whether it would stop the trial."""
        if self.results[number].repeat_of is not None:
            return False
        if self.pruning.trails_cheaper(self.results[number], self.trials()):
            return True
        if isinstance(self._study.pruner, NopPruner) or epoch <= self._reported[number]:
            return False
        self.storage.set_trial_intermediate_value(identity := self._id(number), epoch, value)
        prune = self._study.pruner.prune(self._study, self.storage.get_trial(identity))
        self._reported[number] = epoch
        return prune

    @_persistent
    def finish(self, result: TrialResult) -> None:
        number, state = result.number, TrialState[result.state]
        values = result.objectives(self.space.config.sweep.second_objective)
        with suppress(UpdateFinishedTrialError):
            self.storage.set_trial_user_attr(self._id(number), "outcome", _outcome(result))
            self.storage.set_trial_state_values(self._id(number), state, values)
        self.results[number] = result

    def _id(self, number: int) -> int:
        return self.storage.get_trial_id_from_study_id_trial_number(self._study_id, number)

    def _found(self) -> dict[str, Any]:
        if self._study.get_trials(False):
            raise UserError(f"The study {self._study.study_name} is not ours. Use another --name.")
        self.facts = {"format": FORMAT, "id": uuid.uuid4().hex, "run_id": None, "seconds": 0}
        config = flatten(self.space.config, sweep=True)
        self.note(config=config, data=self.space.setup.tags[tags.DATA])
        return self.facts

    def _check_unchanged(self) -> None:
        name = str(self.space.config.name)
        check_format(f"The sweep {name}", self.facts["format"], FORMAT)
        changes = changes_since(build(self.facts["config"]), self.space.config)
        if not changes and self.facts["data"] != self.space.setup.tags[tags.DATA]:
            changes = [self.space.setup.describe_change()]
        if changes:
            advice = (
                "Undo that to resume it, or start a new sweep that learns from this one: "
                f"--name NEW --from {shlex.quote(name)}"
            )
            raise UserError(
                "\n  ".join([f"The sweep {name} has changed:", *changes]) + f"\n{advice}"
            )


def changes_since(begun: Config, now: Config) -> list[str]:
    """What keeps a sweep from resuming. Its files may move, as their fingerprint is compared."""
    free = (*_INCIDENTAL, *keys_of(type(now)).having(Role.PATH))
    return [
        f"{key.removeprefix('code.')} is not the same"
        if key.startswith("code.")
        else f"{key} was {'absent' if old is None else old}, "
        f"and is now {'absent' if new is None else new}"
        for key, (old, new) in differences(begun, now).items()
        if key.startswith(_DEFINING)
        and key not in free
        and not (key.startswith("code.") and None in (old, new))  # its class was added or left
    ]


def _outcome(result: TrialResult) -> dict[str, Any]:
    return {name: getattr(result, name) for name in _OUTCOME}


def _result(trial: FrozenTrial) -> TrialResult:
    attrs = trial.user_attrs
    paused = trial.state == TrialState.RUNNING and attrs.get("paused")
    return TrialResult(
        trial.number,
        attrs["settings"],
        "PAUSED" if paused else trial.state.name,
        attrs["default"],
        attrs["repeat_of"],
        added=attrs.get("added", False),
        **paused or attrs.get("outcome", {}),
    )
