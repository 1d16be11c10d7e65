"""The doctor's rules, acting between epochs.

Its actions are logged as `balancer/…`, and that log is all of its state, so they survive a resume.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from geolip_data import Batch
from geolip_experiments.analysis.doctor import (
    History,
    dead_layers,
    merged_layers,
    overfitting_onset,
)
from geolip_experiments.config import Config
from geolip_experiments.tasks._memory import FEW_SLOTS
from geolip_experiments.training.optimizer import Optimizer
from geolip_model.analysis import (
    MERGED,
    geometric_layers,
    merged_anchors,
    nearest_anchors,
    observe,
    sphere_points,
)
from geolip_model.geometry import unit
from geolip_model.layers import SelfAttention

MAX_LEVEL = 3
REST = 2  # epochs that a level is given to work
LAST_RESEED = 0.75  # of training; later, the model could not adapt to the new anchors


class Balancer:
    """Re-seeds idle anchors, and raises regularisation when overfitting sets in."""

    def __init__(self, config: Config, network: nn.Module, optimizer: Optimizer) -> None:
        self.config, self.network, self.optimizer = config, network, optimizer
        self._own_rates = {m: m.p for m in network.modules() if isinstance(m, nn.Dropout)}

    def act(self, history: History, batch: Batch, progress: float) -> dict[str, float]:
        """Respond to the last epoch of `history`, at `progress` from 0 to 1, on training rows."""
        levels = [0.0, *(report.metrics["balancer/level"] for report in history[:-1])]
        level, last = levels[-1], history[-1]
        if overfitting_onset(history) and len(set(levels[-REST:])) == 1:
            level = min(MAX_LEVEL, level + 1)
        metrics = {"balancer/level": level, **self.regularise(level)}

        ailing = dead_layers(self.config, last) | merged_layers(self.config, last)
        ailing |= {
            depth: use for depth, use in last.by_layer("slot_use").items() if use < FEW_SLOTS
        }
        if ailing and progress <= LAST_RESEED:
            layers = geometric_layers(self.network)
            for depth, rows in observe(self.network, batch).items():
                if depth in ailing and (
                    moved := self._reseed(layers[depth].observer.anchors, rows)
                ):
                    metrics[f"balancer/reseeded.{depth}"] = moved
        return metrics

    def regularise(self, level: float) -> dict[str, float]:
        """Each level adds 0.1 of dropout, up to 0.5, and triples the weight decay, up to 1."""
        dropout, decay = self.config.model.dropout, self.config.train.weight_decay
        if level:
            dropout = max(dropout, min(0.5, dropout + 0.1 * level))
            decay = max(decay, min(1.0, max(decay, 0.01) * 3**level))
        for part in self.network.modules():
            if isinstance(part, nn.Dropout):  # a task's may have a rate of its own
                part.p = max(self._own_rates[part], dropout if level else 0)
            elif isinstance(part, SelfAttention):
                part.dropout = dropout
        self.optimizer.set_weight_decay(decay)
        return {"balancer/dropout": dropout, "balancer/weight_decay": decay}

    @torch.no_grad()
    def _reseed(self, anchors: nn.Parameter, rows: Batch) -> int:
        """Move idle anchors among the points on their own sphere."""
        everyone, points = torch.arange(len(anchors), device=anchors.device), sphere_points(rows)
        use = nearest_anchors(rows, anchors).flatten().bincount(minlength=len(anchors))
        idle, moved = merged_anchors(anchors, rows) | (use == 0), []
        for sphere, own in enumerate(points.unbind(1)):
            members = everyone[sphere :: points.shape[1]]
            busy = members[~idle[members]] if (~idle[members]).any() else members[:1]
            places = _farthest(own.to(anchors.dtype), unit(anchors[busy]), "keys" in rows)
            for index, point in zip(members[idle[members]].tolist(), places, strict=False):
                anchors[index] = point
                moved.append(index)
        self.optimizer.forget(anchors, moved)
        return len(moved)


def _farthest(points: Tensor, taken: Tensor, either_sign: bool) -> Iterator[Tensor]:
    """Again and again, the point that is farthest from all that are taken, while one is apart."""
    closest = torch.full_like(points[:, 0], -1)
    while True:
        cos = points @ taken.T
        closest = torch.maximum(closest, (cos.abs() if either_sign else cos).amax(-1))
        if not closest.min() <= MERGED:
            return
        taken = points[closest.argmin(), None]
        yield taken[0]
