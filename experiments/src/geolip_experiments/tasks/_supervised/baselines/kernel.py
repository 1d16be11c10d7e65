"""Kernel ridge regression on a small table, through random features (Rahimi and Recht, 2007).

The kernel is Matérn's, of order 5/2. Each feature's length scale, and the noise, are those of the
likeliest Gaussian process. The model is a sum of waves, so unlike an exact one it keeps no row.
"""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_data import Batch, Dataset
from geolip_experiments.archive import Tensors
from geolip_experiments.tasks._fitting import Effort
from geolip_experiments.tasks._supervised.baselines.pool import Member, Pool
from geolip_experiments.tasks._supervised.features import FieldFeatures
from geolip_experiments.tasks._supervised.targets import Number, OneClass

MOST_ROWS, MOST_FEATURES = 2000, 300
SCALE_ROWS, SCALE_STEPS = 700, 30  # from which the length scales are learnt
WAVES = 4096
VARIANTS = (True, False)  # whether numbers count by their ranks


class Waves(nn.Module):
    frequencies: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, info: dict[str, Any], spec: dict[str, Any], weights: Tensors) -> None:
        super().__init__()
        self.features = _Features(info, spec["settings"]["ranks"])
        for name, tensor in weights.items():
            self.register_buffer(name, tensor.float())

    def forward(self, batch: Batch) -> Tensor:
        return _waves(self.features(batch), self.frequencies) @ self.weight + self.bias


class _Features(FieldFeatures):
    """With `ranks`, a number is the share of its bins that it fills, which tames a long tail."""

    def __init__(self, info: dict[str, Any], ranks: bool) -> None:
        super().__init__(info)
        self.ranks = ranks

    def forward(self, batch: Batch) -> Tensor:
        features = super().forward(batch)
        if self.ranks:
            shares = self.filled(batch).nanmean(-1)
            features[:, : len(self.mean)] = math.sqrt(12) * (shares - 0.5).nan_to_num(0)
        return features


def fit_kernel(data: Dataset, effort: Effort) -> Member:
    pool = Pool.of(data, min(effort.rows or MOST_ROWS, MOST_ROWS))
    ranks, target = VARIANTS[effort.variant], pool.target
    features = torch.from_numpy(pool.features(_Features(data.info, ranks)))
    if isinstance(target, Number):
        truth = target.standard(pool.truth)[:, None]
    else:  # as rough logits, which calibration then scales
        ones = F.one_hot(pool.truth, target.outputs) if isinstance(target, OneClass) else pool.truth
        truth = 2.0 * ones - 1
    draw = np.random.default_rng(effort.variant)
    spread = np.sqrt(5 / draw.chisquare(5, WAVES))  # the kernel's spectrum is Student's t
    spectrum = torch.tensor(draw.normal(size=(features.shape[1], WAVES)) * spread).float()

    def fit(rows: np.ndarray) -> Tensors:
        order = draw.permutation(rows)
        x, y = features[order], truth[order].float()
        bias = y.mean(0)
        scales, noise = _likeliest(x[:SCALE_ROWS], (y - bias)[:SCALE_ROWS])
        waves = _waves(x, frequencies := (scales[:, None] * spectrum).bfloat16())
        gram = (waves @ waves.T).double() + noise * torch.eye(len(x))
        weight = waves.T @ torch.linalg.solve(gram, (y - bias).double()).float()
        return {"frequencies": frequencies, "weight": weight, "bias": bias}

    def predict(own: Tensors, rows: np.ndarray) -> Tensor:
        return _waves(features[rows], own["frequencies"]) @ own["weight"] + own["bias"]

    final, outputs = pool.cross_fit(fit, predict)
    spec: dict[str, Any] = {"kind": "kernel", "reads": ["fields"], "settings": {"ranks": ranks}}
    spec["parameters"] = sum(each.numel() for each in final.values())
    return Member(spec, final, outputs)


def _waves(features: Tensor, frequencies: Tensor) -> Tensor:
    angles = features @ frequencies.float()
    return torch.cat([angles.cos(), angles.sin()], 1) / math.sqrt(frequencies.shape[1])


@torch.enable_grad()
def _likeliest(x: Tensor, y: Tensor) -> tuple[Tensor, float]:
    """What each feature is multiplied by, and the ratio of noise to signal. A prior draws the
    features' logarithms together."""
    start = -0.3 - 0.5 * math.log(max(1, x.var(0, correction=0).sum().item()))
    logs = torch.full((x.shape[1],), start, requires_grad=True)
    variances = torch.tensor([0.0, -2.0], requires_grad=True)  # their logarithms
    optimizer = torch.optim.Adam([logs, variances], 0.15)
    for _ in range(SCALE_STEPS):
        signal, noise = variances.exp() + 1e-3
        distance = math.sqrt(5) * torch.cdist(z := x * logs.exp(), z)
        alike = (1 + distance + distance**2 / 3) * (-distance).exp()
        covariance = signal * alike + (noise + 1e-3 * signal) * torch.eye(len(x))
        with torch.no_grad():  # the likelihood's gradient, without a pass back through Cholesky
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
            slope = y.shape[1] * inverse - (inverse @ y) @ (inverse @ y).T
        optimizer.zero_grad()
        ((covariance * slope).sum() + (logs - logs.mean()).square().sum()).backward()
        optimizer.step()
    return logs.detach().exp(), (noise / signal).item() + 1e-3
