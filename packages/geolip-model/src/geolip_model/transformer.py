"""The geometric transformer."""

from torch import Tensor

from geolip_model.layers.layer import GeometricTransformerLayer, GeoState
from geolip_model.layers.masks import Memory
from geolip_model.layers.rotation import CayleyOrthogonal, rotate, solve_together
from geolip_model.stack import Stack


class GeometricTransformer(Stack):
    """Geometric layers with a learned rotation between each and the next."""

    architecture = "geometric"

    def _add_layers(self) -> None:
        config = self.config
        for i in range(config.n_layers):
            self.add_module(f"layer_{i}", GeometricTransformerLayer(config, i))
            if config.cross_layer_rotation and i < config.n_layers - 1:
                self.add_module(f"cross_rot_{i}", CayleyOrthogonal(config.d_model))

    def forward(
        self,
        tokens: Tensor,
        attn_mask: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
        return_geo_state: bool = False,
        memory: Memory | None = None,
    ) -> Tensor | tuple[Tensor, list[GeoState]]:
        """Map (B, L, D) to (B, L, D) or, with `vocab_size`, ids (B, L) to logits (B, L, V).

        With `pooling="readout"`, the result is (B, n_anchors).
        The masks are those of `merge_masks`. With `return_geo_state`, each layer's state follows.
        To generate, pass one dict as `memory` to every call, at first empty: each call then
        continues the last, and the dict stays the same size.
        """
        x = self._read_in(tokens, memory)
        mask = self._mask(x, attn_mask, key_padding_mask, is_causal, memory)

        layers = self.layers
        within = [getattr(layer, "rotation", None) for layer in layers]
        between = [getattr(self, f"cross_rot_{i}", None) for i in range(len(layers))]
        matrices = solve_together(within + between, self.config.d_model)

        states, state = [], None
        for i, (layer, cross_rot) in enumerate(zip(layers, between, strict=True)):
            x, state = layer(x, mask, state, matrices[i])
            if cross_rot is not None:
                x = rotate(cross_rot, x, matrices[len(layers) + i])
            if return_geo_state:
                states.append(state)

        out = self._read_out(x, mask)
        return (out, states) if return_geo_state else out
