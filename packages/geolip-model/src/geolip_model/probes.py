"""Statistics of what a geometric transformer's layers do to a batch."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_model.layer import GeoState
from geolip_model.plain import PlainLayer
from geolip_model.watching import layers_of, watch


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
    layers = [layer for layer in layers_of(module) if not isinstance(layer, PlainLayer)]
    if not layers:
        return {}

    gates: list[Tensor] = []
    with _undisturbed(module), watch(module) as sightings, ExitStack() as hooks:
        for layer in layers:
            gate = layer.get_submodule("gate")
            hooks.enter_context(gate.register_forward_hook(lambda *call: gates.append(call[-1])))
        module(*args, **kwargs)

    records: dict[int, dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
    for seen, opening in zip([seen for seen in sightings if seen.state], gates, strict=True):
        for field, value in dict(seen.state, gate=opening).items():
            rows = value.flatten(0, 1) if seen.padding is None else value[~seen.padding]
            records[seen.depth][field].append(rows)

    results: dict[str, float] = {}
    for depth, record in records.items():
        state = {field: torch.cat(rows) for field, rows in record.items()}
        statistics = _STATISTICS if "content" in state else _STATISTICS[1:]
        if len(state["nearest"]):
            results |= {f"{stat.__name__}.{depth}": float(stat(state)) for stat in statistics}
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
