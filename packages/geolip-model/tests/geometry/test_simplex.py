import math

import pytest
import torch
from torch.testing import assert_close

from geolip_model import cm_validity, pentachoron_cv, simplex_volume
from geolip_model.geometry.anchors import spread_anchors
from geolip_model.geometry.numerics import unit
from geolip_model.layers.anchor_gate import AnchorGate, anchor_log_volumes, nearest_anchors

UNIFORM_CV = {8: 0.362, 12: 0.255, 14: 0.224, 16: 0.204, 18: 0.186, 24: 0.153, 32: 0.126}
UNIFORM_CV |= {64: 0.085, 128: 0.058, 256: 0.040}


def cayley_menger(vertices):
    points, k = vertices.double(), vertices.shape[-2] - 1
    squared = (points[..., None, :] - points[..., None, :, :]).square().sum(-1)
    bordered = torch.nn.functional.pad(squared, (1, 0, 1, 0), value=1.0)
    bordered[..., 0, 0] = 0
    return ((-1) ** (k + 1) * bordered.det() / 2**k).sqrt() / math.factorial(k)


@pytest.mark.parametrize(("k", "dim"), [(1, 1), (2, 3), (3, 3), (4, 4), (4, 50), (6, 9)])
def test_volumes_equal_the_float64_determinant(k, dim):
    vertices = torch.randn(200, k + 1, dim, dtype=torch.float64)
    assert_close(simplex_volume(vertices), cayley_menger(vertices), rtol=1e-6, atol=1e-9)


def test_a_nearly_flat_simplex_keeps_its_volume_in_float32():
    vertices = torch.randn(200, 5, 8)
    vertices[:, 4] = vertices[:, :4].mean(1) + 1e-4 * torch.randn(200, 8)
    assert_close(simplex_volume(vertices).double(), cayley_menger(vertices), rtol=0.01, atol=0)


def test_validity_runs_from_flat_to_regular_at_any_scale():
    assert cm_validity(torch.stack([torch.eye(5), 1e-3 * torch.eye(5)])) == pytest.approx(
        [1, 1], 1e-3
    )
    flat = torch.randn(100, 5, 3) @ torch.randn(3, 9)
    repeated = torch.randn(100, 4, 9)[:, [0, 1, 2, 3, 0]]
    for vertices in (flat, repeated, torch.ones(1, 5, 9)):
        validity = cm_validity(vertices.requires_grad_())
        validity.sum().backward()
        assert 0 <= validity.min() <= validity.max() < 1e-5 and vertices.grad.isfinite().all()
    assert cm_validity(torch.randn(1000, 5, 30)).max() < 1


@pytest.mark.parametrize("dim", UNIFORM_CV)
def test_uniform_points_have_the_known_cv(dim):
    cv = pentachoron_cv(unit(torch.randn(10_000, dim)), samples=10_000)
    assert cv.item() == pytest.approx(UNIFORM_CV[dim], rel=0.035)


def test_each_cloud_of_a_batch_has_its_own_cv():
    clouds = torch.randn(2, 500, 32)
    clouds[0, :, 8:] = 0
    assert pentachoron_cv(unit(clouds)) == pytest.approx([UNIFORM_CV[8], UNIFORM_CV[32]], rel=0.1)


def test_the_gates_closed_form_equals_the_determinant():
    anchors, points = (unit(torch.randn(n, 9, dtype=torch.float64)) for n in (12, 30))
    bases = torch.cat([anchors[:, None], anchors[nearest_anchors(anchors)]], 1)
    vertices = torch.cat(
        [bases.expand(30, -1, -1, -1), points[:, None, None].expand(-1, 12, 1, -1)], 2
    )
    # The difference is the floor that keeps gradients finite.
    assert_close(
        anchor_log_volumes(points, anchors).exp(), cayley_menger(vertices), rtol=1e-4, atol=0
    )


def test_neighbours_that_tie_go_by_index():
    expected = [[other for other in range(16) if other != own][:3] for own in range(16)]
    assert nearest_anchors(spread_anchors(16, 128)).tolist() == expected


def test_the_gate_starts_open_and_survives_merged_anchors(perturb):
    anchors = unit(torch.randn(3, 6))[[0, 0, 1, 1, 2]].requires_grad_()
    points, gate = anchors.detach().clone().requires_grad_(), AnchorGate()
    assert_close(gate(points, anchors, points @ anchors.T), torch.full((5, 5), 2.0).sigmoid())
    perturb(gate)(points, anchors, points @ anchors.T).sum().backward()
    assert anchors.grad.isfinite().all() and points.grad.isfinite().all()
