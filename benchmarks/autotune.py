"""Autotune beside random search and plain TPE, replayed on tables of trained configs.

python -m benchmarks.autotune FOLDER TASK=SOURCE...

FOLDER holds the tables of `benchmarks.autotune_tables`, and whatever is missing is trained. A
proposal is answered by the nearest row not yet used, and costs that row's seconds. Autotune's
starting configs are trained as they are. All scores are from validation data.
"""

import math
import random
import statistics
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna

from benchmarks.autotune_tables import WIDE, Row, Table, wide_configs
from geolip_experiments.config import Config, Settings, load_config
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import make_task
from geolip_tuning.autotune.profile import Profile
from geolip_tuning.autotune.search import (
    REMEMBERED,
    START,
    WarmStart,
    learning_rate,
    nearest,
    search_space,
    starts,
)
from geolip_tuning.autotune.sizes import CARD
from geolip_tuning.results.leaderboard import Spread, TrialResult
from geolip_tuning.search.proposer import Proposer
from geolip_tuning.search.space import Space
from geolip_tuning.storage.study import pruner_for

REPLAYS = 30
BUDGET = 30  # runs of the table's mean length
SEEDS = range(1, 6)
CONFIRMING = range(6, 9)  # apart from SEEDS, so that a winner is not scored where it was chosen
# What autotune would choose for these tasks, with trials as long as the tables' longest.
WIDTH, DEPTH = 64, 2
# A step in these moves the score most, so they count most in finding the nearest row.
WEIGHTS = {"train.lr": 3, "model.d_model": 2}
EXTREMES = {"model.n_anchors": (4, 128), "model.manifold_dim": (4, 256), "model.n_comp": (1, 16)}

Run = tuple[float, Row | None]  # seconds, and the row if it ran to its end


def score(row: Row) -> float:
    return row["curve"][-1] if row["curve"] else -math.inf


class Replay:
    def __init__(self, table: Table) -> None:
        self.table, self.rows = table, [table.row(each) for each in wide_configs()]
        self.budget = BUDGET * statistics.fmean(row["seconds"] for row in self.rows)
        self.base: Settings = {
            "model.d_model": WIDTH,
            "model.n_layers": DEPTH,
            "train.lr": learning_rate(WIDTH),
        }
        self.profile = Profile.measure(make_task(table.config, table.data.info), table.data)

    def random_search(self, seed: int) -> Iterator[Run]:
        for row in random.Random(seed).sample(self.rows, len(self.rows)):
            yield row["seconds"], row

    def plain_tpe(self, seed: int) -> Iterator[Run]:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        unused, worst = list(self.rows), min(score(row) for row in self.rows if row["curve"])
        while unused:
            trial = study.ask()
            wish = {key: trial.suggest_float(key, *ends, log=True) for key, ends in WIDE.items()}
            row = take_nearest(unused, wish)
            study.tell(trial, -max(worst, score(row)))
            yield row["seconds"], row

    def autotune(self, seed: int, warm_starts: list[WarmStart]) -> Iterator[Run]:
        """The lab's own starting configs, proposer and pruner."""
        sweep = {"sweep.space": search_space(WIDTH), "sweep.trials": None, "sweep.time": "1h"}
        config = load_config(self.table.config, self.base | CARD | sweep | {"seed": seed})
        proposer = Proposer(self._space(config), [])
        study = optuna.create_study(direction="maximize", pruner=pruner_for(config, rows=1))
        first, unused = [CARD, *starts(WIDTH, warm_starts)], list(self.rows)
        for number in range(len(self.rows)):
            if start := number < len(first):
                row = self.table.row(self.base | (settings := first[number]))
            else:
                settings = proposer.propose() or {}
                row = take_nearest(unused, self.base | settings)
            trial, curve, ran = study.ask(), row["curve"], 0
            for ran, value in enumerate(curve, 1):
                trial.report(value, ran)
                if not start and ran < len(curve) and trial.should_prune():
                    break
            state = "FAIL" if not curve else "COMPLETE" if ran == len(curve) else "PRUNED"
            reached = curve[ran - 1] if curve else None
            study.tell(
                trial, reached if state == "COMPLETE" else None, optuna.trial.TrialState[state]
            )
            proposer.learn(TrialResult(number, settings, state, value=reached))
            yield (
                row["seconds"] * (ran / len(curve) if curve else 1),
                row if ran == len(curve) else None,
            )

    def remembers(self, others: list["Replay"]) -> list[WarmStart]:
        near = nearest(self.profile, [other.profile for other in others])[:REMEMBERED]
        return [
            WarmStart(others[i].table.task, distance, max(others[i].rows, key=score)["settings"])
            for i, distance in near
        ]

    def spread(self, settings: Settings, seeds: range = SEEDS) -> Spread:
        return Spread([score(self.table.row(settings | {"seed": seed})) for seed in seeds])

    def _space(self, config: Config) -> Space:
        data = replace(self.table.data, test=None)
        return Space(Setup(config, data, make_task(config, data.info), None, {}))


