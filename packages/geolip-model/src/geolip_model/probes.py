"""Statistics of what a geometric transformer's layers do to a batch."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_model.layer import GeoState
from geolip_model.transformer import GeometricTransformer


def stream_agreement(state: GeoState) -> Tensor:
    """The mean cosine between the two streams' outputs."""
    return F.cosine_similarity(state["content"].float(), state["geometric"].float(), dim=-1).mean()


def anchor_entropy(state: GeoState) -> Tensor:
    """−Σ u log u, where u is the share of positions that are nearest to each anchor."""
    return torch.special.entr(state["nearest"].bincount() / len(state["nearest"])).sum()


def active_anchors(state: GeoState) -> Tensor:
    """How many anchors are the nearest to at least one position."""
    return state["nearest"].bincount().count_nonzero()


def gate_opening(state: GeoState) -> Tensor:
    """The mean of the gate: at 0 a layer passes its input on, and at 1 it replaces it."""
    return state["gate"].float().mean()


# Each takes a layer's state and gate at the real positions, one row per position.
_STATISTICS: list[Callable[[GeoState], Tensor]] = [
    stream_agreement,
    anchor_entropy,
    active_anchors,
    gate_opening,
]


def probe(module: nn.Module, /, *args: Any, **kwargs: Any) -> dict[str, float]:
    """Run `module(*args, **kwargs)` once, and return statistics keyed `STAT.LAYER`.

    `module` is, or contains, a `GeometricTransformer`; if it holds several, their layers are
    numbered on. Padded positions are left out. Training is not disturbed: the pass is in eval
    mode without gradients, and the modes and random state are put back.
    """
    stacks = [part for part in module.modules() if isinstance(part, GeometricTransformer)]
    layers = [layer for stack in stacks for layer in stack.layers]
    if not layers:
        return {}

    with _undisturbed(module), ExitStack() as hooks:
        records = [hooks.enter_context(_recording(layer)) for layer in layers]
        module(*args, **kwargs)

    results: dict[str, float] = {}
    for index, record in enumerate(records):
        state = {field: torch.cat(rows) for field, rows in record.items()}
        if state and len(state["nearest"]):
            results |= {f"{stat.__name__}.{index}": float(stat(state)) for stat in _STATISTICS}
    return results


@contextmanager
def _undisturbed(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    gpus = {p.device.index for p in module.parameters() if p.is_cuda}
    # Compiled code does not see hooks that were added after it was traced.
    with torch.no_grad(), torch.random.fork_rng(gpus), torch.compiler.set_stance("force_eager"):
        try:
            module.eval()
            yield
        finally:
            for part, training in modes.items():
                part.training = training


@contextmanager
def _recording(layer: nn.Module) -> Iterator[dict[str, list[Tensor]]]:
    """Collect the state and the gate at real positions, from each call of `layer`."""
    record: dict[str, list[Tensor]] = defaultdict(list)
    gates: list[Tensor] = []

    def keep(_: nn.Module, args: tuple[Any, ...], output: tuple[Tensor, GeoState]) -> None:
        padding = args[1].padding
        for field, value in dict(output[1], gate=gates.pop()).items():
            record[field].append(value.flatten(0, 1) if padding is None else value[~padding])

    gate = layer.get_submodule("gate")
    with (
        gate.register_forward_hook(lambda _, args, opening: gates.append(opening)),
        layer.register_forward_hook(keep),
    ):
        yield record
