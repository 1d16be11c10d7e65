"""One launch of a sweep: new, resumed or extended."""

from contextlib import ExitStack
from typing import Any

from geolip_experiments.config import Config
from geolip_experiments.console import say
from geolip_experiments.errors import TrainingError, UserError
from geolip_experiments.preparation import Setup
from geolip_experiments.signals import on_stop
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.outbox import PATIENCE
from geolip_experiments.tracking.store import Store
from geolip_tuning.ray_backend.cluster import Cluster, connect
from geolip_tuning.scheduling.display import Display
from geolip_tuning.scheduling.driver import Driver
from geolip_tuning.scheduling.queue import TrialQueue, starting_configs
from geolip_tuning.search.inheritance import earlier_trials
from geolip_tuning.search.proposer import Proposer
from geolip_tuning.space import Space
from geolip_tuning.steering import Steering
from geolip_tuning.storage.database import open_sweep
from geolip_tuning.storage.ledger import Ledger
from geolip_tuning.storage.recorder import TrialRecorder


def preview(setup: Setup, count: int = 5) -> dict[str, Any]:
    """The space, and configs drawn from it with their sizes. Nothing is trained or stored."""
    space = Space(setup)
    space.load_choices()
    space.try_classes()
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


def run_sweep(store: Store, setup: Setup, address: str | None, after: str | None = None) -> str:
    """Run the sweep to the end of its budget, and return the id of its run. A new sweep learns
    from the one named by `after`."""
    config = setup.config
    preview(setup, count=1)  # refuse a hopeless space before it claims the name
    space = Space(setup)
    earlier = earlier_trials(store, after, space) if after else []
    with ExitStack() as stack:
        cluster = stack.enter_context(connect(config, address))
        study = Ledger(stack.enter_context(open_sweep(store, str(config.name))), space)
        stack.callback((steering := Steering(store.home, study.database.name)).reset)
        steering.reset()
        if earlier and not study.results:
            study.inherit(earlier)
            say(f"It learns from {len(earlier)} trials of {after}, and begins with their best.")
        recorder = TrialRecorder(store, study)
        recorder.recover()
        done = sum(trial.finished for trial in study.leaderboard().trials)
        resumed = f"resumes after {done} trials" if study.results else "begins"
        say(f"The sweep {config.name} {resumed}, {cluster.slots()} at a time.")
        say(store.link(recorder.run))
        if tags.TEST_USED in recorder.run.data.tags:
            say("Its test rows have been seen, so they cannot judge what it finds now.", "yellow")
        _warn_if_blind(config, cluster.slots())
        _drive(recorder, cluster)
        return recorder.run_id


def _warn_if_blind(config: Config, slots: int) -> None:
    sweep = config.sweep
    learns = sweep.sampler not in ("random", "grid")
    if learns and sweep.trials and slots > max(1, sweep.trials / 2):
        say(
            f"With {slots} parallel slots, {min(slots, sweep.trials)} of the {sweep.trials} trials "
            "start before the sampler has seen a result. Lower sweep.parallel, or raise --trials.",
            "yellow",
        )


def _drive(recorder: TrialRecorder, cluster: Cluster) -> None:
    from geolip_tuning.ray_backend import engine  # imports Ray, so only after `connect`

    queue = TrialQueue(recorder.study, cluster.slots)
    driver = Driver(recorder, queue, Display(queue))
    try:
        try:
            with driver.display:
                if driver.has_work():
                    engine.run(driver, cluster)
        finally:
            driver.suspend()
        if not (driver.stopped or recorder.study.numbers("COMPLETE")):
            reasons = [result.reason for result in recorder.study.results.values() if result.reason]
            raise TrainingError(f"No trial completed. {reasons[-1] if reasons else ''}")
    except TrainingError as error:
        recorder.close("FAIL", str(error), PATIENCE)
        raise TrainingError(str(error), {"run_id": recorder.run_id}) from None
    except BaseException:
        say("Stopped. The same command resumes the sweep.")
        with on_stop(lambda: None):  # a second signal must not leave its runs RUNNING
            try:
                recorder.close("INTERRUPTED", "", patience=10)
            except UserError as unwritten:  # which must not hide why the sweep stopped
                say(str(unwritten), "yellow")
        raise
    if driver.stopped:
        say("Stopped, as `geolip stop` asked. The same command resumes the sweep.")
    recorder.close("INTERRUPTED" if driver.stopped else "COMPLETE", "", PATIENCE)
