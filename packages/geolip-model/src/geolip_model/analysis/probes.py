"""Probing a model: one undisturbing pass, summarised layer by layer."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from geolip_model.analysis.routing import collisions
from geolip_model.analysis.summaries import summarise
from geolip_model.analysis.watching import geometric_layers
from geolip_model.geometry.numerics import widen
from geolip_model.layers.context import FiLMLayer, PositionGeometricContext
from geolip_model.layers.layer import GeoState
from geolip_model.layers.quaternion import QuaternionCompose

_FIELDS = ("embedding", "nearest", "bridge", "content", "geometric", "keys", "points")


def probe(module: nn.Module, /, *args: Any, **kwargs: Any) -> dict[str, float]:
    """Run `module(*args, **kwargs)` once, and return statistics keyed `STAT.LAYER`.

    `module` is, or contains, a geometric model; if it holds several, their layers are numbered on.
    Padded positions are left out. Training is not disturbed: the pass is in eval mode without
    gradients, and the modes and random state are put back.
    """
    return summarise_all(module, observe(module, *args, **kwargs))


def observe(module: nn.Module, /, *args: Any, **kwargs: Any) -> dict[int, GeoState]:
    """What each geometric layer did, by depth, with a row for each real position."""
    layers = geometric_layers(module)
    if not layers:
        return {}
    with undisturbed(module), torch.no_grad(), ExitStack() as hooks:
        records = {i: hooks.enter_context(_recording(layer)) for i, layer in layers.items()}
        module(*args, **kwargs)
    rows = {i: {k: torch.cat(v) for k, v in record.items()} for i, record in records.items()}
    return {i: state for i, state in rows.items() if len(state.get("embedding", ()))}


def summarise_all(module: nn.Module, observed: dict[int, GeoState]) -> dict[str, float]:
    layers = geometric_layers(module)
    return {
        f"{name}.{depth}": float(value)
        for depth, rows in observed.items()
        for name, value in summarise(rows, getattr(layers[depth].observer, "anchors", None))
    }


def gradient_norms(module: nn.Module, loss: Tensor) -> dict[str, float]:
    """The norm of the gradient of `loss` in each part, as `grad_PART.LAYER`. No `.grad` changes."""
    owners = {
        parameter: f"grad_{name.partition('.')[0]}.{depth}"
        for depth, layer in geometric_layers(module).items()
        for name, parameter in layer.named_parameters()
        if parameter.requires_grad
    }
    gradients = torch.autograd.grad(loss, list(owners), allow_unused=True) if owners else ()
    parts = defaultdict(list)
    for key, gradient in zip(owners.values(), gradients, strict=True):
        if gradient is not None:
            parts[key].append(gradient)
    return {key: float(nn.utils.get_total_norm(members)) for key, members in parts.items()}


@contextmanager
def undisturbed(module: nn.Module) -> Iterator[None]:
    """Eval mode and eager execution, after which the modes and random state are put back."""
    modes = {part: part.training for part in module.modules()}
    gpus = {p.device.index for p in module.parameters() if p.is_cuda}
    # Compiled code does not see hooks that were added after it was traced.
    with torch.random.fork_rng(gpus), torch.compiler.set_stance("force_eager"):
        try:
            module.eval()
            yield
        finally:
            for part, training in modes.items():
                part.training = training


@contextmanager
def _recording(layer: Any) -> Iterator[dict[str, list[Tensor]]]:
    """Collect rows of the state, and of what the layer's parts took and gave."""
    record: dict[str, list[Tensor]] = defaultdict(list)
    calls: dict[nn.Module, tuple[Any, Tensor]] = {}
    films = [part for part in layer.modules() if isinstance(part, FiLMLayer)]
    gate, compose, context = (getattr(layer, key, None) for key in ("gate", "compose", "context"))

    def keep(_: nn.Module, args: tuple[Any, ...], result: tuple[Tensor, GeoState]) -> None:
        output, state = result
        padding = args[1].padding if len(args) > 1 else None

        def real(value: Tensor) -> Tensor:
            return value.flatten(0, 1) if padding is None else value[~padding]

        fields = {key: state[key] for key in _FIELDS if key in state}
        if gate is None:  # a read-out, whose output is one for each row
            record["output"].append(output)
        else:
            fields["gate"] = calls[gate][1]
            fields["output"] = output if output.ndim == 3 else output.mean((2, 3))[:, None]
        if "keys" in state:
            fields["collisions"] = collisions(state["keys"], layer.observer.anchors, padding)
        if isinstance(compose, QuaternionCompose):
            fields["arm_shares"] = compose.arms(*calls[compose][0][:2]).square().mean(-1)
        if ran := [calls[film] for film in films if film in calls]:
            fields["film"] = torch.stack([_change(taken[0], given) for taken, given in ran], -1)
        if isinstance(context, PositionGeometricContext) and context.history is not None:
            (seen, residual), given = calls[context]
            if residual is not None:
                blurred = context.forward(seen, real(residual).mean(0).expand_as(residual))
                fields["residual"] = _change(given, blurred)
        for key, value in fields.items():
            record[key].append(real(value))

    def note(part: nn.Module, args: Any, output: Tensor) -> None:
        calls[part] = args, output

    with ExitStack() as hooks:
        for part in (gate, compose, context, *films):
            if part is not None:
                hooks.enter_context(part.register_forward_hook(note))
        hooks.enter_context(layer.register_forward_hook(keep))
        yield record


def _change(before: Tensor, after: Tensor) -> Tensor:
    """|after − before| / |before| at each position."""
    return widen(after - before).norm(dim=-1) / widen(before).norm(dim=-1).clamp_min(1e-12)
