"""What a sweep trains next: starting configs, promotions and proposals, then repeats."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import replace

from geolip_experiments.config import Settings
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_tuning.results.leaderboard import TrialResult
from geolip_tuning.results.tables import label
from geolip_tuning.scheduling.confirmation import Confirmation
from geolip_tuning.search.inheritance import leaders
from geolip_tuning.search.proposer import Proposer
from geolip_tuning.space import Space
from geolip_tuning.storage.ledger import Ledger

MAX_PAUSED = 64  # trials, each of which keeps a checkpoint


class TrialQueue:
    """Adds trials to the study, until the budget is spent and the leaders are confirmed."""

    def __init__(self, study: Ledger, slots: Callable[[], int]) -> None:
        self.study, self.space, self.slots = study, study.space, slots
        self.sweep, earlier = self.space.config.sweep, study.earlier()
        self.starts = starting_configs(self.space) + leaders(earlier, self.space)
        if self.sweep.confirm_top and (reason := self.space.why_invalid({})):
            say(f"Leaving out the default config: {reason}.", "yellow")
        for change in self.sweep.ablate:
            if reason := skipped(self.space, change):
                say(f"Leaving out {change}: {reason}.", "yellow")
        self.proposer = Proposer(self.space, study.trials(), earlier)
        self.confirmation = Confirmation(study, slots)
        self._began = time.monotonic() - study.facts["seconds"]
        self._exhausted = False

    @property
    def seconds(self) -> float:
        """Time spent on the sweep, over all of its launches."""
        return time.monotonic() - self._began

    def seconds_left(self, number: int | None = None) -> float:
        """For the sweep, or for this trial. Confirmation needs its repeats and the starting
        configs trained whole, and so does an added trial."""
        result = None if number is None else self.study.results[number]
        start = result and (
            result.added or (self.sweep.confirm_top and result.settings in self.starts)
        )
        if self.sweep.seconds is None or start or (result and result.repeat_of is not None):
            return math.inf
        return self.sweep.seconds - self.seconds

    def may_prune(self, result: TrialResult) -> bool:
        return result.repeat_of is None and not result.added and result.settings not in self.starts

    def must_pause(self, result: TrialResult) -> bool:
        """Whether it has reached a rung, and is not among those to promote from it at once."""
        pruning = self.study.pruning
        if result.epochs not in pruning.rungs or not self.may_prune(result):
            return False
        paused = replace(result, state="PAUSED")
        trials = [paused if each.number == result.number else each for each in self.study.trials()]
        return paused not in filter(self._has_time_for, pruning.promotable(trials))

    def fill(self) -> bool:
        """See that a trial is waiting in the study. False if there is nothing to start now."""
        study = self.study
        if study.numbers("WAITING") or self._promote():
            return True
        if (settings := self._next_trial()) is not None:
            study.add(settings)
        elif not self._promote(at_least=max(1, self.sweep.confirm_top)) and self._searched():
            for settings, number in self.confirmation.missing(self.seconds_left()):
                study.add(settings, repeat_of=number)
        return bool(study.numbers("WAITING"))

    def outranked(self) -> list[TrialResult]:
        """The paused trials that will not go on. Ask only after `fill`."""
        paused = self.study.pruning.paused(self.study.trials())
        return paused if self._searched() else paused[MAX_PAUSED:]

    def add(self, settings: Settings) -> None:
        """A trial that the user asks for, which runs whatever is left of the budget."""
        settings = self.space.complete(settings)
        if reason := self.space.why_invalid(settings):
            say(f"Not adding {label(settings)}: {reason}", "yellow")
        elif self.proposer.claim(settings):
            self.study.add(settings, added=True)
            say(f"Added trial {len(self.study.results) - 1}: {label(settings)}")
        else:
            say(f"Not adding {label(settings)}: the sweep has that trial already.", "yellow")

    def _searched(self) -> bool:
        return all(trial.state not in ("WAITING", "RUNNING") for trial in self.study.trials())

    def _promote(self, at_least: int = 0) -> bool:
        promotable = self.study.pruning.promotable(self.study.trials(), at_least)
        if trial := next(filter(self._has_time_for, promotable), None):
            self.study.put_back(trial.number)
        return trial is not None

    def _has_time_for(self, trial: TrialResult) -> bool:
        """To finish it. The first to finish is scored when time ends, so that there is a model."""
        if self.sweep.seconds is None or not self.study.numbers("COMPLETE"):
            return True
        rest = trial.cost(None) * (self.study.pruning.epochs - trial.epochs)
        return rest / 2 + self.confirmation.seconds() < self.seconds_left()

    def _next_trial(self) -> Settings | None:
        trials = self.study.trials()
        out_of_trials = self.sweep.trials is not None and len(trials) >= self.sweep.trials
        if out_of_trials or self._exhausted or (trials and self._is_out_of_time(trials)):
            # Confirmation needs the default, even when it was turned on after the search.
            default = self.space.complete({})
            wanted = self.sweep.confirm_top and default in self.starts
            return default if wanted and self.proposer.claim(default) else None
        for start in self.starts:
            if self.proposer.claim(start):
                return start
        if self._has_stalled(trials):
            say(f"{self.sweep.patience} trials' worth of training did no better: the search ends.")
            self._exhausted = True
            return None
        if (settings := self.proposer.propose()) is None:
            if not trials:
                raise UserError(f"Nothing in sweep.space is valid: {self.proposer.last_refusal}")
            if self.space.ranges and self.sweep.trials:
                say(
                    "The space holds no more valid configs, so the search ends at "
                    f"{len(trials)} trials."
                )
            self._exhausted = True
        return settings

    def _is_out_of_time(self, trials: list[TrialResult]) -> bool:
        """Under ASHA, the best of the paused trials must still have time to finish."""
        if self.sweep.seconds is None:
            return False
        pruning, paces = self.study.pruning, [trial.cost(None) for trial in trials if trial.epochs]
        whole = pruning.epochs * statistics.median(paces) if pruning.rungs and paces else 0
        return whole + self.confirmation.seconds() >= self.seconds_left()

    def _has_stalled(self, trials: list[TrialResult]) -> bool:
        scored = [trial for trial in trials if trial.value is not None]
        if not (self.sweep.patience and scored):
            return False
        best = min(scored, key=lambda trial: self.study.pruning.sign * (trial.value or 0))
        later = [trial for trial in trials if trial.number > best.number]
        pruning, ended = self.study.pruning, [t for t in later if t.finished or t.state == "PAUSED"]
        short = [t for t in ended if pruning.rungs and t.state in ("PAUSED", "PRUNED")]
        worth = len(ended) - len(short) + sum(t.epochs for t in short) / pruning.epochs
        return worth >= self.sweep.patience


def starting_configs(space: Space) -> list[Settings]:
    sweep = space.config.sweep
    if not (sweep.space or sweep.start or sweep.confirm_top):
        raise UserError(
            "There is nothing to search. Add ranges under sweep.space; "
            "`geolip presets quickstart` shows some."
        )
    for start in sweep.start:
        if reason := space.why_invalid(space.complete(start)):
            raise UserError(f"sweep.start {start}: {reason}")
    default: list[Settings] = [{}] if sweep.confirm_top and not space.why_invalid({}) else []
    starts = [space.complete(start) for start in default + sweep.start]
    if not sweep.ablate:
        return starts
    # One list serves any model and task, so a change that does not suit this one is passed over.
    changes = [{}, *(change for change in sweep.ablate if not skipped(space, change))]
    seeds = sorted(space.grid(), key=str)
    return starts + [change | seed for seed in seeds for change in changes]


def skipped(space: Space, change: Settings) -> str | None:
    """Why an ablation leaves this change out, if it does."""
    return space.why_invalid(change) if space.identity(change) else "the config has it already"
