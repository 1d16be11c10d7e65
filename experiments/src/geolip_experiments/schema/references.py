"""The settings that name a user's class, as `MODULE:CLASS`."""

from collections.abc import Iterator
from typing import Any

from geolip_experiments.schema.tree import CLASS_MAPS, Config


def names_a_class(key: str) -> bool:
    """Whether `key` is an entry of one of `CLASS_MAPS`, as `model.parts.compose` is."""
    return key.startswith(tuple(f"{name}." for name in CLASS_MAPS))


def own_classes(config: Config) -> dict[str, str]:
    """The parts, losses, metrics and probes of one run, by key."""
    maps = config.model.parts, config.loss.terms, config.train.metrics, config.train.probes
    pairs = zip(CLASS_MAPS, maps, strict=True)
    return {f"{name}.{key}": value for name, entries in pairs for key, value in entries.items()}


def references(config: Config) -> list[tuple[str, str]]:
    """Each key and class of the user's that this config or its sweep may use, the task too."""
    own = [("task", config.task)] * (":" in config.task) + list(own_classes(config).items())
    swept = (pair for pair in _swept(config) if names_a_class(pair[0]) and isinstance(pair[1], str))
    return list(dict.fromkeys([*own, *swept]))


def modules_of(config: Config) -> list[str]:
    return list(dict.fromkeys(reference.partition(":")[0] for _, reference in references(config)))


def _swept(config: Config) -> Iterator[tuple[str, Any]]:
    for key, span in config.sweep.space.items():
        yield from ((key, choice) for choice in span.choices or ())
    for settings in (*config.sweep.start, *config.sweep.ablate):
        yield from settings.items()
