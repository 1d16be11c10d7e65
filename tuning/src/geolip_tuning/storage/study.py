"""A sweep's trials, in an Optuna study. A trial's number is its identity, and is issued once."""

import uuid
from dataclasses import replace
from typing import Any

import optuna
from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, NopPruner
from optuna.trial import FrozenTrial, TrialState

from geolip_experiments.config import Config, Settings, build, differences, flatten
from geolip_experiments.errors import UserError
from geolip_experiments.files import check_format
from geolip_experiments.tracking import tags
from geolip_experiments.training.schedule import Schedule
from geolip_tuning.results.leaderboard import PLAIN, Leaderboard, TrialResult
from geolip_tuning.search.proposer import directions
from geolip_tuning.search.space import Space, as_trial
from geolip_tuning.storage.database import Database

FORMAT = 1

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
    "experiment",
    "sweep.space",
    "sweep.second_objective",
)
# The data is compared by its fingerprint.
_INCIDENTAL = ("data.source", "train.device", "train.execution", "train.workers")
_OUTCOME = ("value", "loss", "parameters", "seconds", "epochs", "reason")


class StudyStore:
    """The study, and each trial's latest result."""

    def __init__(self, database: Database, space: Space) -> None:
        self.database, self.storage = database, database.storage
        self.space, config = space, space.config
        assert config.name
        self._study = optuna.create_study(
            storage=self.storage,
            study_name=config.name,
            sampler=optuna.samplers.RandomSampler(),  # unused: trials arrive with their params
            pruner=pruner_for(config, len(space.setup.data.train or ())),
            directions=directions(space),
            load_if_exists=True,
        )
        self._study_id = self.storage.get_study_id_from_name(config.name)
        self.facts: dict[str, Any] = self._study.user_attrs.get("geolip") or self._found()
        self._check_unchanged()
        self.results = {trial.number: _result(trial) for trial in self._study.get_trials(False)}
        self._running: dict[int, optuna.Trial] = {}
        self._reported: dict[int, int] = {}

    def note(self, **facts: Any) -> None:
        self.database.hold()
        self.facts |= facts
        self._study.set_user_attr("geolip", self.facts)

    def leaderboard(self) -> Leaderboard:
        second = self.space.config.sweep.second_objective
        return Leaderboard(self.results.values(), self.space.setup.task.maximize, second)

    def numbers(self, state: str) -> list[int]:
        return [number for number, result in self.results.items() if result.state == state]

    def is_control(self, result: TrialResult) -> bool:
        """Whether it repeats a trial with a plain transformer in the place of that trial's own."""
        if result.repeat_of is None:
            return False
        original = self.results[result.repeat_of].settings
        return any(result.settings.get(key) != original.get(key) for key in PLAIN)

    def add(self, settings: Settings, repeat_of: int | None = None) -> None:
        default = repeat_of is None and not self.space.identity(
            settings | {"seed": self.space.config.seed}
        )
        attrs = {"settings": settings, "default": default, "repeat_of": repeat_of}
        self.database.hold()
        self._study.add_trial(
            as_trial(self.space.distributions, settings, TrialState.WAITING, user_attrs=attrs)
        )
        number = len(self.results)
        self.results[number] = TrialResult(number, settings, default=default, repeat_of=repeat_of)

    def take(self) -> TrialResult:
        """Start the first waiting trial."""
        self.database.hold()
        trial = self._study.ask()
        self._running[trial.number] = trial
        frozen = self.storage.get_trial(self._id(trial.number))
        self._reported[trial.number] = frozen.last_step or 0
        return self.update(trial.number, state="RUNNING")

    def put_back(self, number: int) -> TrialResult:
        self.storage.set_trial_state_values(self._id(number), TrialState.WAITING)
        self._running.pop(number, None)
        return self.update(number, state="WAITING")

    def update(self, number: int, **changes: Any) -> TrialResult:
        self.results[number] = replace(self.results[number], **changes)
        return self.results[number]

    def report(self, number: int, epoch: int, value: float) -> bool:
        """Tell the pruner the best score yet, and return whether it would stop the trial."""
        repeat = self.results[number].repeat_of is not None
        if repeat or isinstance(self._study.pruner, NopPruner) or epoch <= self._reported[number]:
            return False
        self.database.hold()
        self._reported[number] = epoch
        self._running[number].report(value, epoch)
        return self._running[number].should_prune()

    def finish(self, result: TrialResult) -> None:
        number, state = result.number, TrialState[result.state]
        outcome = {name: getattr(result, name) for name in _OUTCOME}
        self.storage.set_trial_user_attr(self._id(number), "outcome", outcome)
        values = result.objectives(self.space.config.sweep.second_objective)
        self.storage.set_trial_state_values(self._id(number), state, values)
        self._running.pop(number, None)
        self.results[number] = result

    def _id(self, number: int) -> int:
        self.database.hold()
        return self.storage.get_trial_id_from_study_id_trial_number(self._study_id, number)

    def _found(self) -> dict[str, Any]:
        if self._study.get_trials(False):
            raise UserError(f"The study {self._study.study_name} is not ours. Use another --name.")
        self.facts = {"format": FORMAT, "id": uuid.uuid4().hex, "run_id": None, "seconds": 0}
        config = flatten(self.space.config, sweep=True)
        self.note(config=config, data=self.space.setup.tags[tags.DATA])
        return self.facts

    def _check_unchanged(self) -> None:
        name = self._study.study_name
        check_format(f"The sweep {name}", self.facts["format"], FORMAT)
        changes = [
            f"  {key} was {'absent' if old is None else old}, "
            f"and is now {'absent' if new is None else new}"
            for key, (old, new) in differences(
                build(self.facts["config"]), self.space.config
            ).items()
            if key.startswith(_DEFINING) and key not in _INCIDENTAL
        ]
        if not changes and self.facts["data"] != self.space.setup.tags[tags.DATA]:
            changes = [f"  the data in {self.space.config.data.source} is not the same"]
        if changes:
            advice = "Undo that to resume it, or start a new sweep with another --name."
            raise UserError("\n".join([f"The sweep {name} has changed:", *changes, advice]))


def _result(trial: FrozenTrial) -> TrialResult:
    attrs = trial.user_attrs
    return TrialResult(
        trial.number,
        attrs["settings"],
        trial.state.name,
        attrs["default"],
        attrs["repeat_of"],
        **attrs.get("outcome", {}),
    )


def pruner_for(config: Config, rows: int) -> BasePruner:
    sweep, epochs = config.sweep, Schedule(config.train, rows).epochs
    # Pruning would cut the low scores out of a spread over seeds, and knows one objective only.
    if sweep.pruner == "none" or sweep.second_objective or "seed" in sweep.space:
        return NopPruner()
    if sweep.pruner == "hyperband":
        return HyperbandPruner(min_resource=max(1, epochs // 9), max_resource=epochs)
    return MedianPruner(n_startup_trials=4, n_warmup_steps=max(1, epochs // 4))
