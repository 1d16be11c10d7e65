"""The read-out and its controls, as rivals that train in the same loop on the same states.

Each control that stands in the read-out's place gets all that helps it: the same dropout, the
squared ReLU, a head that starts at zero, and compartments that train as an ensemble.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn

from geolip_data import Dataset
from geolip_experiments.config import Config, Settings, override
from geolip_experiments.predictor import Predictor
from geolip_experiments.training.loop import Trainer
from geolip_model import ModelConfig
from geolip_model.layers import ReadoutLayer


class Pooling(nn.Module):
    """The mean token, for a linear model."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.dropout, self.n_comp = nn.Dropout(config.dropout), config.n_comp

    def forward(self, x: Tensor, mask: Any) -> tuple[Tensor, dict[str, Tensor]]:
        if self.training:
            x = x * self.dropout(x.new_ones(len(x), 1, x.shape[2]))
        return self.pool(x, mask.padding[..., None]), {}

    def pool(self, x: Tensor, padding: Tensor) -> Tensor:
        return x.masked_fill(padding, 0).sum(1) / (~padding).sum(1)

    def activated(self, x: Tensor) -> Tensor:
        return x.relu().square() / (2 * self.n_comp**0.5)


class FullRank(Pooling):
    """A layer on each token, and then the maximum."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.linear = nn.Linear(config.d_model, config.n_anchors)

    def pool(self, x: Tensor, padding: Tensor) -> Tensor:
        return self.activated(self.linear(x).sub_(1e4 * padding).max(1).values)


class LowRank(Pooling):
    """The read-out without its spheres: as many weights, and nothing scaled to unit length."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        hand, rank = config.n_anchors // config.n_comp, config.manifold_dim
        self.down = nn.Linear(config.d_model, config.n_comp * rank)
        self.up = nn.Parameter(torch.randn(config.n_comp, rank, hand) / rank**0.5)

    def pool(self, x: Tensor, padding: Tensor) -> Tensor:
        low = self.down(x).view(-1, *self.up.shape[:2]).transpose(0, 1)
        units = (low @ self.up).unflatten(1, x.shape[:2]).sub_(1e4 * padding)
        return self.activated(units.max(2).values.permute(1, 2, 0).flatten(1))


class Attention(Pooling):
    """Each compartment has eight learned queries, which each pool some of a layer's units."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.scores = nn.Linear(config.d_model, 8 * config.n_comp)
        self.values = nn.Linear(config.d_model, config.n_anchors)

    def pool(self, x: Tensor, padding: Tensor) -> Tensor:
        weights = self.scores(x).masked_fill(padding, -1e4).softmax(1)
        values = self.values(x).unflatten(2, (-1, weights.shape[2]))
        return self.activated((values * weights[:, :, None]).sum(1).flatten(1))


class Frozen(ReadoutLayer):
    """Its anchors stay where they were drawn."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.observer.anchors.requires_grad_(False)


class Rival(NamedTuple):
    layer: type[nn.Module]
    rate: float
    """Where the search for its learning rate starts."""
    settings: Settings


TRANSFORMER: Settings = {"model.n_anchors": 16, "model.manifold_dim": 16, "model.n_comp": 4}
RIVALS = {
    "read-out": Rival(ReadoutLayer, 1e-2, {}),
    "low-rank": Rival(LowRank, 3e-3, {}),
    "full-rank": Rival(FullRank, 3e-3, {}),
    "attention": Rival(Attention, 3e-3, {}),
    "frozen": Rival(Frozen, 1e-2, {}),
    "linear": Rival(Pooling, 1e-2, {"model.n_comp": 1}),
    "plain": Rival(ReadoutLayer, 3e-3, TRANSFORMER | {"model.architecture": "plain"}),
}


@contextmanager
def built_as(name: str, config: Config, data: Dataset) -> Iterator[Config]:
    """The rival's config. Within the block, networks are built with its layer."""
    layer, rate, settings = RIVALS[name]
    width = {"model.n_anchors": data.info["widths"][0]} if layer is Pooling else {}
    with mock.patch("geolip_model.stack.ReadoutLayer", layer):
        yield override(config, settings | width | {"train.lr": rate})


def trained(config: Config, data: Dataset) -> Predictor:
    list((trainer := Trainer(config, data)).epochs())
    return trainer.best_model()
