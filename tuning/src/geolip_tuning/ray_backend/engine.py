"""Runs a driver's trials on Ray Tune.

Tune supplies the workers, and holds no state that matters: each launch is a new Tune experiment,
and each attempt at a trial is a new Tune trial.
"""

import logging
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.exceptions import ObjectLostError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from geolip_experiments.config import MAX_VARIANTS, Config
from geolip_experiments.console import say
from geolip_experiments.environment import environment
from geolip_experiments.errors import TrainingError
from geolip_experiments.preparation import Setup
from geolip_experiments.signals import on_stop
from geolip_tuning.ray_backend.cluster import Cluster, lost_nodes
from geolip_tuning.ray_backend.worker import Worker
from geolip_tuning.scheduling.driver import Driver

MAX_FALSE_STARTS = 10

# Tune neither logs, saves state nor handles Ctrl-C: the driver does.
_TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # `Cluster.slots` is the limit
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "3",
}


def run(driver: Driver, cluster: Cluster) -> None:
    while True:
        try:
            return _run_experiment(driver, cluster)
        except RuntimeError as error:  # Tune gives up if a node dies while it holds a result
            if not isinstance(error.__cause__, ObjectLostError):
                raise
            say("A result was lost with its node. Trials resume from their checkpoints.", "yellow")
            driver.suspend()


def _run_experiment(driver: Driver, cluster: Cluster) -> None:
    session = _Session(driver, cluster)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        tempfile.TemporaryDirectory() as scratch,
        on_stop(session.interrupt),  # so that the sweep stops between two writes
        environment(_TUNE_SETTINGS),
        suppress(_Abort),
    ):
        tune.run(
            Worker,
            num_samples=-1,
            search_alg=_Searcher(session),
            scheduler=_Scheduler(session),
            callbacks=[_Events(session)],
            resources_per_trial=tune.PlacementGroupFactory(cluster.bundles, cluster.strategy),
            reuse_actors=True,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
    if session.error:
        raise session.error


class _Abort(Exception):
    """Makes Tune stop its workers and return."""


class _Session:
    """What the searcher, the scheduler and the callback share in one launch."""

    def __init__(self, driver: Driver, cluster: Cluster) -> None:
        self.driver, self.cluster = driver, cluster
        self._shared: deque[tuple[Setup, Any]] = deque(maxlen=1 + MAX_VARIANTS)
        self.trials: dict[str, Trial] = {}
        """Tune's trials that are not over, by Tune's id."""
        self.started: dict[str, int] = {}
        """Those that have a worker, with the number of nodes that had been lost by then."""
        self._workers: dict[str, Any] = {}
        self.false_starts = 0
        self.error: BaseException | None = None

    def shared(self, config: Config) -> Any:
        """A reference to the trial's data and first weights, which go to Ray's store once."""
        for setup, reference in self._shared:
            if setup.serves(config):
                return reference
        setup = self.driver.space.setup_for(config)
        data = replace(setup.data, cells={})  # which only baselines read
        self._shared.append((setup, ray.put((data, setup.pretrained))))
        return self._shared[-1][1]

    def interrupt(self) -> None:
        self.error = self.error or KeyboardInterrupt()

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Tune would blame a trial for an error of ours. Hold it, and stop between steps."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def forget(self, trial: Trial) -> None:
        del self.trials[trial.trial_id]
        self.started.pop(trial.trial_id, None)
        self._workers.pop(trial.trial_id, None)

    def assign(self, trial: Trial, worker: Any) -> None:
        """Not through the trial's config, which Tune copies and keeps until the sweep ends."""
        self.started[trial.trial_id], self._workers[trial.trial_id] = lost_nodes(), worker
        self.false_starts, driver = 0, self.driver
        config, checkpoint = driver.assignment(number := trial.config["number"])
        cpus, seconds = self.cluster.per_trial["CPU"], driver.queue.seconds_left(number)
        shared, rungs = [self.shared(config)], driver.study.pruning.rungs
        worker.assign.remote(config, checkpoint, shared, cpus, seconds, rungs)

    def collect_lost(self) -> None:
        for trial in (self.trials[key] for key in self.started):
            if trial.status == Trial.RUNNING and self.driver.has_hung(trial.config["number"]):
                ray.kill(self._workers[trial.trial_id])
        for trial in [trial for trial in self.trials.values() if trial.status == Trial.ERROR]:
            cause = _cause(trial)
            if trial.trial_id in self.started:
                preempted = lost_nodes() > self.started[trial.trial_id]
                self.driver.on_worker_lost(trial.config["number"], cause, preempted)
            else:
                self.driver.put_back(trial.config["number"])
                self.false_starts += 1
            self.forget(trial)
            if self.false_starts >= MAX_FALSE_STARTS + self.cluster.slots():
                raise TrainingError(
                    f"Workers fail to start. Is GeoLIP Lab installed on every node? {cause}"
                )


class _Searcher(Searcher):
    """Gives Tune the number of the driver's next trial."""

    def __init__(self, session: _Session) -> None:
        super().__init__()
        self.session = session

    def suggest(self, trial_id: str) -> Any:
        session = self.session
        with session.guard():
            if not session.error and len(session.trials) < session.cluster.slots():
                number = session.driver.start_next()
                if number is not None:
                    return {"number": number}
        return None if session.trials else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save_to_dir(self, checkpoint_dir: str, session_str: str = "default") -> None:
        pass  # the study holds the state


class _Scheduler(FIFOScheduler):
    """Gives each worker its trial, passes its results to the driver, and stops those that end."""

    def __init__(self, session: _Session) -> None:
        super().__init__()
        self.session = session

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self.session.trials[trial.trial_id] = trial

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        with self.session.guard():
            if (update := result["update"]).worker:
                self.session.assign(trial, update.worker)
            elif self.session.driver.on_result(trial.config["number"], update):
                self.session.forget(trial)
                return self.STOP
        return self.CONTINUE


class _Events(tune.Callback):
    """Looks for lost workers and for requests between steps."""

    def __init__(self, session: _Session) -> None:
        self.session = session

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        with self.session.guard():
            self.session.collect_lost()
            self.session.driver.steer()
            self.session.driver.display.refresh()
        if self.session.error or self.session.driver.stopped:
            raise _Abort

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        del result["update"]  # Tune keeps each trial's last result, and this one may hold weights


def _cause(trial: Trial) -> str:
    """Why Ray says that the trial's worker died. `Trial.get_error` looks in the wrong folder."""
    text = Path(trial.error_file).read_text() if trial.error_file else ""
    if "running low on memory" in text:
        return "Out of memory: Ray stopped it, as its node had none left."
    causes = [line for line in text.splitlines() if "Error" in line or "exit" in line]
    return causes[-1].strip()[:500] if causes else ""
