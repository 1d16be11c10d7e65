import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from geolip_model import bridge_loss, contrastive_loss, cv_loss, spread_loss
from geolip_model.geometry.numerics import unit


def test_spread_counts_only_anchors_that_lean_together():
    anchors = torch.tensor([[2.0, 0], [1, 1], [-1, 0]])
    assert spread_loss(anchors).item() == pytest.approx(math.sqrt(0.5) / 3)


def test_bridge_is_cross_entropy_on_real_positions_and_leaves_its_target_alone(padding):
    logits, target = torch.randn(3, 6, 7), torch.randn(3, 6, 7, requires_grad=True).softmax(-1)
    loss = bridge_loss({"bridge": logits, "assignment": target}, padding)
    assert not loss.requires_grad
    assert_close(loss, F.cross_entropy(logits[~padding], target[~padding]))


def test_contrastive_is_infonce_both_ways_and_skips_empty_rows(padding):
    first, second = torch.randn(2, 3, 6, 9)
    a, b = (unit((view * ~padding[..., None]).sum(1)) for view in (first, second))
    logits, labels = a @ b.T / 0.07, torch.arange(3)
    expected = (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2
    first, second, padding = (
        torch.cat([t, torch.ones_like(t[:1])]) for t in (first, second, padding)
    )
    assert_close(contrastive_loss(first, second, padding), expected)


def test_cv_loss_is_least_at_the_dimension_that_its_target_implies():
    losses = {dim: cv_loss(unit(torch.randn(20, 64, dim)), 0.224) for dim in (6, 14, 128)}
    assert losses[14] < 1e-3 and min(losses[6], losses[128]) > 0.02


@pytest.mark.parametrize("radius", [0, 1e-6, 1e-2])
def test_a_collapsed_cloud_is_penalised_even_with_the_right_cv(radius):
    cloud = F.pad(radius * unit(torch.randn(20, 64, 14)), (0, 1), value=1).requires_grad_()
    (loss := cv_loss(unit(cloud), 0.224)).backward()
    assert loss > 0.9 and cloud.grad.isfinite().all()


@pytest.mark.parametrize("real", [0, 2, 5])
def test_cv_loss_ignores_padding(real):
    points = unit(torch.randn(4, 9, 8)).requires_grad_()
    padding = (torch.arange(9) >= real).expand(4, 9)
    cv_loss(points, padding=padding).backward()
    assert not points.grad[padding].any() and points.grad.isfinite().all()
    assert points.grad.any() == (real == 5)  # fewer give no two pentachora
