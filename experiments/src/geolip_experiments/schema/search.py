"""The settings of a sweep. `geolip_tuning` acts on them."""

import re
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from geolip_experiments.schema.section import Section

Scalar = bool | int | float | str | None
Settings = dict[str, Scalar]  # by dotted config key

DURATION = r"^(\d+(\.\d+)?[smhd])+$"
TOLERANCE = 0.005
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Range(Section):
    """The values that a sweep may give to one setting. Both ends are included."""

    choices: list[Scalar] | None = Field(None, min_length=1)
    low: int | float | None = None
    high: int | float | None = None
    step: int | float | None = None
    log: bool = False
    when: dict[str, list[Scalar]] = Field({})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.choices is not None:
            if (self.low, self.high, self.step, self.log) != (None, None, None, False):
                raise ValueError("give either choices, or low and high")
            if len(set(self.choices)) < len(self.choices):
                raise ValueError("a choice is listed twice")
        elif self.low is None or self.high is None:
            raise ValueError("give a list of choices, or low and high")
        elif self.low > self.high:
            raise ValueError(f"low ({self.low}) is above high ({self.high})")
        elif self.log and (self.low <= 0 or self.step is not None):
            raise ValueError("a log range needs a positive low, and takes no step")
        elif self.step is not None:
            steps = (self.high - self.low) / self.step if self.step > 0 else 0.5
            if abs(steps - round(steps)) > 1e-6:
                raise ValueError(f"steps of {self.step} do not lead from {self.low} to {self.high}")
        return self

    def applies(self, settings: dict[str, Any]) -> bool:
        return all(settings[key] in values for key, values in self.when.items())

    def __str__(self) -> str:
        if self.choices is not None:
            text = ", ".join(map(str, self.choices))
        else:
            text = f"{self.low} to {self.high}"
            text += ", log" if self.log else f", step {self.step}" if self.step else ""
        for key, values in self.when.items():
            text += f" (when {key} is {' or '.join(map(str, values))})"
        return text


class SweepConfig(Section):
    """What a sweep searches, for how long, and on which resources."""

    space: dict[str, Range] = Field({})
    """A range for each searched key."""
    start: list[Settings] = Field([])
    """Configs to try first, each as overrides. They count as trials and are never pruned."""
    ablate: list[Settings] = Field([])
    """The changes of an ablation. Each is trained alone, beside the default config, on each seed in
    `sweep.space.seed`."""
    trials: int | None = Field(20, ge=1)
    """The budget in trials; `null` leaves only the budget in time."""
    time: str | None = Field(None, pattern=DURATION)
    """The budget in time, such as `90s`, `1h30m` or `7d`. Confirmation comes out of it. Trials that
    are running when it ends are scored as they are."""
    patience: int | None = Field(None, ge=1)
    """End the search after this many trials with no new best score. A paused trial counts by the
    share of its epochs that it has trained."""
    sampler: Literal["tpe", "prior", "random", "grid", "gp"] = "prior"
    """The algorithm that proposes trials. `prior` begins near the config's own values, and works
    well with `asha`."""
    pruner: Literal["median", "asha", "hyperband", "none"] = "asha"
    """The algorithm that stops unpromising trials early. `asha` pauses trials, and continues the
    best of them."""
    max_parameters: int | None = Field(None, ge=1)
    """Never propose a model with more parameters than this."""
    second_objective: Literal["parameters", "seconds"] | None = None
    """A cost to minimise beside the score. The result is a Pareto front."""
    confirm_top: int = Field(2, ge=0)
    """After the search, rerun this many of the best configs, and the default, on fresh seeds. The
    default is 0 for a space that has `seed`."""
    confirm_seeds: int = Field(3, ge=2)
    """Fresh seeds for each confirmed config."""
    prefer: Literal["best", "smallest"] = "best"
    """Which confirmed config wins: the best, or the smallest within `sweep.tolerance` of it."""
    tolerance: float = Field(TOLERANCE, ge=0, lt=1)
    """With `sweep.prefer=smallest`, the share of the best mean score that a smaller config may
    lose."""
    control: bool = False
    """After confirmation, tune and train a plain transformer of the winner's size."""
    keep_weights: int = Field(5, ge=1)
    """Keep the weights of this many of the best trials. A grid over `seed` keeps all."""
    cpus_per_trial: float = Field(1, ge=0.01)
    """CPUs that Ray reserves for each trial, or for each of its `train.workers`."""
    gpus_per_trial: float | None = Field(None, ge=0)
    """GPUs for each trial; 0.25 packs four on one. The default is 1 if the cluster has any."""
    span_nodes: bool = False
    """Let a trial's `train.workers` be on several nodes. The connections between them are not
    authenticated."""
    parallel: int | None = Field(None, ge=1)
    """The number of trials that run at once. The default is as many as fit on the cluster at each
    moment."""

    @model_validator(mode="before")
    @classmethod
    def _has_own_seeds(cls, given: Any) -> Any:
        is_seeded = isinstance(given, dict) and "seed" in (given.get("space") or ())
        return {"confirm_top": 0} | given if is_seeded else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.trials is None and self.time is None and self.sampler != "grid":
            raise ValueError("trials cannot be null unless sweep.time is set")
        if self.ablate and (list(self.space) != ["seed"] or self.sampler != "grid"):
            raise ValueError("ablate needs the grid sampler, and a space that holds only seed")
        if self.control and not self.confirm_top:
            raise ValueError("control follows confirmation, so it needs sweep.confirm_top")
        if self.prefer == "smallest" and not self.confirm_top:
            raise ValueError("prefer=smallest compares seeds, so it needs sweep.confirm_top")
        if self.gpus_per_trial and self.gpus_per_trial > 1:
            raise ValueError("gpus_per_trial cannot exceed 1: set train.workers to use more GPUs")
        return self

    @property
    def is_seeded_grid(self) -> bool:
        """Whether it trains each of its configs on each of some seeds, as an ablation does."""
        return self.sampler == "grid" and "seed" in self.space

    @property
    def seconds(self) -> float | None:
        return None if self.time is None else seconds_in(self.time)


def seconds_in(duration: str) -> float:
    """`duration` matches `DURATION`."""
    parts = re.findall(r"([\d.]+)(\w)", duration)
    return sum(float(number) * _UNITS[unit] for number, unit in parts)
