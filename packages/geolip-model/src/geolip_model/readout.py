"""The anchor read-out as a model of its own."""

from torch import Tensor, nn

from geolip_model.geometry.routing import deal
from geolip_model.layers.masks import merge_masks
from geolip_model.stack import Stack


class AnchorReadout(Stack):
    """From tokens to one feature for each anchor, with no layer in between."""

    architecture = "readout"

    def forward(self, tokens: Tensor, key_padding_mask: Tensor | None = None) -> Tensor:
        """Map (B, L, D) to (B, n_anchors)."""
        x = self._read_in(tokens, None)
        return self._read_out(x, merge_masks(x, 1, None, key_padding_mask, linear=True))


def compartment_outputs(head: nn.Linear, features: Tensor, n_comp: int) -> Tensor:
    """(n_comp, B, outputs): what each compartment alone makes of a read-out's (B, n_anchors).

    Their mean is `head(features)`. A loss on each of them trains the compartments as an ensemble.
    """
    return n_comp * deal(features.T, n_comp).mT @ deal(head.weight.T, n_comp) + head.bias
