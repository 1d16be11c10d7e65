"""What a sweep trains next: starting configs, then proposals, then repeats on fresh seeds."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator

from geolip_experiments.config import Settings
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_tuning.results.leaderboard import PLAIN, Leaderboard, TrialResult
from geolip_tuning.search.proposer import Proposer
from geolip_tuning.search.space import Space
from geolip_tuning.storage.study import StudyStore

HANDOVER = 0.5  # seconds between one trial and the next on a worker


class TrialQueue:
    """Adds trials to the study, until the budget is spent and the leaders are confirmed."""

    def __init__(self, study: StudyStore, slots: Callable[[], int]) -> None:
        self.study, self.space, self.slots = study, study.space, slots
        self.sweep = self.space.config.sweep
        self.starts = starting_configs(self.space)
        if self.sweep.confirm_top and (reason := self.space.why_invalid({})):
            say(f"Leaving out the default config: {reason}.", "yellow")
        for change in self.sweep.ablate:
            if reason := skipped(self.space, change):
                say(f"Leaving out {change}: {reason}.", "yellow")
        self.proposer = Proposer(self.space, filter(_is_trial, study.results.values()))
        self._began = time.monotonic() - study.facts["seconds"]
        self._exhausted = False

    @property
    def seconds(self) -> float:
        """Time spent on the sweep, over all of its launches."""
        return time.monotonic() - self._began

    def seconds_left(self, number: int) -> float:
        """For this trial. Confirmation needs its repeats and the starting configs trained whole."""
        result = self.study.results[number]
        whole = not _is_trial(result) or (self.sweep.confirm_top and result.settings in self.starts)
        if self.sweep.seconds is None or whole:
            return math.inf
        return self.sweep.seconds - self.seconds

    def may_prune(self, result: TrialResult) -> bool:
        return result.settings not in self.starts

    def fill(self) -> bool:
        """See that a trial is waiting in the study. False if there is nothing to start now."""
        study = self.study
        if not study.numbers("WAITING") and (settings := self._next_trial()) is not None:
            study.add(settings)
        if not study.numbers("WAITING") and self.sweep.confirm_top:
            for settings, number in self._missing_repeats():
                study.add(settings, repeat_of=number)
        return bool(study.numbers("WAITING"))

    def _next_trial(self) -> Settings | None:
        count = sum(map(_is_trial, self.study.results.values()))
        out_of_trials = self.sweep.trials is not None and count >= self.sweep.trials
        budget = self.sweep.seconds
        out_of_time = budget is not None and self.seconds + self._seconds_to_confirm() >= budget
        if out_of_trials or (out_of_time and count) or self._exhausted:
            # Confirmation needs the default, even when it was turned on after the search.
            default = self.space.complete({})
            wanted = self.sweep.confirm_top and default in self.starts
            return default if wanted and self.proposer.claim(default) else None
        for start in self.starts:
            if self.proposer.claim(start):
                return start
        if (settings := self.proposer.propose()) is None:
            if not count:
                raise UserError(f"Nothing in sweep.space is valid: {self.proposer.last_refusal}")
            if self.space.ranges and self.sweep.trials:
                say(f"The space holds no more valid configs, so the search ends at {count} trials.")
            self._exhausted = True
        return settings

    def _missing_repeats(self) -> Iterator[tuple[Settings, int]]:
        results = self.study.results.values()
        if not all(result.finished for result in results if _is_trial(result)):
            return
        leaderboard = self.study.leaderboard()
        tried = {result.settings.get("seed") for result in leaderboard.trials}
        fresh = (seed for seed in itertools.count(self.space.config.seed + 1) if seed not in tried)
        seeds = list(itertools.islice(fresh, self.sweep.confirm_seeds))
        done = [repeat.settings for repeat in leaderboard.repeats]
        wanted = [(trial.settings, trial.number) for trial in self._to_confirm(leaderboard)]
        decided = all(repeat.finished for repeat in leaderboard.repeats) and all(
            settings | {"seed": seed} in done for settings, _ in wanted for seed in seeds
        )
        if self.sweep.control and decided and (winner := leaderboard.winner):
            geometric = self.space.resolve(winner.settings).model.architecture == "geometric"
            if geometric and not self.space.why_invalid(winner.settings | PLAIN):
                wanted = [(winner.settings | PLAIN, winner.number)]
                seeds = seeds[: self._control_seeds(leaderboard)]
        for seed, (settings, number) in itertools.product(seeds, wanted):
            if (repeat := settings | {"seed": seed}) not in done:
                done.append(repeat)
                yield repeat, number

    def _control_seeds(self, leaderboard: Leaderboard) -> int:
        """All, unless time is short. A deep control can be far slower than the model it matches."""
        sweep = self.sweep
        controls = filter(self.study.is_control, leaderboard.repeats)
        took = max((each.seconds for each in controls if each.finished), default=math.inf)
        if sweep.seconds is None or self.seconds + took / 2 <= sweep.seconds:
            return sweep.confirm_seeds
        return max(2, self.slots())

    def _to_confirm(self, leaderboard: Leaderboard) -> list[TrialResult]:
        chosen = (leaderboard.front or leaderboard.configs)[: self.sweep.confirm_top]
        if leaderboard.default in leaderboard.complete and leaderboard.default not in chosen:
            chosen.append(leaderboard.default)
        return [trial for trial in chosen if not trial.reason]  # one that ran out of time has one

    def _seconds_to_confirm(self) -> float:
        """To finish one more trial and then confirm the leaders, by the time that those took."""
        if not (self.sweep.confirm_top and (chosen := self._to_confirm(self.study.leaderboard()))):
            return 0
        costs = [trial.seconds + HANDOVER for trial in chosen]
        seeds, slots = self.sweep.confirm_seeds, self.slots()
        control = math.ceil(seeds / slots) * max(costs) if self.sweep.control else 0
        return statistics.median(costs) / 2 + max(*costs, seeds * sum(costs) / slots) + control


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


def _is_trial(result: TrialResult) -> bool:
    return result.repeat_of is None
