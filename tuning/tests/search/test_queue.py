from dataclasses import replace

import pytest

from geolip_experiments.config import load_config
from geolip_experiments.preparation import Setup
from geolip_tuning.search.queue import TrialQueue
from geolip_tuning.search.space import Space
from geolip_tuning.storage.database import Database
from geolip_tuning.storage.study import StudyStore


@pytest.mark.parametrize(
    ("time", "slots", "control_seconds", "seeds"),
    [("1h", 2, 60, 3), ("1h", 2, 9000, 2), ("1h", 3, 9000, 3), (None, 2, 9000, 3)],
)
def test_a_control_too_slow_for_the_time_left_stops_early(
    tmp_path, time, slots, control_seconds, seeds
):
    sweep = {"trials": 2, "time": time, "confirm_top": 1, "control": True}
    config = load_config("smoke", {"name": "timed"} | {f"sweep.{k}": v for k, v in sweep.items()})
    database = Database(f"sqlite:///{tmp_path}/study.db", "timed", "busy")
    study = StudyStore(database, Space(Setup.load(config)))
    queue = TrialQueue(study, lambda: slots)
    while queue.fill():
        result = study.take()
        seconds = control_seconds if study.is_control(result) else 1
        study.finish(replace(result, state="COMPLETE", value=0.5, loss=1.0, seconds=seconds))
    database.close()
    assert sum(map(study.is_control, study.results.values())) == seeds
