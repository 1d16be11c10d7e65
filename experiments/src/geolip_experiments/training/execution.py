"""How a run's steps execute: eagerly, replayed as a CUDA graph, or compiled as well."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import nn

from geolip_experiments.schema.tree import TrainConfig
from geolip_model import ConvSVD
from geolip_model.analysis import layers_of

# In steps, and not by the clock, so that a config always trains the same way.
REPLAY_FROM = 10
COMPILE_FROM = 5000


class Execution(NamedTuple):
    """Whether steps are compiled, and whether they are replayed as a graph."""

    compile: bool
    replay: bool
    notice: str = ""
    """Why it is less than was wanted."""


def choose(train: TrainConfig, device: torch.device, steps: int, capturable: bool) -> Execution:
    """`steps` is the length of the whole run, and `capturable` is the task's word."""
    wanted, cuda = train.execution, device.type == "cuda"
    if train.workers > 1:
        asked = wanted in ("graph", "compile")
        return Execution(False, False, "Training eagerly, as several workers do." if asked else "")
    if wanted == "auto":
        wanted = "compile" if steps >= COMPILE_FROM else "graph"
        wanted = wanted if cuda and capturable and steps >= REPLAY_FROM else "eager"
    if wanted == "graph" and not (cuda and capturable):
        cause = "this task's steps are not all alike" if cuda else "only CUDA can replay a graph"
        return Execution(False, False, f"Training eagerly: {cause}.")
    replay = cuda and capturable and wanted != "eager"
    if wanted == "compile" and not can_compile(device):
        needs = "a C compiler and Triton" if cuda else "a C++ compiler"
        return Execution(False, replay, f"Training without compilation, which needs {needs}.")
    return Execution(wanted == "compile", replay)


@cache
def can_compile(device: torch.device) -> bool:
    try:
        torch.compile(lambda x: x.sin() + 1, options=_options())(torch.ones(8, device=device))
    except RuntimeError:
        return False
    return True


def _options() -> dict[str, Any]:
    """Left alone, the compiler of every trial would start a worker for each core of the machine."""
    return {"compile_threads": torch.get_num_threads()}


class CompiledParts:
    """A network's layers and image stem, each compiled alone. Layers that are alike share code.

    They apply only within `applied`, so other batch sizes, scoring and probes never recompile.
    Only `forward` is compiled, which leaves hooks working.
    """

    def __init__(self, network: nn.Module) -> None:
        torch.compiler.reset()  # or earlier trials' shapes would use up the limit on recompiles
        stems = [part for part in network.modules() if isinstance(part, ConvSVD)]
        self._forwards = {
            part: torch.compile(part.forward, dynamic=False, options=_options())
            for part in (*stems, *layers_of(network))
        }

    @contextmanager
    def applied(self) -> Iterator[None]:
        for part, forward in self._forwards.items():
            part.forward = forward
        try:
            # The balancer's levels and layers that differ make more variants than the usual limit.
            # Backward passes run outside autocast, which the compiler must be told.
            with (
                torch._dynamo.config.patch(recompile_limit=64),
                torch._functorch.config.patch(backward_pass_autocast="off"),
            ):
                yield
        finally:
            for part in self._forwards:
                del part.forward
