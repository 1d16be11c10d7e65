"""What the store's earlier sweeps found, for autotune to start from."""

from itertools import islice

from geolip_experiments.config import flatten
from geolip_experiments.errors import UserError
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store, open_store, store_exists
from geolip_tuning.autotune.profile import Profile
from geolip_tuning.autotune.search import REMEMBERED, WarmStart, nearest
from geolip_tuning.results.sweep_results import SweepResults


def recall(profile: Profile) -> list[WarmStart]:
    """The winners of the sweeps whose tasks are most like this one. Ties go to the newer."""
    if not store_exists():
        return []
    with open_store() as store:
        return _recall(store, profile)


def _recall(store: Store, profile: Profile) -> list[WarmStart]:
    sweeps = store.search({tags.KIND: "sweep", tags.PROFILE + "task": None})
    profiles = [Profile.from_tags(run.data.tags) for run in sweeps]

    def remember(place: int, distance: float) -> WarmStart | None:
        try:
            sweep = SweepResults.read(store, store.check(sweeps[place]))
            winner = sweep.leaderboard.winner
            config = store.config_of(sweep.members[winner.run_id]) if winner else None
        except UserError:  # a colleague's, from a later release
            return None
        if config is None or config.model.architecture != "geometric":
            return None
        return WarmStart(sweep.name, distance, flatten(config))

    found = (remember(*pair) for pair in nearest(profile, profiles))
    return list(islice(filter(None, found), REMEMBERED))
