"""Muon (Jordan et al., 2024): momentum, with each matrix's update made nearly orthogonal.

`torch.optim.Muon` takes no convolutions, handles one matrix at a time, and reads its rate on the
host. This one batches matrices of one shape, and can be replayed in a CUDA graph.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring each singular value of (N, rows, columns) to about 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    x = x.bfloat16() if x.is_cuda else x
    a, b, c = _QUINTIC
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


class Muon(torch.optim.Optimizer):
    """Updates are scaled to the size of AdamW's, so that the two share a rate and a decay."""

    def __init__(self, factors: Mapping[Tensor, float], lr: Tensor, weight_decay: float) -> None:
        """`factors` has the parameters, each with what its update is multiplied by."""
        super().__init__([*factors], {"lr": lr, "weight_decay": weight_decay})
        self.factors = factors

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        alike = defaultdict(list)
        for parameter in group["params"]:
            if parameter.grad is not None:
                alike[parameter.shape, self.factors[parameter]].append(parameter)
                if not self.state[parameter]:
                    self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        for (_, factor), weights in alike.items():
            gradients = [weight.grad for weight in weights]
            momenta = [self.state[weight]["momentum"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
            ahead = torch.stack(torch._foreach_lerp(gradients, momenta, MOMENTUM)).flatten(2)
            size = 0.2 * factor * max(ahead.shape[1:]) ** 0.5
            updates = orthogonalise(ahead) * (group["lr"] * size)
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(weights, updates.contiguous().view(-1, *weights[0].shape).unbind())
