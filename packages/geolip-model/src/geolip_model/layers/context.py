"""From an observation to a context vector, and from that vector to a modulation."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Block(nn.Module):
    """LayerNorm(GELU(Linear(z))), where z is the inputs side by side."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.norm = nn.LayerNorm(out_features)

    def forward(self, *inputs: Tensor) -> Tensor:
        z = torch.cat(inputs, -1) if len(inputs) > 1 else inputs[0]
        return self.norm(F.gelu(self.linear(z)))


class PositionGeometricContext(nn.Module):
    """Fuse where a position lies, what its region is like and, with `history`, where it has been.

    The card gives a first layer zeros in place of history. Leaving out the weights that would read
    those zeros computes the same function.
    """

    def __init__(
        self,
        n_anchors: int,
        pw_dim: int,
        manifold_dim: int,
        context_dim: int,
        history: bool = False,
    ) -> None:
        super().__init__()
        self.anchor = Block(3 * n_anchors, context_dim)
        self.structure = Block(pw_dim + manifold_dim, context_dim)
        self.history = Block(pw_dim, context_dim) if history else None
        self.fuse = Block((3 if history else 2) * context_dim, context_dim)

    def forward(self, seen: dict[str, Tensor], geo_residual: Tensor | None = None) -> Tensor:
        anchor = self.anchor(seen["cos_to_anchors"], seen["assignment"], seen["triangulation"])
        structure = self.structure(seen["patchwork"], seen["embedding"])
        if self.history is None:
            return self.fuse(anchor, structure)
        history = torch.zeros_like(anchor) if geo_residual is None else self.history(geo_residual)
        return self.fuse(anchor, structure, history)


class FiLMLayer(nn.Module):
    """γ(context) ⊙ x + β(context), starting as the identity. The rows of `weight` are γ, then β."""

    def __init__(self, feature_dim: int, context_dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(2 * feature_dim, context_dim))
        self.bias = nn.Parameter(torch.zeros(2 * feature_dim))
        nn.init.ones_(self.bias[:feature_dim])

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        # One fused product is slower: its backward pass has to join two gradients as large as x.
        weights, biases = self.weight.chunk(2), self.bias.chunk(2)
        gamma = F.linear(context, weights[0], biases[0])
        beta = F.linear(context, weights[1], biases[1])
        return torch.addcmul(beta, gamma, x)
