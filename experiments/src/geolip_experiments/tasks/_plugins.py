"""A user's parts, losses, metrics and probes, which any task can take."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from geolip_experiments.errors import UserError, did_you_mean
from geolip_experiments.schema import Config, own_classes
from geolip_experiments.user_code.running import find_class
from geolip_model import build_transformer
from geolip_model.layers import Parts

Wrap = Callable[[str, nn.Module, nn.Module], nn.Module]  # from a setting, its part and the built-in


class Plugins:
    """The classes that a config names beside its task."""

    def __init__(self, config: Config) -> None:
        self.config, self.references = config, own_classes(config)
        self.classes = {k: find_class(k, each, config.code) for k, each in self.references.items()}

    @property
    def capturable(self) -> bool:
        """Whether all that runs in a step has promised what `Task.capturable` does."""
        in_step = [*self._under("model.parts").values(), *self._under("loss.terms").values()]
        return all(getattr(self.classes[key], "capturable", False) for key in in_step)

    @property
    def goals(self) -> dict[str, bool]:
        """Whether higher is better, for each metric."""
        goals: dict[str, Any] = {}
        for name, key in self._under("train.metrics").items():
            goals[name] = getattr(self.classes[key], "higher_is_better", None)
            if not isinstance(goals[name], bool):
                raise UserError(f"{self.named(key)} should set higher_is_better to True or False.")
        return goals

    def named(self, key: str) -> str:
        return f"{key}={self.references[key]}"

    def swap_parts(self, network: nn.Module, wrap: Wrap | None = None) -> nn.Module:
        """`compose` names that part of every layer, and `layer_0.compose` that of one."""
        if not (wanted := self._under("model.parts")):
            return network
        places = _places(network)
        for name, key in wanted.items():
            if not any(_matches(name, path) for path in places):
                self._refuse_unless_control(name, key, places)
        for path, (owner, slot) in reversed(places.items()):  # a layer's parts before the layer
            if names := [name for name in wanted if _matches(name, path)]:
                key, built_in = wanted[max(names, key=len)], owner[slot]
                part = self._built(key, "built_in, config", built_in)
                _stand_in(self.named(key), part, built_in)
                owner[slot] = wrap(self.named(key), part, built_in) if wrap else part
        return network

    def terms(self, outputs: Any, batch: Any, layers: Any) -> dict[str, Tensor]:
        return self._called("loss.terms", outputs, batch, layers)

    def metrics(self, outputs: Tensor, truth: Tensor) -> dict[str, float]:
        return {k: v.item() for k, v in self._called("train.metrics", outputs, truth).items()}

    def probes(self, layer: Any) -> dict[str, float]:
        return {k: v.item() for k, v in self._called("train.probes", layer).items()}

    def _under(self, section: str) -> dict[str, str]:
        """The keys of one map, by their own names."""
        return {k.removeprefix(f"{section}."): k for k in self.classes if k.startswith(section)}

    @cached_property
    def _measures(self) -> dict[str, Any]:
        keys = (key for key in self.classes if not key.startswith("model."))
        built = {key: self._built(key, "config") for key in keys}
        for key, each in built.items():
            if isinstance(each, nn.Module) and list(each.parameters()):
                raise UserError(f"{self.named(key)} has weights, which only a part can learn.")
        return built

    def _called(self, section: str, *given: Any) -> dict[str, Tensor]:
        found = {}
        for name, key in self._under(section).items():
            if isinstance(each := self._measures[key], nn.Module) and torch.is_tensor(given[0]):
                each.to(given[0].device)
            with blaming(self.named(key)):
                found[name] = torch.as_tensor(each(*given))
            if found[name].ndim:
                shape = tuple(found[name].shape)
                raise UserError(f"{self.named(key)} should give one number, not the shape {shape}.")
        return found

    def _built(self, key: str, signature: str, *given: Any) -> Any:
        kind = self.classes[key]
        takes_nothing = kind.__init__ in (object.__init__, nn.Module.__init__)  # type: ignore[misc]
        try:
            arguments = () if takes_nothing else (*given, self.config)
            inspect.signature(kind).bind(*arguments)
        except TypeError:
            call = f"{kind.__name__}({signature})"
            raise UserError(
                f"{self.named(key)} is built as {call}, which it cannot take."
            ) from None
        with blaming(self.named(key)):
            return kind(*arguments)

    def _refuse_unless_control(self, name: str, key: str, places: dict[str, Any]) -> None:
        """The plain control of a model with a geometric part simply lacks that part."""
        if self.config.model.architecture == "plain":
            with torch.device("meta"):
                geometric = build_transformer(replace(self.config.model, architecture="geometric"))
            if any(_matches(name, path) for path in _places(geometric)):
                return
        slots = dict.fromkeys(slot for _, slot in places.values())
        raise UserError(
            f"{key}: this model has no such part.{did_you_mean(name, [*slots, *places])} "
            f"Its parts are {', '.join(slots)}."
        )


@contextmanager
def blaming(setting: str) -> Iterator[None]:
    """Say whose error it is. One of memory or of the device is nobody's."""
    try:
        yield
    except (UserError, MemoryError, torch.OutOfMemoryError, torch.AcceleratorError):
        raise
    except Exception as error:
        raise UserError(f"{setting} raised {type(error).__name__}: {error}") from error


def _stand_in(setting: str, part: Any, built_in: nn.Module) -> None:
    """Probes, losses and explanations look inside a part, so a wrapper shows what it wraps."""
    if not isinstance(part, nn.Module):
        raise UserError(f"{setting} should be a torch.nn.Module.")
    if built_in in part.modules():
        inner = dict(built_in.named_children()) | dict(built_in.named_parameters(recurse=False))
        vars(part).update({name: each for name, each in inner.items() if not hasattr(part, name)})
    for name in ("anchors", "observer"):
        if hasattr(built_in, name) and not hasattr(part, name):
            raise UserError(f"{setting} replaces a part that has `{name}`, so it needs that too.")


def _places(network: nn.Module) -> dict[str, tuple[Parts, str]]:
    """Each part's owner and bracket key, by its path in the network."""
    return {
        f"{path}.{slot}".lstrip("."): (owner, slot)
        for path, owner in network.named_modules()
        if isinstance(owner, Parts)
        for slot in owner.keys()  # noqa: SIM118
    }


def _matches(name: str, path: str) -> bool:
    return f".{path}".endswith(f".{name}")
