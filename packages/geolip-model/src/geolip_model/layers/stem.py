"""The image front end."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_model.config import StemConfig
from geolip_model.layers.context import FiLMLayer
from geolip_model.layers.spectrum import SVDObserver


class ConvBlock(nn.Module):
    """GELU(BatchNorm(Conv3×3(x))), keeping height and width."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        # Convolutions are quicker with channels last, and later ones keep the layout.
        return F.gelu(self.norm(self.conv(x).contiguous(memory_format=torch.channels_last)))


class HalvingStage(nn.Module):
    """h = ConvBlock(MaxPool(x)), with twice the channels, and then h + ConvBlock(h)."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.widen = ConvBlock(in_channels, 2 * in_channels)
        self.refine = ConvBlock(2 * in_channels, 2 * in_channels)

    def forward(self, x: Tensor) -> Tensor:
        h = self.widen(F.max_pool2d(x, 2, ceil_mode=True))
        return h + self.refine(h)


class ConvSVD(nn.Module):
    """Convolutions, then a token per patch, modulated by the feature map's spectrum.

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
        scale = 2 ** (config.stages - 1)
        patch, features = config.patch // scale, config.width * scale
        self.overhang = (0, (-width // scale) % patch, 0, (-height // scale) % patch)

        self.convs = nn.Sequential(
            ConvBlock(channels, config.width),
            ConvBlock(config.width, config.width),
            *(HalvingStage(config.width * 2**i) for i in range(config.stages - 1)),
        )
        self.observer = SVDObserver(features, config.rank)
        self.patches = nn.Conv2d(features, d_model, patch, stride=patch)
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
