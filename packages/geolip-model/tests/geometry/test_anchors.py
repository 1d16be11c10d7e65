import math

import pytest
import torch
from torch.testing import assert_close

from geolip_model.geometry.anchors import spread_anchors
from geolip_model.geometry.numerics import unit


def test_unit_survives_zero_and_large_vectors_in_float16():
    x = torch.tensor([[0, 0], [3e3, 4e3]], dtype=torch.float16)
    assert_close(unit(x), torch.tensor([[0, 0], [0.6, 0.8]], dtype=torch.float16))


@pytest.mark.parametrize(("count", "dim"), [(1, 3), (2, 2), (16, 128), (9, 8)])
def test_anchors_that_fit_form_a_regular_simplex(count, dim):
    anchors = spread_anchors(count, dim)
    expected = torch.full((count, count), -1 / max(count - 1, 1)).fill_diagonal_(1)
    assert_close(anchors @ anchors.T, expected)


@pytest.mark.parametrize(
    ("count", "dim", "optimum"),
    [(8, 2, math.cos(math.pi / 4)), (12, 3, 5**-0.5), (32, 16, 0.0)],
    ids=["octagon", "icosahedron", "cross-polytope"],
)
def test_crowded_anchors_come_close_to_the_best_packing(count, dim, optimum):
    anchors = spread_anchors(count, dim)
    assert_close(anchors.norm(dim=-1), torch.ones(count))
    assert (anchors @ anchors.T).fill_diagonal_(-1).max() < optimum + 0.03
