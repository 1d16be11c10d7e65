"""The convolutional backbone that led to the transformer: observe each stage, then condition it."""

import torch.nn.functional as F
from torch import Tensor, nn

from geolip_model.config import ModelConfig, StemConfig
from geolip_model.layers.layer import Gate, GeoState
from geolip_model.layers.observer import ConstellationObserver, ManifoldProjection
from geolip_model.layers.parts import Parts
from geolip_model.layers.spectrum import SVDObserver
from geolip_model.layers.stem import ConvBlock


class ConvGeometricStage(Parts):
    """Two convolutions, scaled by what the constellation sees. An image is one position."""

    def __init__(self, in_channels: int, channels: int, config: ModelConfig, rank: int) -> None:
        super().__init__()
        c = config
        self.convs = nn.Sequential(ConvBlock(in_channels, channels), ConvBlock(channels, channels))
        self.spectrum = SVDObserver(channels, rank)
        self.projection = ManifoldProjection(channels, c.manifold_dim)
        self.observer = ConstellationObserver(
            c.manifold_dim, c.n_anchors, c.n_comp, c.d_comp, cm_gate=True
        )
        self.gate = Gate(c.n_comp * c.d_comp + self.spectrum.out_features, channels)
        nn.init.constant_(self.gate.linear.bias, 2.0)  # so that it starts open

    def forward(self, x: Tensor) -> tuple[Tensor, GeoState]:
        features = self.convs(x)
        pixels = features.flatten(2).mT
        seen = self.observer(self.projection(pixels.mean(1, keepdim=True)))
        scale = self.gate(seen["patchwork"], self.spectrum(pixels)[:, None])
        return features * scale[:, 0, :, None, None], seen


class ConvGeometricBackbone(Parts):
    """Images (B, C, H, W) to features (B, d_model), in `n_layers` stages.

    Each stage after the first halves the height and width. Channels begin at `stem.width`, and
    double at each stage up to eight times that.
    """

    def __init__(self, channels: int, config: ModelConfig, stem: StemConfig | None = None) -> None:
        super().__init__()
        self.config, stem = config, stem or StemConfig()
        for i in range(config.n_layers):
            width = stem.width * 2 ** min(i, 3)
            self.add_module(f"layer_{i}", ConvGeometricStage(channels, width, config, stem.rank))
            channels = width
        self.dropout = nn.Dropout(config.dropout)
        self.readout = nn.Linear(channels, config.d_model)
        self.final_norm = nn.LayerNorm(config.d_model)

    def forward(
        self, images: Tensor, return_geo_state: bool = False
    ) -> Tensor | tuple[Tensor, list[GeoState]]:
        x, states = images, []
        for i, layer in enumerate(self.layers):
            # Batch norm needs more than one value a channel, even from a batch of one image.
            if i and max(x.shape[-2:]) > 2:
                x = F.max_pool2d(x, 2, ceil_mode=True)
            x, state = layer(x)
            states.append(state)
        out = self.final_norm(self.readout(self.dropout(x.mean((-2, -1)))))
        return (out, states) if return_geo_state else out
