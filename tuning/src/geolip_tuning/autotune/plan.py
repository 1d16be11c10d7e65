"""From a profile, a budget and a cluster to an ordinary sweep, with a reason for each choice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from geolip_experiments.config import Config, flatten, load_config, to_yaml
from geolip_experiments.console import duration
from geolip_experiments.errors import UserError
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import task_class
from geolip_tuning.autotune.budget import Budget
from geolip_tuning.autotune.profile import Profile
from geolip_tuning.autotune.schedule import FEWEST_TRIALS, Schedule
from geolip_tuning.autotune.search import (
    RANGES,
    START,
    WarmStart,
    learning_rate,
    search_space,
    starts,
)
from geolip_tuning.autotune.sizes import CARD, SIZES, sized
from geolip_tuning.autotune.timing import EpochTimer
from geolip_tuning.ray_backend.cluster import Cluster
from geolip_tuning.search.space import Space

WORTH_COMPILING = 600  # seconds in a trial, beside which a compile is small


@dataclass(frozen=True)
class Plan:
    """A sweep's config, and why each of its settings was chosen."""

    config: Config
    reasons: dict[str, str]

    def as_yaml(self, profile: Profile) -> str:
        """A sweep file: what differs from the task's preset, under the profile and the reasons."""
        preset = task_class(self.config.task).autotune_preset
        known = flatten(load_config(preset), sweep=True)
        own = {k: v for k, v in flatten(self.config, sweep=True).items() if v != known.get(k)}
        own = {k: v for k, v in own.items() if (k, v) != ("name", None)}
        notes = "\n\n".join(map(aligned, (profile.describe(), self.reasons)))
        comments = "".join(f"# {line}".rstrip() + "\n" for line in notes.splitlines())
        return comments + to_yaml({"extends": preset} | own)


def aligned(facts: dict[str, str]) -> str:
    return "\n".join(f"{name:<21}{fact}" for name, fact in facts.items())


def make_plan(
    setup: Setup,
    profile: Profile,
    warm_starts: Sequence[WarmStart],
    budget: Budget,
    cluster: Cluster,
) -> Plan:
    gpu, slots = "GPU" in cluster.per_trial, cluster.slots()
    batch = _batch_size(setup.config, profile.rows, gpu)
    config = load_config(setup.config, {"train.batch_size": batch})
    sizes = _sizes(setup, profile.rows)

    schedule = Schedule(config, slots, budget.left())
    timer = EpochTimer.for_data(setup.data, batch * config.train.accumulate)
    cheapest, cost = cluster.call(partial(schedule.choose, sizes, timer))
    schedule = Schedule(config, slots, budget.left())
    if (least := schedule.takes(cheapest, 1, FEWEST_TRIALS)) > schedule.seconds:
        raise UserError(
            f"{budget.refusal(least)} An epoch of the smallest model takes "
            f"{cheapest.start:.2g}s, with {slots} training at a time. data.limit shortens it."
        )

    (width, depth), epochs = cost.size, schedule.epochs(cost)
    rate, space = learning_rate(width), flatten(config, sweep=True)["sweep.space"]
    space = search_space(width) | space  # the task's own
    chosen = {
        **sized(width, depth, setup.task),
        **CARD,
        "train.lr": rate,
        "train.epochs": epochs,
        "sweep.space": space,
        "sweep.start": starts(width, warm_starts),
        "sweep.trials": None,
        "sweep.time": f"{schedule.seconds:.0f}s",
    }
    if gpu and config.train.execution == "auto" and epochs * cost.start < WORTH_COMPILING:
        chosen["train.execution"] = "graph"  # as it was timed
    cap = " and sweep.max_parameters" if config.sweep.max_parameters else ""
    bound = f"{profile.rows:,} rows{cap} allow" if cost.size == sizes[-1] else "the budget affords"
    low, high = (space["train.lr"][end] for end in ("low", "high"))
    device = "GPU" if gpu else "CPU"
    reasons = {
        "size": f"width {width}, depth {depth}: the largest that {bound}",
        "batch": f"{batch}: a plain default for {profile.rows:,} rows on a {device}",
        "epochs": f"{epochs}: a trial then takes {duration(max(1, epochs * cost.start))}, and "
        f"{slots} at a time search and confirm in {duration(schedule.seconds)}",
        "learning rate": f"{rate:g}, from {low:g} to {high:g}: about the best that we measured, "
        "scaled to the width",
        "anchors": _plain_default("model.n_anchors"),
        "manifold dimension": _plain_default("model.manifold_dim"),
        "compartments": _plain_default("model.n_comp"),
        "compartment width": _plain_default("model.d_comp"),
        "the card's default": "{} anchors, {} dimensions and {} compartments of {}, at this size: "
        "the first trial".format(*CARD.values()),
        "remembered": "; ".join(
            f"{m.name} (at a distance of {m.distance:.1f})" for m in warm_starts
        )
        or "nothing: the store has no sweep on a similar task",
    }
    return Plan(load_config(config, chosen), reasons | setup.task.autotune_reasons())


def _sizes(setup: Setup, rows: int) -> list[tuple[int, int]]:
    """Those that the data calls for, and at which the card's default is within the user's cap."""
    space = Space(setup)
    sizes = [size for size in SIZES if size[0] <= 2 * math.sqrt(rows)] or [SIZES[0]]
    reasons = {size: space.why_invalid(sized(*size, setup.task) | CARD) for size in sizes}
    if reason := reasons[SIZES[0]]:
        raise UserError(f"Autotune's smallest size cannot hold the card's default: {reason}")
    return [size for size in sizes if not reasons[size]]


def _batch_size(config: Config, rows: int, gpu: bool) -> int:
    """A power of two that leaves 150 steps or more in an epoch, and at least the preset's."""
    fits = 2 ** int(math.log2(max(1, rows / 150)))
    return max(config.train.batch_size, min(fits, 512 if gpu else 64))


def _plain_default(key: str) -> str:
    low, high = RANGES[key]
    return f"{START[key]}, from {low} to {high}: a plain default, as no rule beat seed noise"
