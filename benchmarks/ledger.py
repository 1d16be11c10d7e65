"""A seeded walk through all that users do to a sweep, with kills at random writes.

    python -m benchmarks.ledger --kills 1000 --seed 0

MLflow, Optuna and the training are real. Two trials take turns in the driver's own process in the
place of Ray's workers, which `benchmarks.soak` kills.
"""

import argparse
import json
import math
import os
import random
import re
import signal
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import optuna
import sqlalchemy
from mlflow import MlflowClient

import geolip_lab as lab
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import is_deleted, open_store
from geolip_experiments.training.loop import Trainer
from geolip_tuning.ray_backend.worker import Worker
from geolip_tuning.results.description import read_sweep
from geolip_tuning.scheduling.driver import Driver
from geolip_tuning.scheduling.update import Update

SETTINGS = {
    "data.limit": 32,
    "train.epochs": 3,
    "sweep.pruner": "asha",
    "sweep.keep_weights": 100,
}
STEPS = 60  # of one sweep, which is then finished, checked and deleted
WEIGHTS = {"launch": 24, "promote": 2, "gc": 2, "add": 1, "rename": 1, "delete": 2, "restore": 2}
WRITES = {"launch": 100, "promote": 15, "gc": 10, "erase": 60}  # before a kill, on average


