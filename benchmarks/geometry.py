"""The cost of simplex volumes: batched CV against a loop, and the CM gate in a training step.

python -m benchmarks.geometry
"""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.timing import DEVICE, race
from geolip_model import geo_transformer_small, pentachoron_cv
from geolip_model.geometry.simplex import draw_pentachora


def looped_cv(points: Tensor, samples: int) -> Tensor:
    """One Cayley-Menger determinant at a time."""
    volumes = []
    for vertices in draw_pentachora(points, samples):
        bordered = F.pad(torch.cdist(vertices, vertices).square(), (1, 0, 1, 0), value=1.0)
        bordered[0, 0] = 0
        volumes.append((-bordered.det() / 16).clamp_min(0).sqrt() / math.factorial(4))
    return torch.stack(volumes).std() / torch.stack(volumes).mean()


def step(model: nn.Module, optimizer: torch.optim.Optimizer, tokens: Tensor) -> None:
    model(tokens).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def main() -> None:
    torch.manual_seed(0)
    for dim in (16, 128):
        points = F.normalize(torch.randn(1000, dim, device=DEVICE))
        loop, batched = race([partial(cv, points, 2000) for cv in (looped_cv, pentachoron_cv)], 7)
        print(
            f"CV of 2,000 pentachora in {dim} dimensions: loop {1e3 * loop:.1f} ms, "
            f"batched {1e3 * batched:.2f} ms: {loop / batched:.0f} times faster"
        )

    tokens = torch.randn(32, 65, 256, device=DEVICE)
    models = [geo_transformer_small(cm_gate=on).to(DEVICE) for on in (False, True)]
    steps = [
        partial(step, m, torch.optim.AdamW(m.parameters(), fused=True), tokens) for m in models
    ]
    plain, gated = race(steps, 7)
    print(
        f"A step of small: {plain:.3f} s, with the CM gate {gated:.3f} s: {gated / plain - 1:+.1%}"
    )


if __name__ == "__main__":
    main()
