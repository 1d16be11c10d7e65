"""Configs of format 1. This module imports no torch."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

READER = 3
LABELLED = ("images", "sequences", "table", "text")
# Format 1 gave all of these to every task, so a user's stored task may read any of them.
SHARED_KEYS: dict[str, dict[str, Any]] = {
    "data": {
        **dict.fromkeys(("label_column", "separator", "header", "target", "split_column")),
        **dict.fromkeys(("group_column", "missing_labels", "image_size", "stream", "text_column")),
        **{"shift": 0, "flip": False, "cutout": 0, "classes": "top", "ignore_columns": []},
        **{"max_length": 128, "vocab_size": 20_000, "drop_tokens": 0},
        **{"encoder": "facebook/esm2_t6_8M_UR50D", "marginals": "masked"},
        **{"fasta": None, "offset": 0},
    },
    "predict": {"length": 200, "temperature": 0.8, "seed": 0},
}
_OWN_KEYS = {
    "protein": {"label_column", "separator", "header", "encoder", "marginals", "fasta", "offset"},
    "language": {"max_length", "length", "temperature", "seed"},
    **dict.fromkeys(LABELLED, set(SHARED_KEYS["data"]) - {"marginals", "fasta", "offset"}),
}


def migrated(settings: dict[str, Any]) -> dict[str, Any]:
    """Dotted settings in today's format. Only a stored config spells out every key."""
    spelled = {"task", "seed", "data.split_seed", "data.vocab_size", "train.clip"}
    if settings.get("format") != 1 or not spelled <= set(settings):
        return settings
    task, settings = str(settings["task"]), {"data.reader": 1} | settings
    if task in LABELLED:  # where the name of an ESM-2 meant no encoder
        is_esm = "esm2" in Path(str(encoder := settings.get("data.encoder"))).name.lower()
        settings["data.encoder"] = encoder if task in ("text", "images") and not is_esm else None
        settings["data.classes"] = _unless_top(settings.get("data.classes"))
    own = _OWN_KEYS.get(task, set())
    foreign = {f"{name}.{key}" for name, keys in SHARED_KEYS.items() for key in keys.keys() - own}
    return {key: value for key, value in settings.items() if ":" in task or key not in foreign}


def as_begun(settings: Mapping[str, Any], reader: int, keys: Collection[str]) -> dict[str, Any]:
    """The dotted settings of a run that began under this `reader`. Its task declares `keys`."""
    foreign = {k for k in settings if k.startswith(("data.", "predict.")) and k not in keys}
    kept = {k: v for k, v in settings.items() if reader < READER or k not in foreign}
    if reader < READER and settings["task"] in LABELLED:
        kept["data.classes"] = _unless_top(kept["data.classes"])
    return kept | {"data.reader": reader}


def is_of_earlier_preset(preset: object, stored: Any) -> bool:
    """Whether a sweep began when this preset was a transformer on its encoder's last layer."""
    is_encoded = stored.task in ("text", "images") and stored.data.encoder
    is_earlier = bool(is_encoded) and stored.data.reader < READER
    return is_earlier and preset == f"{stored.task}-pretrained"


def search_as_begun(stored: Any) -> dict[str, Any]:
    """An earlier release's sweep had other defaults, which the same command must not change."""
    keys = ("sampler", "pruner", "confirm_top") if stored.data.reader < READER else ()
    return {f"sweep.{key}": getattr(stored.sweep, key) for key in keys}


def had_budget(tag: object, seconds: float) -> bool:
    """By the tag that autotune gave a sweep, which in release 0.1 was a digest."""
    return isinstance(tag, str) or tag == seconds


def _unless_top(classes: str | None) -> str | None:
    """`top` was the default, so it may never have been chosen."""
    return None if classes == "top" else classes