class Walk:
    """One sweep in the store at `home`. Each of its methods runs in a process of its own, and they
    share only the store and a diary of what the user did and saw."""

    def __init__(self, home: Path, draw: random.Random) -> None:
        self.home, self.draw, self.confirm_top = home, draw, draw.choice([0, 0, 2])
        self.diary = home / "diary.jsonl"
        self.diary.touch()

    def launch(self, steered: bool = True) -> None:
        def run(driver: Driver, _: object) -> None:
            self._work(driver, steered)

        trials = 4 + len(self._noted("ended"))
        settings = SETTINGS | {"sweep.confirm_top": self.confirm_top, "sweep.confirm_seeds": 2}
        cluster = nullcontext(SimpleNamespace(slots=lambda: 2))
        with (
            patch("geolip_tuning.sweep.connect", return_value=cluster),
            patch("geolip_tuning.ray_backend.engine.run", run),
            patch("geolip_dashboards.report.attach"),
            patch("geolip_experiments.tracking.logged.offer_model"),
            patch.object(Trainer, "checkpoint_due", True),
            refused_for("no complete trial|No trial completed"),
        ):
            lab.sweep("smoke", settings, name=self._name(), trials=trials)
        if self._sweep().data.tags[tags.STATE] == "COMPLETE":
            self._note("ended", trials)
            self._check_whole(trials)

    def promote(self) -> None:
        with refused_for("no complete trial|has no weights|no longer has"):
            version = lab.promote(self._name(), "model", force=True)
            assert version["run_id"] == self._winner()
            assert (
                self._client.get_model_version_by_alias("model", "champion").run_id
                == (version["run_id"])
            )

    def gc(self) -> None:
        lab.gc(yes=True)

    def add(self) -> None:
        lab.add(self._name(), {"train.lr": (rate := self.draw.uniform(1e-4, 1e-2))})
        self._note("added", rate)

    def rename(self) -> None:
        self._client.update_run(self._sweep().info.run_id, name=f"s{self.draw.randrange(4)}")

    def delete(self) -> None:
        if runs := [run for run in self._members() if run.info.lifecycle_stage == "active"]:
            best = max(runs, key=lambda run: run.data.metrics.get("best/accuracy", 0))
            run = self.draw.choice([best, self.draw.choice(runs)])
            self._note("deleted", int(run.data.tags[tags.TRIAL]))
            self._client.delete_run(run.info.run_id)

    def restore(self) -> None:
        if runs := [run for run in self._members() if run.info.lifecycle_stage != "active"]:
            self._client.restore_run(self.draw.choice(runs).info.run_id)

    def erase(self) -> None:
        for model in self._client.search_registered_models():
            self._client.delete_registered_model(model.name)
        if sweeps := self._runs(f"tags.`{tags.KIND}` = 'sweep'"):
            lab.delete(sweeps[0].info.run_id, yes=True)
        assert not self._runs("") and not optuna.get_all_study_names(self._storage)

    def check(self) -> None:
        """What holds after any kill."""
        if not self._runs(""):
            return
        self._note("begun", True)
        numbers = [int(run.data.tags[tags.TRIAL]) for run in self._members()]
        assert len(numbers) == len(set(numbers)), "a trial has two runs"
        trials, seen = self._trials(), self._noted("finished")
        settings = [json.dumps(trial.user_attrs["settings"], sort_keys=True) for trial in trials]
        assert len(settings) == len(set(settings)), "a trial was made twice"
        now = [[t.number, t.state.name, t.value] for t in trials if t.state.is_finished()]
        assert all(each in now for each in seen), "a finished trial was lost or changed"
        for each in (each for each in now if each not in seen):
            self._note("finished", each)

        winner = self._winner()
        marked = [
            run.info.run_id
            for run in self._members()
            if not is_deleted(run) and run.data.tags.get(tags.OUTCOME) == "winner"
        ]
        assert marked == [winner] * bool(winner), "the UI marks another trial"
        assert self._sweep().data.tags.get(tags.WINNER) == winner

    def _check_whole(self, budget: int) -> None:
        """What holds once a launch has ended by itself."""
        trials, runs = self._trials(), {int(r.data.tags[tags.TRIAL]): r for r in self._members()}
        assert sum(trial.user_attrs["repeat_of"] is None for trial in trials) >= budget
        rates = {trial.user_attrs["settings"].get("train.lr") for trial in trials}
        assert rates >= set(self._noted("added")), "an added trial was lost"
        for trial in trials:
            assert trial.state.is_finished()
            if trial.number not in self._noted("deleted"):
                run, epochs = runs[trial.number], trial.user_attrs["outcome"]["epochs"]
                assert run.data.tags[tags.STATE] == trial.state.name
                assert run.data.metrics.get("best/accuracy") == trial.value
                history = self._client.get_metric_history(run.info.run_id, "val/accuracy")
                assert sorted(row.step for row in history) == list(range(1, epochs + 1))

    def _winner(self) -> str | None:
        """The leaderboard's, which without confirmation has the best score that the UI shows."""
        with open_store() as store:
            chosen = read_sweep(store, store.find(self._name())).leaderboard.winner
        scores = [
            run.data.metrics["best/accuracy"]
            for run in self._members()
            if not is_deleted(run)
            and (run.data.tags[tags.KIND], run.data.tags[tags.STATE]) == ("trial", "COMPLETE")
        ]
        assert bool(chosen) == bool(scores)
        assert self.confirm_top or not chosen or chosen.value == max(scores)
        return chosen.run_id if chosen else None

    def _work(self, driver: Driver, steered: bool) -> None:
        trainers: dict[int, Trainer] = {}
        worker: Any = SimpleNamespace(_deadline=math.inf, _rungs=driver.study.pruning.rungs)
        while not driver.stopped:
            while len(trainers) < 2 and (number := driver.start_next()) is not None:
                config, checkpoint = driver.assignment(number)
                trainers[number] = Trainer(config, driver.space.setup.data, checkpoint=checkpoint)
            if not trainers:
                return
            number = self.draw.choice(sorted(trainers))
            Worker._advance(worker, trainers[number], update := Update(parameters=1))
            if driver.on_result(number, update):
                del trainers[number]
            if steered and self.draw.random() < 0.1:
                self.draw.choice([self.rename, self.delete, self.restore, self.add])()
            if steered and self.draw.random() < 0.04:
                is_repeat = driver.study.results[number].repeat_of is not None
                driver.steering.request(
                    stop=self.draw.choice([None, None if is_repeat else number])
                )

    @property
    def _client(self) -> MlflowClient:
        return MlflowClient(f"sqlite:///{self.home}/mlflow.db")

    @property
    def _storage(self) -> str:
        return f"sqlite:///{self.home}/optuna.db"

    def _runs(self, where: str) -> list[Any]:
        experiments = [each.experiment_id for each in self._client.search_experiments()]
        return list(self._client.search_runs(experiments, where, run_view_type=3))

    def _sweep(self) -> Any:
        (run,) = self._runs(f"tags.`{tags.KIND}` = 'sweep'")
        return run

    def _name(self) -> str:
        return str(self._sweep().info.run_name) if self._noted("begun") else "smoke"

    def _members(self) -> list[Any]:
        return self._runs(f"tags.`{tags.KIND}` != 'sweep'")

    def _trials(self) -> list[optuna.trial.FrozenTrial]:
        (name,) = optuna.get_all_study_names(self._storage)
        return optuna.load_study(study_name=name, storage=self._storage).trials

    def _note(self, kind: str, value: Any) -> None:
        with self.diary.open("a") as file:
            print(json.dumps([kind, value]), file=file)

    def _noted(self, kind: str) -> list[Any]:
        lines = map(json.loads, self.diary.read_text().splitlines())
        return [value for key, value in lines if key == kind]


