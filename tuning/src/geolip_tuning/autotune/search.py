"""Where a search starts and how far it ranges. `docs/autotune.md` has the reasons."""

from typing import Any

from geolip_experiments.config import Config, Settings, flatten
from geolip_tuning.autotune.sizes import CARD, GEOMETRY

RANGES = dict(zip(GEOMETRY, ((4, 128), (4, 256), (1, 8), (4, 32)), strict=True))
SMALL: Settings = dict(zip(GEOMETRY, (8, 8, 2, 8), strict=True))
RATE = 5e-3  # at a width of 32
# A read-out needs far more anchors, and its compartments have no width.
READOUT_RANGES = dict(zip(GEOMETRY[:3], ((16, 2048), (8, 128), (1, 8)), strict=True))
LARGE_READOUT: Settings = {"model.n_anchors": 1536, "model.manifold_dim": 96, "train.lr": 5e-3}
ATTENTION, ATTENTIONS = "model.attention", ("softmax", "anchor")


def default_geometry(preset: Config) -> Settings:
    """What the search must beat: the card's geometry or, for a read-out, the preset's own."""
    return {key: flatten(preset)[key] for key in GEOMETRY} if _is_readout(preset) else CARD


def learning_rate(preset: Config, width: int) -> float:
    if _is_readout(preset):
        return preset.train.lr
    return _rounded(max(RATE * 32, preset.train.lr * preset.model.d_model) / width)


def first_config(preset: Config, width: int) -> Settings:
    """The preset's own geometry, at this width."""
    own = flatten(preset)
    return {key: own[key] for key in GEOMETRY} | {"train.lr": learning_rate(preset, width)}


def search_space(preset: Config, width: int, attention: bool) -> dict[str, Any]:
    space: dict[str, Any] = {}
    if not _is_readout(preset):
        space |= {ATTENTION: list(ATTENTIONS)} if attention else {}
        space["model.d_model"] = [width // 2, width]
    first: dict[str, Any] = first_config(preset, width)
    for key, (low, high) in (READOUT_RANGES if _is_readout(preset) else RANGES).items():
        space[key] = {"low": min(low, first[key]), "high": max(high, 2 * first[key]), "log": True}
    low_rate, high_rate = _rounded(first["train.lr"] / 3), _rounded(first["train.lr"] * 3)
    return space | {"train.lr": {"low": low_rate, "high": high_rate, "log": True}}


def starts(preset: Config, width: int, attention: bool) -> list[Settings]:
    """The first config, and then each other kind of model once, which is trained whole."""
    first = first_config(preset, width)
    other = next(kind for kind in ATTENTIONS if kind != preset.model.attention)
    small = SMALL | {"model.d_model": width // 2, "train.lr": learning_rate(preset, width * 3 // 4)}
    changes: list[Settings] = [small, {ATTENTION: other} if attention else {}]
    if _is_readout(preset):
        changes = [LARGE_READOUT]
    return [first, *(first | change for change in changes if change)]


def _is_readout(preset: Config) -> bool:
    return preset.model.architecture == "readout"


def _rounded(rate: float) -> float:
    return float(f"{rate:.2g}")
