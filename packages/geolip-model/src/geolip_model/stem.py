"""The image front end."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_model.config import StemConfig
from geolip_model.context import FiLMLayer
from geolip_model.spectrum import SVDObserver


class ConvBlock(nn.Module):
    """GELU(BatchNorm(Conv3×3(x))), keeping height and width."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(self.norm(self.conv(x)))


class ConvSVD(nn.Module):
    """Two convolutions, then a token per patch, modulated by the feature map's spectrum.

    `shape` is the images' (channels, height, width). Patches that overhang the bottom or the right
    edge are filled with zeros, so no pixel is lost.
    """

    def __init__(
        self, shape: tuple[int, int, int], d_model: int, config: StemConfig | None = None
    ) -> None:
        super().__init__()
        self.config = config = config or StemConfig()
        channels, height, width = shape
        self.shape = (channels, height, width)
        self.n_tokens = 1 + math.ceil(height / config.patch) * math.ceil(width / config.patch)
        self.overhang = (0, -width % config.patch, 0, -height % config.patch)

        self.convs = nn.Sequential(
            ConvBlock(channels, config.width), ConvBlock(config.width, config.width)
        )
        self.observer = SVDObserver(config.width, config.rank)
        self.patches = nn.Conv2d(config.width, d_model, config.patch, stride=config.patch)
        self.norm = nn.LayerNorm(d_model)
        self.film = FiLMLayer(d_model, self.observer.out_features)
        self.class_token = nn.Parameter(torch.empty(d_model))
        self.positions = nn.Parameter(torch.empty(self.n_tokens, d_model))
        nn.init.normal_(self.class_token, std=0.02)
        nn.init.normal_(self.positions, std=0.02)

    def forward(self, images: Tensor) -> Tensor:
        """Normalised images (B, C, H, W) to tokens (B, n_tokens, D), the class token first."""
        if images.shape[1:] != self.shape:
            raise ValueError(
                f"images must be a batch of shape {self.shape}, not {tuple(images.shape)}"
            )
        features = self.convs(images)
        spectrum = self.observer(features.flatten(2).mT)
        if any(self.overhang):
            features = F.pad(features, self.overhang)
        tokens = self.film(self.norm(self.patches(features).flatten(2).mT), spectrum[:, None])
        class_token = self.class_token.expand(images.shape[0], 1, -1)
        return torch.cat([class_token, tokens], 1) + self.positions
