"""The predictors that autotune chooses among. Each is kept on disk, so a killed call goes on."""

import math
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import torch

from geolip_data import Dataset
from geolip_experiments import archive
from geolip_experiments.config import Config, Settings, flatten, load_config, override
from geolip_experiments.console import say
from geolip_experiments.errors import TrainingError, UserError
from geolip_experiments.files import write_atomically
from geolip_experiments.fitting import fit_predictor
from geolip_experiments.history import EpochMetrics
from geolip_experiments.home import Home
from geolip_experiments.machine import allowed_cpus
from geolip_experiments.migrations.configs import READER
from geolip_experiments.predictor import Predictor
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import Effort, PredictorTask, Supervised, Task
from geolip_experiments.tracking.baselines import Baseline, failure
from geolip_experiments.training.loop import Trainer
from geolip_tuning.autotune.encoders import LIMITED
from geolip_tuning.autotune.schedule import usual_steps
from geolip_tuning.ray_backend.cluster import Cluster
from geolip_tuning.results.leaderboard import Leaderboard, TrialResult

FEW_ROWS, FEW_OWN_ROWS, FOLDS = 6000, 200, 5
TREES_SHARE = 0.2  # of the time, in which all cores fit further variants of gradient boosting
PILOT = 4000  # rows, by whose fit that of many more is timed
MOST_NETWORKS = 5
SHORTEST = 0.6  # of its steps, that the best config may be cut to before another takes its place


class Candidate(NamedTuple):
    model: Predictor
    seconds: float
    history: list[EpochMetrics]
    rows: int | None = None
    """The most that it had time to learn from."""

    def to_bytes(self) -> bytes:
        history = list(map(asdict, self.history))
        header = {"seconds": self.seconds, "history": history, "rows": self.rows}
        model = torch.frombuffer(bytearray(self.model.to_bytes()), dtype=torch.uint8)
        groups = {"model": {"bytes": model}, "held out": self.model.held_out or {}}
        return archive.pack(header, groups)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        header, groups = archive.unpack(content, "A candidate")
        model = Predictor.from_bytes(groups["model"]["bytes"].numpy().tobytes(), "A candidate")
        history = [EpochMetrics(**report) for report in header["history"]]
        model = replace(model, held_out=groups["held out"])
        return cls(model, header["seconds"], history, header["rows"])


