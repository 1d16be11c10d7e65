"""The maximal update parametrisation, muP (Yang et al., 2022), for Adam and for Muon.

A model is compared with itself at a base width, where nothing changes. Where a matrix reads m times
as many inputs as it does there:

- Adam's rate is divided by m. That covers the gates, and the generators of the rotations, which are
  square matrices that are stored flat.
- If its outputs are no more than before, its initial weights are divided by √m. That covers the
  head, the projection to the sphere and the arms of the quaternions.

The rest keep their rate: embeddings, biases, norms, FiLM, and the anchors and the patchwork, whose
sphere does not grow. A gate's bias is kept too, so that it starts as open at every width.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from geolip_model.layers.rotation import CayleyOrthogonal


class RateFactor(NamedTuple):
    """What a parameter's learning rate is multiplied by, under each optimiser."""

    adam: float = 1.0
    muon: float = 1.0
    """For updates that are scaled by the square root of the longer side, to the size of Adam's."""


@torch.no_grad()
def maximal_update(model: nn.Module, base: nn.Module) -> dict[Tensor, RateFactor]:
    """Rescale a new model's initial weights, and give the factor of each matrix's rate.

    `base` is the same model at its base width, and may be on the meta device.
    """
    factors, narrow = {}, dict(base.named_modules())
    for name, part in model.named_modules():
        for key, weight in part.named_parameters(recurse=False):
            if name not in narrow:
                raise ValueError(f"the model at its base width has no part {name}")
            outputs, inputs = _sides(part, key)
            base_outputs, base_inputs = _sides(narrow[name], key)
            wider, taller = inputs / base_inputs, outputs / base_outputs
            is_map = isinstance(part, nn.Linear | nn.Conv1d | nn.Conv2d)
            if not is_map and 1 in (wider, taller):  # a vector or a table, whose rows are no sums
                continue
            if taller == 1:
                weight /= math.sqrt(wider)
            longer = max(outputs, inputs) / max(base_outputs, base_inputs)
            factors[weight] = RateFactor(1 / wider, math.sqrt(taller / wider / longer))
    return factors


def _sides(part: nn.Module, key: str) -> tuple[int, int]:
    """The outputs and inputs of a parameter, as a matrix."""
    if isinstance(part, CayleyOrthogonal):
        return part.dim, part.dim
    outputs, *inputs = part.get_parameter(key).shape or (1,)
    return outputs or 1, math.prod(inputs) or 1
