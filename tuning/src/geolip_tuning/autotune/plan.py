"""From data, a budget and a cluster to an ordinary sweep, with a reason for each choice."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from geolip_data import Dataset
from geolip_experiments.config import Config, Settings, flatten, load_config, override, to_yaml
from geolip_experiments.console import duration
from geolip_experiments.errors import UserError
from geolip_experiments.preparation import Setup
from geolip_experiments.training.schedule import Schedule as Steps
from geolip_tuning.autotune.budget import Budget
from geolip_tuning.autotune.candidates import TREES_SHARE, has_trees
from geolip_tuning.autotune.inputs import Inputs
from geolip_tuning.autotune.schedule import (
    EFFORTS,
    FEWEST_STEPS,
    SCORINGS,
    START_UP,
    Cost,
    Effort,
    Schedule,
    Size,
    usual_steps,
)
from geolip_tuning.autotune.search import (
    ATTENTION,
    default_geometry,
    first_config,
    search_space,
    starts,
)
from geolip_tuning.autotune.sizes import SIZES, sized
from geolip_tuning.autotune.timing import measure_pace
from geolip_tuning.ray_backend.cluster import Cluster
from geolip_tuning.space import Space

ALWAYS = 120  # seconds of budget, from which there is a model however slow the machine
WORTH_COMPILING = 600  # seconds in a trial, beside which a compile is small


@dataclass(frozen=True)
class Plan:
    """A sweep's config, and why each of its settings was chosen."""

    config: Config
    reasons: dict[str, str]
    preset: str

    def as_yaml(self) -> str:
        """A sweep file: what differs from the task's preset, under the reasons."""
        known = flatten(load_config(self.preset), sweep=True)
        own = {k: v for k, v in flatten(self.config, sweep=True).items() if v != known.get(k)}
        own = {k: v for k, v in own.items() if (k, v) != ("name", None) and k != "code"}
        comments = "".join(f"# {line}\n" for line in aligned(self.reasons).splitlines())
        return comments + to_yaml({"extends": self.preset} | own)


def aligned(facts: dict[str, str]) -> str:
    return "\n".join(f"{name:<21}{fact}" for name, fact in facts.items())


def make_plan(
    inputs: Inputs, budget: Budget, cluster: Cluster, given: Collection[str], trainings: int
) -> Plan:
    """The keys in `given` are the user's, and stay as they are. Each of the best configs will be
    trained `trainings` more times."""
    setup, gpu, slots = inputs.setup, "GPU" in cluster.per_trial, cluster.slots()
    batch = _batch_size(setup.config, rows := len(setup.data.train or ()), gpu)
    config = load_config(setup.config, {"train.batch_size": batch})
    sizes, usual = _sizes(setup, rows), Steps(config.train, rows)

    share, seeds = 1 - TREES_SHARE * has_trees(setup.task), config.sweep.confirm_seeds
    wanted = usual_steps(config, rows)
    schedule = Schedule(slots, share * budget.left(), wanted, seeds, trainings)
    measure = partial(_cost, config, replace(setup.data, test=None, cells={}), sizes)
    costs = cluster.call(partial(schedule.costs, [*sizes], measure))
    schedule, cost = replace(schedule, seconds=share * budget.left()), costs[-1]
    if (effort := schedule.effort(cost)) is None:
        least = schedule.takes(costs[0], EFFORTS[-1], FEWEST_STEPS, SCORINGS[-1])
        if budget.seconds < ALWAYS:
            raise UserError(budget.refusal(least))
        effort, schedule = EFFORTS[-1], replace(schedule, seconds=least + 1)
    (width, depth), (steps, scorings) = cost.size, schedule.length(cost, effort)
    steps = max(steps, FEWEST_STEPS)

    searching = max(START_UP, schedule.seconds - schedule.finishing(cost, effort, steps, scorings))
    kinds = config, width, ATTENTION not in given
    space = search_space(*kinds) | flatten(config, sweep=True)["sweep.space"]  # the task's own
    seconds, first = cost.start.takes(steps, scorings), first_config(config, width)
    chosen = {
        **sizes[cost.size],
        **default_geometry(config),
        "train.lr": first["train.lr"],
        "train.steps": steps,
        "train.eval_every": steps // scorings,
        **_thoroughness(effort, config, given),
        "sweep.trials": None,
        "sweep.time": f"{searching:.0f}s",
    }
    if gpu and config.train.execution == "auto" and seconds < WORTH_COMPILING:
        chosen["train.execution"] = "graph"  # as it was timed
    config = load_config(config, {k: v for k, v in chosen.items() if k not in given})
    valid = Space(replace(setup, config=config)).why_invalid
    tried = [start for start in starts(*kinds) if not valid(start)]
    config = load_config(config, {"sweep.space": space, "sweep.start": tried})

    cap = " and sweep.max_parameters" if config.sweep.max_parameters else ""
    bound = f"{rows:,} rows{cap} allow" if cost.size == [*sizes][-1] else "the budget affords"
    device = "GPU" if gpu else "CPU"
    names = ("anchors", "manifold dimension", "compartments", "compartment width", "learning rate")
    reasons = {
        "task": f"{config.task}, with {rows:,} training rows, scored by {setup.task.metric}",
        **inputs.reasons,
        "size": f"width {width}, depth {depth}: the largest that {bound}. Half as wide competes",
        "batch": f"{batch}: a plain default for {rows:,} rows on a {device}",
        "epochs": f"{round(steps / usual.per_pass, 2):g}, or {steps:,} steps: a whole trial takes "
        f"{duration(max(1, seconds))}, and {slots} at a time search for "
        f"{duration(searching)}",
        "attention": "softmax and anchor compete" if ATTENTION in space else config.model.attention,
        **{
            name: f"{value}, searched from {space[key]['low']} to {space[key]['high']}"
            for name, (key, value) in zip(names, first.items(), strict=True)
            if "low" in space.get(key, ())
        },
        "confirmation": _describe_confirmation(config),
    }
    task, preset = setup.task, setup.task.autotune_preset
    if config.model.architecture == "readout":
        del reasons["size"], reasons["attention"]
        reasons, preset = (
            {"model": "the anchor read-out"} | reasons,
            getattr(task, "encoder_preset", None) or preset,
        )
    return Plan(config, reasons | task.autotune_reasons(), preset)