def take_nearest(unused: list[Row], wish: dict[str, Any]) -> Row:
    def distance(row: Row) -> float:
        gaps = (
            WEIGHTS.get(key, 1) * math.log(row["settings"][key] / wish[key]) / math.log(high / low)
            for key, (low, high) in WIDE.items()
        )
        return math.hypot(*gaps)

    unused.remove(row := min(unused, key=distance))
    return row


def progress(runs: Iterator[Run], budget: float) -> list[tuple[float, Row]]:
    """When each whole run ended, as a share of the budget."""
    spent, found = 0.0, list[tuple[float, Row]]()
    for seconds, row in runs:
        if (spent := spent + seconds) > budget:
            break
        if row and row["curve"]:
            found.append((spent / budget, row))
    return found


def mean_at(histories: list[list[tuple[float, Row]]], share: float) -> float:
    """The mean over replays of the best score yet."""
    return statistics.fmean(
        max((score(row) for when, row in each if when <= share), default=-math.inf)
        for each in histories
    )


def strategies(replay: Replay, others: list[Replay]) -> None:
    warm_starts = replay.remembers(others)
    print(f"budget {replay.budget:.0f} s; remembers {[memory.name for memory in warm_starts]}")
    rivals = {
        "random search": replay.random_search,
        "plain TPE": replay.plain_tpe,
        "autotune, no memory": lambda seed: replay.autotune(seed, []),
        "autotune": lambda seed: replay.autotune(seed, warm_starts),
    }
    found = {
        name: [progress(strategy(seed), replay.budget) for seed in range(REPLAYS)]
        for name, strategy in rivals.items()
    }
    target = mean_at(found["random search"], 1)
    for name, histories in found.items():
        share = next((n for n in range(1, 101) if mean_at(histories, n / 100) >= target), None)
        print(
            f"    {name:<20} a third {mean_at(histories, 1 / 3):.4f}"
            f"  all {mean_at(histories, 1):.4f}"
            f"  reaches random's final score at {f'{share}%' if share else 'no point'}"
        )
    confirm(replay, found["autotune"])


def confirm(replay: Replay, histories: list[list[tuple[float, Row]]]) -> None:
    """Autotune's last stage, on the two finalists that its replays most often end with."""
    pairs = [sorted((row for _, row in each), key=score, reverse=True)[:2] for each in histories]
    card = replay.table.row(replay.base | CARD)
    finalists = [*max(pairs, key=pairs.count), card]
    winner = max(finalists, key=lambda row: replay.spread(row["settings"], CONFIRMING).mean)
    ours, theirs = replay.spread(winner["settings"]), replay.spread(card["settings"])
    print(f"    its winner {ours}, {winner['parameters']:,} parameters: {winner['settings']}")
    print(f"    the card's default {theirs}, {card['parameters']:,} parameters")
    print(f"    {'beyond' if ours.differs_from(theirs) else 'within'} seed noise")


def what_matters(replay: Replay) -> None:
    """From the starting config, one setting at a time goes to each end of the wide space."""
    start = replay.base | START
    print(f"    the starting config {(middle := replay.spread(start))}")
    for key, ends in EXTREMES.items():
        low, high = (replay.spread(start | {key: end}, SEEDS[:3]) for end in ends)
        noise = "beyond" if high.differs_from(low) else "within"
        print(
            f"    {key} {ends[0]}: {low.mean - middle.mean:+.4f}, {ends[1]}: "
            f"{high.mean - middle.mean:+.4f}; the two differ {noise} seed noise"
        )


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    folder, *sources = sys.argv[1:]
    pairs = (source.split("=", 1) for source in sources)
    replays = [Replay(Table(task, source, Path(folder))) for task, source in pairs]
    for each in replays:
        print(f"\n{each.table.task}: {each.profile}")
        strategies(each, [other for other in replays if other is not each])
        what_matters(each)