class Candidates:
    """All are fitted to the same rows, and hold out the same rows."""

    def __init__(self, setup: Setup, request: str) -> None:
        """`request` names the call, whose earlier launches may have fitted some already."""
        self.setup, self.failures = setup, list[Baseline]()
        self.folder = Home().datasets / "candidates" / request
        self.found = {path.stem: _read(path) for path in sorted(self.folder.glob("*.candidate"))}
        task = setup.task
        self.kinds = task.predictors() if isinstance(task, PredictorTask) else {}

    @classmethod
    def of(cls, search: Setup, limit: int | None, request: str) -> Self:
        """They are refitted on all rows within the user's `limit`, unless the task cannot blend
        them, or the search is an earlier release's, whose splits are others."""
        config, data = search.config, search.data
        if not isinstance(search.task, Supervised) or config.data.reader < READER:
            return cls(search, request)
        changes: Settings = {"data.refit": True, "train.workers": 1}
        if LIMITED in config.tags and "encoder" not in data.info:
            changes |= {"data.limit": limit, f"tags.{LIMITED}": None}
        config = load_config(config, changes)
        if not config.data.folds and _needs_folds(data):
            with suppress(UserError):  # that there are too few groups or dates
                folded = load_config(config, {"data.folds": FOLDS})
                return cls(Setup.of(folded, None, search.history), request)
        return cls(Setup.of(config, None, search.history), request)

    @property
    def trainings(self) -> int:
        """Of each network that joins them, or 0 if the search's own winner stands."""
        return 1 + len(self.setup.data.folds) if self.setup.config.data.refit else 0

    def fit_baselines(self, seconds: float) -> None:
        """One of each kind whatever it takes, and then their usual variants while there is time."""
        deadline = time.monotonic() + seconds
        for left, kind in zip(range(len(self.kinds), 0, -1), self.kinds, strict=True):
            if f"{kind}-0" not in self.found:
                say(f"Fitting {self.kinds[kind].name}.")
                own = max(seconds / 4, (deadline - time.monotonic()) / left)
                self._fit(kind, Effort(deadline=time.monotonic() + own))
        with self.fitting_variants(deadline - time.monotonic(), usual=True):
            pass

    @contextmanager
    def fitting_variants(self, seconds: float, usual: bool = False) -> Iterator[None]:
        """The other cores fit variants during the block, and this one joins them after it."""
        deadline, others, threads = (
            time.monotonic() + seconds,
            allowed_cpus() - 1,
            torch.get_num_threads(),
        )
        jobs = deque(
            sorted(
                (variant, kind)
                for kind, each in self.kinds.items()
                for variant in range(each.usual if usual else each.variants)
                if f"{kind}-0" in self.found and f"{kind}-{variant}" not in self.found
            )
        )

        def work() -> None:
            with suppress(IndexError):  # when there are no more
                while True:
                    variant, kind = jobs.popleft()
                    if (
                        time.monotonic() + 1.2 * (first := self.found[f"{kind}-0"]).seconds
                        < deadline
                    ):
                        self._fit(kind, Effort(variant, first.rows, deadline, 1))

        torch.set_num_threads(1 if has_trees(self.setup.task) else threads)
        with ThreadPoolExecutor(others or 1) as pool:
            try:
                helpers = [pool.submit(work) for _ in range(others)]
                yield
                work()
            finally:
                jobs.clear()
                torch.set_num_threads(threads)
        for helper in helpers:
            helper.result()

    def fit_networks(
        self, search: Config, board: Leaderboard, cluster: Cluster, seconds: float
    ) -> None:
        """The best configs that there is time for, on a fresh seed."""
        deadline = time.monotonic() + seconds
        for trial in self._affordable(board, seconds)[:MOST_NETWORKS]:
            left, cost = deadline - time.monotonic(), self.trainings * trial.seconds
            if (key := f"network-{trial.number}") in self.found or (self._has_one and cost > left):
                continue
            config = self._final_config(search, trial.settings, left / cost)
            say(f"Training the config of trial {trial.number} on all rows.")
            data = replace(self.setup.variant(config).data, test=None, cells={})
            train = partial(_train, config, data, max(left, 10) * 1.2)
            try:
                self._keep(key, train() if cluster.is_this_cpu else cluster.call(train))
            except (TrainingError, torch.OutOfMemoryError, MemoryError) as error:
                self.failures.append(failure({"name": f"trial {trial.number}"}, error))

    def can_refit(self, board: Leaderboard, seconds: float) -> bool:
        """A network that is cut far short would be worse than the search's own winner."""
        return bool(self.trainings and (self._has_one or self._affordable(board, seconds)))

    def beside(self, search: Setup) -> "Candidates":
        """The baselines to compare with the search's own winner. Scores on several folds do not
        compare with its score, so those are fitted again, to its rows."""
        if not self.trainings:
            return self
        say("There is no time left to train on all rows, so the search's own winner competes.")
        if len(self.setup.data.folds) == 1:
            return self
        others = Candidates(search, f"{self.folder.name}/search")
        firsts = (each.seconds for key, each in self.found.items() if key.endswith("-0"))
        others.fit_baselines(2 * sum(firsts) / self.trainings)
        return others

    @property
    def _has_one(self) -> bool:
        return any(each.model.is_network for each in list(self.found.values()))

    def _affordable(self, board: Leaderboard, seconds: float) -> list[TrialResult]:
        ranked = [board.winner] if board.winner else []
        ranked += [each for each in board.configs if each not in ranked and not each.reason]
        return [each for each in ranked if SHORTEST * self.trainings * each.seconds <= seconds]

    def forget(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _final_config(self, search: Config, settings: Settings, affordable: float) -> Config:
        """There is time for `affordable` times a trial's steps. One that the search kept short is
        made as long as usual, as far as that allows."""
        own = flatten(self.setup.config)
        rows = {k: own[k] for k in ("data.limit", "data.refit", "data.folds", "train.workers")}
        config = override(search, settings | rows | {"seed": search.seed + 1000})
        steps, every = config.train.steps, config.train.eval_every
        assert steps and every
        usual = usual_steps(config, len(self.setup.data.train or ()))
        factor = min(max(0.1, affordable), max(1, usual / steps))
        cut = {"train.steps": steps * factor, "train.eval_every": every * factor}
        return override(config, {key: math.ceil(value) for key, value in cut.items()})

    def _fit(self, kind: str, effort: Effort) -> None:
        task, start = self.setup.task, time.monotonic()
        assert isinstance(task, PredictorTask)
        try:
            if not effort.variant:
                effort = effort._replace(rows=self._affordable_rows(kind, effort.deadline - start))
                start = time.monotonic()
            model = fit_predictor(task, self.setup.data, kind, effort)
        except Exception as error:  # of a library. The champion can do without this one.
            self.failures.append(failure({"name": self.kinds[kind].name, "predictor": kind}, error))
        else:
            content = Candidate(model, time.monotonic() - start, [], effort.rows).to_bytes()
            self._keep(f"{kind}-{effort.variant}", content)

    def _keep(self, key: str, content: bytes) -> None:
        write_atomically(self.folder / f"{key}.candidate", content)
        self.found[key] = Candidate.from_bytes(content)

    def _affordable_rows(self, kind: str, seconds: float) -> int | None:
        """Boosting keeps to its time by its rounds, and a kernel by its own limit. The others must
        read fewer rows."""
        task, data, start = self.setup.task, self.setup.data, time.monotonic()
        assert isinstance(task, PredictorTask) and data.train
        if kind in ("boosting", "kernel") or len(data.train) <= 5 * PILOT:
            return None
        with tempfile.TemporaryDirectory() as empty_cache:
            task.fit(kind, replace(data, folds=()), Path(empty_cache), Effort(0, PILOT))
        fits = len(data.folds) + (4 if kind == "linear" else 1)  # which tries several strengths
        rows = max(PILOT, int(PILOT * seconds / (fits * (time.monotonic() - start))))
        if rows < len(data.train):
            say(f"There is time for it to learn from {rows:,} of the {len(data.train):,} rows.")
        return rows


def has_trees(task: Task) -> bool:
    return isinstance(task, PredictorTask) and "boosting" in task.predictors()


def _needs_folds(data: Dataset) -> bool:
    """By the rows alone, so that champions of any budget compare. A source's own validation rows
    may be unlike its training rows on purpose, and folds would then flatter every model."""
    held, is_own = len(data.val or ()), bool(data.identity and data.identity.has_own_val)
    return len(data.train or ()) + held < FEW_ROWS and not (is_own and held >= FEW_OWN_ROWS)


def _train(config: Config, data: Dataset, seconds: float) -> bytes:
    start, trainer = time.monotonic(), Trainer(config, data)
    for _ in trainer.epochs():
        if time.monotonic() - start > seconds:
            break
    return Candidate(trainer.best_model(), time.monotonic() - start, trainer.history).to_bytes()


def _read(path: Path) -> Candidate:
    return Candidate.from_bytes(path.read_bytes())
