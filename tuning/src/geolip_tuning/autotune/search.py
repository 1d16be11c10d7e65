"""Where a search starts and how far it ranges. `docs/autotune.md` has the evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from geolip_experiments.config import Settings
from geolip_tuning.autotune.profile import Profile

START: Settings = {
    "model.n_anchors": 16,
    "model.manifold_dim": 16,
    "model.n_comp": 4,
    "model.d_comp": 8,
}
RANGES = {
    "model.n_anchors": (4, 64),
    "model.manifold_dim": (4, 128),
    "model.n_comp": (1, 8),
    "model.d_comp": (4, 16),
}
RATE = 5e-3  # at a width of 32
NEAR = 3  # the most distance between profiles that counts as similar
REMEMBERED = 2


@dataclass(frozen=True)
class WarmStart:
    """The winner of an earlier sweep."""

    name: str
    distance: float
    settings: Settings


def learning_rate(width: int) -> float:
    return _rounded(RATE * 32 / width)


def search_space(width: int) -> dict[str, Any]:
    rate = learning_rate(width)
    ranges = RANGES | {"train.lr": (_rounded(rate / 3), _rounded(rate * 3))}
    return {key: {"low": low, "high": high, "log": True} for key, (low, high) in ranges.items()}


def starts(width: int, warm_starts: Sequence[WarmStart]) -> list[Settings]:
    """The proposal, and then what won before, brought within the ranges."""
    configs: list[Settings] = [START | {"train.lr": learning_rate(width)}]
    for earlier in warm_starts:
        old: dict[str, Any] = dict(earlier.settings)
        old["train.lr"] = _rounded(old["train.lr"] * old["model.d_model"] / width)
        spans = search_space(width).items()
        config = {key: min(max(old[key], span["low"]), span["high"]) for key, span in spans}
        if config not in configs:
            configs.append(config)
    return configs


def nearest(profile: Profile, others: Sequence[Profile]) -> list[tuple[int, float]]:
    """The places in `others` of those like `profile`, with their distances, nearest first."""
    distances = sorted(enumerate(map(profile.distance, others)), key=lambda pair: pair[1])
    return [(place, distance) for place, distance in distances if distance <= NEAR]


def _rounded(rate: float) -> float:
    return float(f"{rate:.2g}")