def _cost(config: Config, data: Dataset, sizes: dict[Size, Settings], size: Size) -> Cost:
    geometries = first_config(config, size[0]), default_geometry(config)
    configs = (override(config, sizes[size] | each) for each in geometries)
    return Cost(size, *(measure_pace(each, data) for each in configs))


def _sizes(setup: Setup, rows: int) -> dict[Size, Settings]:
    """Those that the data calls for, and at which the default geometry is within the user's cap."""
    task, space = setup.task, Space(setup)
    ladder = SIZES[: 1 if setup.config.model.architecture == "readout" else None]
    sizes = {size: sized(*size, task) for size in ladder if size[0] <= max(32, 2 * math.sqrt(rows))}
    default = default_geometry(setup.config)
    reasons = {size: space.why_invalid(settings | default) for size, settings in sizes.items()}
    if reason := reasons[ladder[0]]:
        raise UserError(f"Autotune's smallest size cannot hold the default geometry: {reason}")
    return {size: settings for size, settings in sizes.items() if not reasons[size]}


def _thoroughness(effort: Effort, config: Config, given: Collection[str]) -> Settings:
    top = config.sweep.confirm_top if "sweep.confirm_top" in given else effort.confirm_top
    if "sweep.control" in given and config.sweep.control:
        top = max(1, top)
    return {
        "sweep.sampler": "prior",
        "sweep.pruner": "asha",
        "sweep.keep_weights": 1,
        "sweep.confirm_top": top,
        "sweep.control": bool(top and effort.control and config.model.architecture == "geometric"),
    }


def _describe_confirmation(config: Config) -> str:
    sweep = config.sweep
    if not sweep.confirm_top:
        return "none but the final training of the best configs"
    sizes = "{} anchors, {} dimensions, {} compartments".format(*default_geometry(config).values())
    control = ", and then a plain control" if sweep.control else ""
    finalists = "the best config" if sweep.confirm_top == 1 else f"{sweep.confirm_top} finalists"
    return f"{finalists} and the default ({sizes}), on {sweep.confirm_seeds} seeds{control}"


def _batch_size(config: Config, rows: int, gpu: bool) -> int:
    """A power of two that leaves 150 steps or more in an epoch, and at least the preset's."""
    fits = 2 ** int(math.log2(max(1, rows / 150)))
    return max(config.train.batch_size, min(fits, 512 if gpu else 64))
