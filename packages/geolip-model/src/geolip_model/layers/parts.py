"""Bracket access to a module's parts."""

from typing import Any

from torch import nn


class Parts(nn.Module):
    """A module whose parts are read with `module["key"]` and swapped by assigning to it."""

    @property
    def layers(self) -> list[nn.Module]:
        """The parts `layer_0`, `layer_1`…, in order."""
        return [self[key] for key in self._modules if key.startswith("layer_")]

    def keys(self) -> list[str]:
        return list(self._modules)

    def __contains__(self, key: object) -> bool:
        return key in self._modules

    def __getitem__(self, key: str) -> Any:
        self._require(key)
        return self._modules[key]

    def __setitem__(self, key: str, part: nn.Module) -> None:
        self._require(key)
        if not isinstance(part, nn.Module):
            raise TypeError(f"{key!r} must be a torch.nn.Module, not {type(part).__name__}")
        self.add_module(key, part)

    def _require(self, key: str) -> None:
        if key not in self:
            raise KeyError(f"no part named {key!r}; the parts are {', '.join(self.keys())}")
