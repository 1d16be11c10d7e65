"""The compartments that interpret a position's distances to the anchors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_model.geometry.routing import deal


class Patchwork(nn.Module):
    """Compartment c reads `triangulation[..., c::n_comp]`: Linear, ReLU², Linear, LayerNorm.

    All compartments run as one batch. Row a of `up_weight` carries anchor a into compartment
    a mod n_comp, so uneven compartments hold no idle weights. Biases and gains are flat,
    compartment by compartment, so optimisers that decay only matrices leave them alone.
    """

    def __init__(self, n_anchors: int, n_comp: int, d_comp: int) -> None:
        super().__init__()
        if n_comp > n_anchors:
            raise ValueError(f"n_comp ({n_comp}) cannot exceed n_anchors ({n_anchors})")
        self.n_comp, self.d_comp = n_comp, d_comp
        hidden = 2 * d_comp
        self.up_weight = _uniform((n_anchors, hidden), fan_in=n_anchors / n_comp)
        self.up_bias = _uniform((n_comp * hidden,), fan_in=n_anchors / n_comp)
        self.down_weight = _uniform((n_comp, hidden, d_comp), fan_in=hidden)
        self.down_bias = _uniform((n_comp * d_comp,), fan_in=hidden)
        self.norm_weight = nn.Parameter(torch.ones(n_comp * d_comp))
        self.norm_bias = nn.Parameter(torch.zeros(n_comp * d_comp))

    def forward(self, triangulation: Tensor) -> Tensor:
        """(..., n_anchors) to (..., n_comp·d_comp)."""
        by_anchor = triangulation.reshape(-1, triangulation.shape[-1]).T
        distances = deal(by_anchor, self.n_comp).mT  # (C, N, K)
        up_bias = self.up_bias.view(self.n_comp, 1, -1)
        down_bias = self.down_bias.view(self.n_comp, 1, -1)
        hidden = (
            torch.baddbmm(up_bias, distances, deal(self.up_weight, self.n_comp)).relu().square()
        )
        features = torch.baddbmm(down_bias, hidden, self.down_weight).transpose(0, 1)  # (N, C, d)
        normed = F.layer_norm(features, (self.d_comp,))
        flat = normed.reshape(*triangulation.shape[:-1], self.n_comp * self.d_comp)
        return torch.addcmul(self.norm_bias, flat, self.norm_weight)


def _uniform(shape: tuple[int, ...], fan_in: float) -> nn.Parameter:
    """A parameter drawn as `nn.Linear` draws its own."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))
