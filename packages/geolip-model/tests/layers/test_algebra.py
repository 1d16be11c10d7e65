"""The algebra of the parts."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from geolip_model import CayleyOrthogonal, ConstellationObserver, FiLMLayer
from geolip_model.layers.patchwork import Patchwork
from geolip_model.layers.quaternion import hamilton
from geolip_model.layers.rotation import cayley, inverse_by_products


@pytest.mark.parametrize(("dim", "scale"), [(1, 1), (5, 0), (24, 0.1), (64, 3), (255, 1)])
def test_the_inverse_for_gpus_has_the_solvers_value_and_gradient(dim, scale):
    torch.manual_seed(0)
    u = (scale * torch.randn(2, dim, dim)).requires_grad_()
    a, weights = torch.eye(dim) + u - u.mT, torch.randn(2, dim, dim)
    with torch.autocast("cpu", torch.bfloat16):
        ours = inverse_by_products(a)
    exact = torch.stack([matrix.inverse() for matrix in a.double()]).float()
    assert_close(ours, exact, atol=1e-5, rtol=0)
    gradients = [torch.autograd.grad((x * weights).sum(), a)[0] for x in (ours, exact)]
    assert_close(*gradients, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dim", [1, 2, 5, 24])
def test_cayley_gives_proper_rotations(dim):
    q = cayley(torch.randn(4, dim * (dim - 1) // 2, dtype=torch.float64), dim)
    assert_close(q @ q.mT, torch.eye(dim).double().expand_as(q))
    assert_close(q.det(), torch.ones(4).double())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_rotations_stay_orthogonal_in_half_precision(perturb, dtype):
    rotation = perturb(CayleyOrthogonal(32)).to(dtype)
    with torch.autocast("cpu", torch.bfloat16):
        q = rotation.matrix()
    assert_close(q @ q.T, torch.eye(32))


def test_wide_rotations_are_solved_after_the_thread_count_is_set():
    script = """
import torch
from geolip_model.layers.rotation import cayley
torch.set_num_threads(2)
q = cayley(0.1 * torch.randn(7, 256 * 255 // 2), 256)
assert (q @ q.mT - torch.eye(256)).abs().max() < 1e-4
"""
    env = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120, env=env)


def test_hamiltons_identities_hold():
    one, i, j, k = torch.eye(4)[..., None]
    for square in (hamilton(i, i), hamilton(j, j), hamilton(k, k), hamilton(hamilton(i, j), k)):
        assert_close(square, -one)
    assert_close(hamilton(j, i), -k)


def test_the_hamilton_product_associates_and_multiplies_norms():
    p, q, r = torch.randn(3, 10, 4, 6, dtype=torch.float64)
    assert_close(hamilton(hamilton(p, q), r), hamilton(p, hamilton(q, r)))
    assert_close(hamilton(p, q).norm(dim=-2), p.norm(dim=-2) * q.norm(dim=-2))


@pytest.mark.parametrize(("n_anchors", "n_comp"), [(6, 3), (7, 3), (5, 4), (4, 4), (5, 1)])
def test_batched_compartments_equal_a_loop_over_them(perturb, n_anchors, n_comp):
    p, distances = perturb(Patchwork(n_anchors, n_comp, 4)), torch.rand(2, 3, n_anchors)
    p, distances, expected = p.double(), distances.double(), []
    for c in range(n_comp):
        up_bias, down_bias, gain, shift = (
            flat.chunk(n_comp)[c] for flat in (p.up_bias, p.down_bias, p.norm_weight, p.norm_bias)
        )
        hidden = (distances[..., c::n_comp] @ p.up_weight[c::n_comp] + up_bias).relu() ** 2
        expected.append(F.layer_norm(hidden @ p.down_weight[c] + down_bias, (4,), gain, shift))
    assert_close(p(distances), torch.cat(expected, -1))


def test_an_observer_refuses_more_compartments_than_anchors():
    with pytest.raises(ValueError, match=r"n_comp \(8\) cannot exceed n_anchors \(4\)"):
        ConstellationObserver(6, n_anchors=4, n_comp=8)


def test_film_starts_as_the_identity(x):
    assert torch.equal(FiLMLayer(12, 5)(x, torch.randn(3, 6, 5)), x)
