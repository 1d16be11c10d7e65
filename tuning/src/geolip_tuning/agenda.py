"""What a sweep trains next: starting configs, then proposals, then repeats on fresh seeds."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator

from geolip_experiments.config import Settings
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_tuning.ledger import Ledger
from geolip_tuning.proposer import Proposer
from geolip_tuning.space import Space
from geolip_tuning.standings import PLAIN, Result, Standings

HANDOVER = 0.5  # seconds between one trial and the next on a worker


class Agenda:
    def __init__(self, ledger: Ledger, slots: Callable[[], int]) -> None:
        self.ledger, self.space, self.slots = ledger, ledger.space, slots
        self.sweep = self.space.config.sweep
        self.starts = starting_configs(self.space)
        if self.sweep.confirm_top and (reason := self.space.objection({})):
            say(f"Leaving out the default config: {reason}.", "yellow")
        for change in self.sweep.ablate:
            if reason := skipped(self.space, change):
                say(f"Leaving out {change}: {reason}.", "yellow")
        self.proposer = Proposer(self.space, filter(_is_trial, ledger.results.values()))
        self._began = time.monotonic() - ledger.facts["seconds"]
        self._exhausted = False

    @property
    def seconds(self) -> float:
        """Time spent on the sweep, over all of its launches."""
        return time.monotonic() - self._began

    def may_prune(self, result: Result) -> bool:
        return result.settings not in self.starts

    def fill(self) -> bool:
        """See that a trial is waiting in the ledger. False if there is nothing to start now."""
        ledger = self.ledger
        if not ledger.numbers("WAITING") and (settings := self._next_trial()) is not None:
            ledger.add(settings)
        if not ledger.numbers("WAITING") and self.sweep.confirm_top:
            for settings, number in self._missing_repeats():
                ledger.add(settings, repeat_of=number)
        return bool(ledger.numbers("WAITING"))

    def _next_trial(self) -> Settings | None:
        count = sum(map(_is_trial, self.ledger.results.values()))
        out_of_trials = self.sweep.trials is not None and count >= self.sweep.trials
        budget = self.sweep.seconds
        out_of_time = budget is not None and self.seconds + self._seconds_to_confirm() >= budget
        if out_of_trials or (out_of_time and count) or self._exhausted:
            # Confirmation needs the default, even when it was turned on after the search.
            default = self.space.complete({})
            return (
                default
                if default in self.starts
                and self.sweep.confirm_top
                and self.proposer.claim(default)
                else None
            )
        for start in self.starts:
            if self.proposer.claim(start):
                return start
        if (settings := self.proposer.propose()) is None:
            if not count:
                raise UserError(f"Nothing in sweep.space is valid: {self.proposer.objection}")
            if self.space.ranges and self.sweep.trials:
                say(f"The space holds no more valid configs, so the search ends at {count} trials.")
            self._exhausted = True
        return settings

    def _missing_repeats(self) -> Iterator[tuple[Settings, int]]:
        results = self.ledger.results.values()
        if not all(result.finished for result in results if _is_trial(result)):
            return
        standings = self.ledger.standings()
        tried = {result.settings.get("seed") for result in standings.trials}
        fresh = (seed for seed in itertools.count(self.space.config.seed + 1) if seed not in tried)
        seeds = list(itertools.islice(fresh, self.sweep.confirm_seeds))
        done = [repeat.settings for repeat in standings.repeats]
        wanted = [(trial.settings, trial.number) for trial in self._to_confirm(standings)]
        decided = all(repeat.finished for repeat in standings.repeats) and all(
            settings | {"seed": seed} in done for settings, _ in wanted for seed in seeds
        )
        if self.sweep.control and decided and (winner := standings.winner):
            geometric = self.space.resolve(winner.settings).model.architecture == "geometric"
            if geometric and not self.space.objection(winner.settings | PLAIN):
                wanted = [(winner.settings | PLAIN, winner.number)]
                seeds = seeds[: self._control_seeds(standings)]
        for seed, (settings, number) in itertools.product(seeds, wanted):
            if (repeat := settings | {"seed": seed}) not in done:
                done.append(repeat)
                yield repeat, number

    def _control_seeds(self, standings: Standings) -> int:
        """All, unless time is short. A deep control can be far slower than the model it matches."""
        sweep = self.sweep
        controls = filter(self.ledger.is_control, standings.repeats)
        took = max((each.seconds for each in controls if each.finished), default=math.inf)
        if sweep.seconds is None or self.seconds + took / 2 <= sweep.seconds:
            return sweep.confirm_seeds
        return max(2, self.slots())

    def _to_confirm(self, standings: Standings) -> list[Result]:
        chosen = (standings.front or standings.configs)[: self.sweep.confirm_top]
        if standings.default in standings.complete and standings.default not in chosen:
            chosen.append(standings.default)
        return chosen

    def _seconds_to_confirm(self) -> float:
        """To finish one more trial and then confirm the leaders, by the time that those took."""
        if not (self.sweep.confirm_top and (chosen := self._to_confirm(self.ledger.standings()))):
            return 0
        costs = [trial.seconds + HANDOVER for trial in chosen]
        seeds, slots = self.sweep.confirm_seeds, self.slots()
        control = self.sweep.control * math.ceil(seeds / slots) * max(costs)
        return statistics.median(costs) / 2 + max(*costs, seeds * sum(costs) / slots) + control


def starting_configs(space: Space) -> list[Settings]:
    sweep = space.config.sweep
    if not (sweep.space or sweep.start or sweep.confirm_top):
        raise UserError(
            "There is nothing to search. Add ranges under sweep.space; "
            "`geolip presets quickstart` shows some."
        )
    for start in sweep.start:
        if objection := space.objection(space.complete(start)):
            raise UserError(f"sweep.start {start}: {objection}")
    default: list[Settings] = [{}] if sweep.confirm_top and not space.objection({}) else []
    starts = [space.complete(start) for start in default + sweep.start]
    if not sweep.ablate:
        return starts
    # One list serves any model and task, so a change that does not suit this one is passed over.
    changes = [{}, *(change for change in sweep.ablate if not skipped(space, change))]
    seeds = sorted(space.grid(), key=str)
    return starts + [change | seed for seed in seeds for change in changes]


def skipped(space: Space, change: Settings) -> str | None:
    """Why an ablation leaves this change out, if it does."""
    return space.objection(change) if space.identity(change) else "the config has it already"


def _is_trial(result: Result) -> bool:
    return result.repeat_of is None