@contextmanager
def refused_for(reasons: str) -> Iterator[None]:
    """Lets through every error but a refusal with one of these reasons."""
    try:
        yield
    except (lab.UserError, lab.TrainingError) as error:
        if not re.search(reasons, str(error)):
            raise


def survives(action: Callable[[], object], log: Path, writes: float = math.inf) -> bool:
    """Run it in a child, which is killed at its next commit, rename or removal after `writes`."""

    def count(*_: object) -> None:
        nonlocal writes
        if (writes := writes - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    def watch(event: str, _: object) -> None:
        if event in ("os.rename", "os.remove"):
            count()

    if not (child := os.fork()):
        try:
            sys.stderr = sys.stdout = log.open("a", buffering=1)
            sqlalchemy.event.listen(sqlalchemy.Engine, "commit", count)
            sys.addaudithook(watch)
            action()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL), log.read_text()[-4000:]
    return not status


def walk_once(home: Path, draw: random.Random, done: Counter[str], kills: int) -> None:
    os.environ["GEOLIP_HOME"], walk, log = str(home), Walk(home, draw), home / "log.txt"

    def step(name: str) -> bool:
        walk.draw = random.Random(draw.random())
        writes = draw.expovariate(1 / WRITES[name]) if name in WRITES else math.inf
        with log.open("a") as file:
            print(f"--- {name}, killed after {writes:.0f} writes", file=file)
        has_survived = survives(getattr(walk, name), log, writes)
        done.update([name] + ["kills"] * (not has_survived))
        return has_survived

    survives(lambda: MlflowClient(f"sqlite:///{home}/mlflow.db").search_experiments(), log)
    for _ in range(STEPS):
        (name,) = draw.choices(list(WEIGHTS), list(WEIGHTS.values()))
        step(name if walk._noted("begun") else "launch")
        survives(walk.check, log)
        if done["kills"] >= kills:
            break
    for last in (lambda: walk.launch(steered=False), walk.check, walk.promote):
        survives(last, log)
    done.update(sweeps=1, trials=len(walk._noted("finished")))
    while not step("erase"):
        pass


def warm_up() -> None:
    """So that no child spends its time on imports."""
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, GEOLIP_HOME=home):
        walk = Walk(Path(home), random.Random(0))
        for action in (lambda: walk.launch(steered=False), walk.check, walk.promote, walk.gc):
            action()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    warm_up()
    totals, rng = Counter[str](), random.Random(given.seed)
    while totals["kills"] < given.kills:
        with tempfile.TemporaryDirectory() as folder:
            walk_once(Path(folder), rng, totals, given.kills)
        print(dict(totals), flush=True)
