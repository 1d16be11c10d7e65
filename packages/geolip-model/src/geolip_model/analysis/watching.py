"""Seeing into a model's layers as it runs, whatever wraps it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from geolip_model.conv import ConvGeometricBackbone
from geolip_model.layers.layer import GeoState
from geolip_model.layers.readout import ReadoutLayer
from geolip_model.stack import Stack


class LayerCall(NamedTuple):
    """One call of one layer."""

    depth: int
    layer: Any
    input: Tensor
    output: Tensor
    state: GeoState
    """Empty for a plain layer."""
    padding: Tensor | None


def layers_of(module: nn.Module) -> list[nn.Module]:
    """The layers of each of our models within `module`, in order. Read-outs come last."""
    models = (part for part in module.modules() if isinstance(part, Stack | ConvGeometricBackbone))
    readouts = [part for part in module.modules() if isinstance(part, ReadoutLayer)]
    return [*(layer for model in models for layer in model.layers), *readouts]


def geometric_layers(module: nn.Module) -> dict[int, Any]:
    """Those with a constellation, by depth."""
    return {i: layer for i, layer in enumerate(layers_of(module)) if hasattr(layer, "observer")}


@contextmanager
def watch(module: nn.Module) -> Iterator[list[LayerCall]]:
    """A list that gains a `LayerCall` whenever a layer within `module` is called."""
    calls: list[LayerCall] = []

    def keep(depth: int, layer: nn.Module, args: tuple[Any, ...], result: Any) -> None:
        output, state = result if isinstance(result, tuple) else (result, {})
        padding = args[1].padding if len(args) > 1 else None
        calls.append(LayerCall(depth, layer, args[0], output, state, padding))

    with ExitStack() as hooks:
        for depth, layer in enumerate(layers_of(module)):
            hooks.enter_context(layer.register_forward_hook(partial(keep, depth)))
        yield calls


def representations(calls: list[LayerCall]) -> list[Tensor]:
    """What each layer made of the positions. For a read-out alone, that is their embeddings."""
    outputs = [call.output for call in calls if not isinstance(call.layer, ReadoutLayer)]
    return outputs or [call.state["embedding"] for call in calls]
