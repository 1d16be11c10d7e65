"""The anchor read-out: each anchor reports its nearest token.

Axes: B rows, L positions, K anchors, C compartments, m the sphere's dimension. Anchor k lies in
compartment k mod C.
"""

import torch
from torch import Tensor, nn

from geolip_model.config import ModelConfig
from geolip_model.geometry.numerics import unit
from geolip_model.geometry.routing import associate
from geolip_model.layers.layer import GeoState
from geolip_model.layers.masks import AttentionMask
from geolip_model.layers.observer import ManifoldProjection
from geolip_model.layers.parts import Parts

GAIN = 32.0
MOST_COSINES = 2**22  # that are held at a time, unless one row has more


class PeakObserver(nn.Module):
    """For each anchor, its greatest cosine with a row's tokens, and which token has it."""

    def __init__(self, dim: int, n_anchors: int) -> None:
        super().__init__()
        self.anchors = nn.Parameter(unit(torch.randn(n_anchors, dim)))

    def forward(self, points: Tensor, padding: Tensor | None) -> tuple[Tensor, Tensor]:
        """From (B, L, C, m) to two of (B, K). A row of padding alone has cosines below 0.

        Where B·L·K cosines would be too many, the nearest tokens are found a few rows at a time
        and without gradients, and only their cosines are then computed again.
        """
        (count, length, n_comp, _), device = points.shape, points.device
        hidden = (
            points.new_zeros(count, length) if padding is None else 3 * padding.to(points.dtype)
        )
        if torch.compiler.is_exporting():  # one graph for all sizes
            return self._peaks(points, hidden)
        if count <= (rows := max(1, MOST_COSINES // (length * len(self.anchors)))):
            return self._peaks(points, hidden)
        token = torch.empty(count, len(self.anchors), dtype=torch.long, device=device)
        with torch.no_grad():
            for some in (slice(start, start + rows) for start in range(0, count, rows)):
                token[some] = self._peaks(points[some], hidden[some])[1]
        sphere = torch.arange(len(self.anchors), device=device) % n_comp
        nearest = points[torch.arange(count, device=device)[:, None], token, sphere]
        return (nearest * unit(self.anchors)).sum(-1) - hidden.gather(1, token), token

    def _peaks(self, points: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        dealt = associate(points, self.anchors).sub_(hidden[..., None]).max(2)
        peak, token = (each.permute(1, 2, 0).flatten(1)[:, : len(self.anchors)] for each in dealt)
        return peak, token


class ReadoutLayer(Parts):
    """f_k = g · ReLU(max over t of cos(e_t, anchor_k))², where g = 32 / √C.

    Each compartment has a sphere of its own. Dropout hides the same channels in all of a row's
    tokens, since the maximum would otherwise pick out the noise.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.dropout = nn.Dropout(config.dropout)
        self.projection = ManifoldProjection(config.d_model, config.manifold_dim, config.n_comp)
        self.observer = PeakObserver(config.manifold_dim, config.n_anchors)
        self.n_comp = config.n_comp

    def forward(self, x: Tensor, mask: AttentionMask) -> tuple[Tensor, GeoState]:
        """From (B, L, D) to (B, K). The state has each token's `points` (B, L, C, m), their
        `embedding` as one unit vector, and each anchor's `peak` cosine and the `token` with it."""
        if self.training:
            x = x * self.dropout(x.new_ones(len(x), 1, x.shape[2]))
        flat, share = self.projection(x), self.n_comp**-0.5
        points = flat.unflatten(-1, (self.n_comp, -1))
        peak, token = self.observer(points, mask.padding)
        state = {"points": points, "embedding": share * flat, "peak": peak, "token": token}
        return GAIN * share * peak.relu().square(), state
