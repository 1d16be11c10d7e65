"""What follows a search: its finalists on fresh seeds, and then the winner's plain control."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator

from geolip_experiments.config import Settings
from geolip_tuning.results.leaderboard import PLAIN, Leaderboard, TrialResult
from geolip_tuning.storage.ledger import Ledger

HANDOVER = 0.5  # seconds between one trial and the next on a worker
CONTROL_RATES = (1, 3, 1 / 3)  # times the winner's
CONTROL_COST = 1.5  # times the winner's seconds, since it may be deeper to match its size
SMALLER = 0.6  # the most of a finalist's size that the next may have, with sweep.prefer=smallest

Repeat = tuple[Settings, int]  # and the number of the trial that it repeats


class Confirmation:
    """Works out which repeats are missing, so that a resumed sweep goes on where it was."""

    def __init__(self, study: Ledger, slots: Callable[[], int]) -> None:
        self.study, self.space, self.slots = study, study.space, slots
        self.sweep = self.space.config.sweep

    def missing(self, seconds_left: float) -> Iterator[Repeat]:
        if not self.sweep.confirm_top:
            return
        leaderboard = self.study.leaderboard()
        tried = {result.settings.get("seed") for result in leaderboard.trials}
        fresh = (seed for seed in itertools.count(self.space.config.seed + 1) if seed not in tried)
        seeds = list(itertools.islice(fresh, self.sweep.confirm_seeds))
        results = self.study.results.values()  # a repeat that a user has deleted is not run again
        done = [each.settings for each in results if each.repeat_of is not None]
        wanted = [
            (trial.settings | {"seed": seed}, trial.number)
            for seed in seeds
            for trial in self._finalists(leaderboard)
        ]
        running = [each for each in leaderboard.repeats if not each.finished]
        decided = all(settings in done for settings, _ in wanted)
        if self.sweep.control and decided and all(map(self.study.is_control, running)):
            wanted = self._controls(leaderboard, seeds, seconds_left)
        for settings, number in wanted:
            if settings not in done:
                done.append(settings)
                yield settings, number

    def seconds(self) -> float:
        """To finish one more trial and then confirm, by the time that the finalists took."""
        if not (self.sweep.confirm_top and (chosen := self._finalists(self.study.leaderboard()))):
            return 0
        costs = [trial.seconds + HANDOVER for trial in chosen]
        seeds, slots, usual = self.sweep.confirm_seeds, self.slots(), statistics.median(costs)
        rounds = math.ceil(seeds / slots) + math.ceil(len(CONTROL_RATES) / slots)
        control = self.sweep.control * rounds * CONTROL_COST * statistics.median_low(costs)
        return usual / 2 + max(*costs, seeds * sum(costs) / slots) + control

    def _finalists(self, leaderboard: Leaderboard) -> list[TrialResult]:
        # A trial that ran out of time has a reason.
        rest = [trial for trial in leaderboard.front or leaderboard.configs if not trial.reason]
        chosen: list[TrialResult] = []
        while rest and len(chosen) < self.sweep.confirm_top:
            limit = SMALLER * (chosen[-1].parameters or 0) if chosen else 0
            small = [t for t in rest if leaderboard.smallest and (t.parameters or 0) <= limit]
            chosen.append((small or rest)[0])
            rest.remove(chosen[-1])
        default = leaderboard.default
        if chosen and default in leaderboard.complete and not (default in chosen or default.reason):
            chosen.append(default)
        return chosen

    def _controls(
        self, leaderboard: Leaderboard, seeds: list[int], seconds_left: float
    ) -> list[Repeat]:
        """The control tries its rates on the search's seed, and repeats the best on the fresh.
        If there is no time for all of that, there is no control."""
        if (winner := leaderboard.winner) is None:
            return []
        config = self.space.resolve(winner.settings)
        plain = {key: value for key, value in winner.settings.items() if key != "seed"} | PLAIN
        if config.model.architecture != "geometric" or self.space.why_invalid(plain):
            return []
        begun = [
            each
            for each in leaderboard.repeats  # best first
            if each.repeat_of == winner.number and self.study.is_control(each)
        ]
        probes = [each for each in begun if "seed" not in each.settings]
        if not all(each.finished for each in probes):
            return []
        # A deep control can be far slower than the model that it matches.
        took = max((each.seconds for each in probes), default=CONTROL_COST * winner.seconds)
        rounds = math.ceil(len(seeds) / self.slots())
        rounds += 0 if probes else math.ceil(len(CONTROL_RATES) / self.slots())
        if begun == probes and seconds_left < took * (rounds - 1):
            return []  # with fewer rates or seeds, it would flatter the winner
        if len(probes) < len(CONTROL_RATES):
            rates = (float(f"{factor * config.train.lr:.3g}") for factor in CONTROL_RATES)
            return [(plain | {"train.lr": rate}, winner.number) for rate in rates]
        return [(probes[0].settings | {"seed": seed}, winner.number) for seed in seeds]
