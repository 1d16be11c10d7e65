"""One launch of a sweep: new, resumed or extended."""

from contextlib import ExitStack
from typing import Any

import optuna

from geolip_experiments.console import say
from geolip_experiments.errors import TrainingError, UserError
from geolip_experiments.preparation import Setup
from geolip_experiments.signals import on_stop
from geolip_experiments.tracking.outbox import PATIENCE
from geolip_experiments.tracking.store import Store
from geolip_tuning.driver import Driver
from geolip_tuning.ray_backend.cluster import Cluster, connect
from geolip_tuning.results.display import Display
from geolip_tuning.search.proposer import Proposer
from geolip_tuning.search.queue import TrialQueue, starting_configs
from geolip_tuning.search.space import Space
from geolip_tuning.storage.database import open_database
from geolip_tuning.storage.recorder import TrialRecorder
from geolip_tuning.storage.study import StudyStore

optuna.logging.set_verbosity(optuna.logging.ERROR)


def preview(setup: Setup, count: int = 5) -> dict[str, Any]:
    """The space, and configs drawn from it with their sizes. Nothing is trained or stored."""
    space = Space(setup)
    proposer = Proposer(space, [])
    samples = [start for start in starting_configs(space) if proposer.claim(start)]
    while len(samples) < count and (settings := proposer.propose()) is not None:
        samples.append(settings)
    if not samples:
        raise UserError(f"Nothing in sweep.space is valid: {proposer.last_refusal}")
    return {
        "space": {key: str(span) for key, span in space.ranges.items()},
        "samples": [{"params": each, "n_parameters": space.parameters(each)} for each in samples],
    }


def run_sweep(store: Store, setup: Setup, address: str | None) -> str:
    """Run the sweep to the end of its budget, and return the id of its run."""
    config = setup.config
    preview(setup, count=1)  # refuse a hopeless space before it claims the name
    space = Space(setup)
    with ExitStack() as stack:
        cluster = stack.enter_context(connect(config, address))
        study = StudyStore(stack.enter_context(open_database(store.home, str(config.name))), space)
        recorder = TrialRecorder(store, study)
        recorder.recover()
        done = sum(trial.finished for trial in study.leaderboard().trials)
        resumed = f"resumes after {done} trials" if study.results else "begins"
        say(f"The sweep {config.name} {resumed}, {cluster.slots()} at a time.")
        say(store.link(recorder.run))
        _drive(recorder, cluster)
        return recorder.run_id


def _drive(recorder: TrialRecorder, cluster: Cluster) -> None:
    from geolip_tuning.ray_backend import engine  # imports Ray, so only after `connect`

    queue = TrialQueue(recorder.study, cluster.slots)
    driver = Driver(recorder, queue, Display(queue))
    try:
        try:
            with driver.display:
                if queue.fill():
                    engine.run(driver, cluster)
        finally:
            driver.suspend()
        if not recorder.study.numbers("COMPLETE"):
            reasons = [result.reason for result in recorder.study.results.values() if result.reason]
            raise TrainingError(f"No trial completed. {reasons[-1] if reasons else ''}")
    except TrainingError as error:
        recorder.close("FAIL", str(error), PATIENCE)
        raise TrainingError(str(error), {"run_id": recorder.run_id}) from None
    except BaseException:
        say("Stopped. The same command resumes the sweep.")
        with on_stop(lambda: None):  # a second signal must not leave its runs RUNNING
            recorder.close("INTERRUPTED", "", patience=10)
        raise
    recorder.close("COMPLETE", "", PATIENCE)
