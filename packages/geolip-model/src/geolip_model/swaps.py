"""Which parts of a model are not the ones that its settings would build."""

from typing import Any

from torch import nn

from geolip_model.layers.parts import Parts
from geolip_model.storage import eager_key


def swapped_parts(model: Parts, standard: Parts) -> dict[str, str]:
    """The class of each swapped part, by its path, such as `layer_0.compose`."""
    swaps: dict[str, str] = {}
    for key in model.keys():  # noqa: SIM118
        part = getattr(model[key], "_orig_mod", model[key])
        built: Any = standard[key] if key in standard else None  # noqa: SIM401
        if isinstance(part, Parts) and type(part) is type(built) and part.keys() == built.keys():
            swaps |= {f"{key}.{path}": kind for path, kind in swapped_parts(part, built).items()}
        elif built is None or _outline(part) != _outline(built):
            swaps[key] = f"{type(part).__module__}.{type(part).__qualname__}"
    return swaps


def _outline(module: nn.Module) -> object:
    """Its classes, their plain settings such as a number of heads, and its tensors' shapes."""
    classes = [
        (
            type(part),
            {
                k: v
                for k, v in vars(part).items()
                if isinstance(v, int) and k[0] != "_" and k != "training"
            },
        )
        for part in module.modules()
        if not hasattr(part, "_orig_mod")
    ]
    return classes, {eager_key(key): value.shape for key, value in module.state_dict().items()}
