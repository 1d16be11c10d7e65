"""What a sweep takes from the one that `--from` names: its results, and its best configs."""

from collections.abc import Sequence
from dataclasses import replace

from geolip_experiments.config import Settings, flatten
from geolip_experiments.errors import UserError
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store
from geolip_tuning.positions import position, value_at
from geolip_tuning.results.leaderboard import TrialResult
from geolip_tuning.results.sweep_results import SweepResults
from geolip_tuning.space import Space

RETRAINED = 3


def earlier_trials(store: Store, reference: str, space: Space) -> list[TrialResult]:
    """Best first, each with the value that it had for every key of the new space."""
    old = SweepResults.read(store, store.find(reference))
    config = store.config_of(old.run)
    if old.name == space.config.name and old.run.data.tags[tags.STORE] == store.id:
        raise UserError(f"--from begins a new sweep. Give it a --name other than {old.name}.")
    ours, theirs = (space.config.task, space.setup.task.metric), (config.task, old.metric[4:])
    if ours[1] != theirs[1] or not ours[0].endswith(theirs[0].rpartition(":")[2]):
        raise UserError(
            "--from needs the same task and score, but {} has {} and val/{}, and this sweep {} and "
            "val/{}.".format(old.name, *theirs, *ours)
        )
    known = space.base | flatten(config)
    trials = [
        replace(trial, settings={key: (known | trial.settings)[key] for key in space.ranges})
        for trial in old.leaderboard.trials
        if trial.value is not None or trial.state == "FAIL"
    ]
    if not trials or trials[0].value is None:
        raise UserError(f"The sweep {old.name} has no scored trial to learn from.")
    return trials


def leaders(earlier: Sequence[TrialResult], space: Space) -> list[Settings]:
    """The best of the earlier configs, brought within the new ranges."""

    def within(settings: Settings) -> Settings:
        def nearest(key: str) -> bool | int | float | str | None:
            span, value = space.distributions[key], settings[key]
            near = value_at(span, min(1, max(0, position(span, value))))
            same = isinstance(near, float) and isinstance(value, float) and abs(near - value) < 1e-9
            return value if same else near

        return space.point(nearest)

    configs = (within(trial.settings) for trial in earlier[:RETRAINED] if trial.value is not None)
    return [settings for settings in configs if not space.why_invalid(settings)]
