import math

import pytest
import torch
from torch import nn

from geolip_model import cloud_similarity, gradient_norms, movement, probe, snapshot
from geolip_model.geometry.numerics import unit

STATISTICS = ["stream_agreement", "anchor_entropy", "active_anchors", "gate_opening"]


class Fixed(nn.Module):
    """A part that returns the same tensor whatever it is given."""

    def __init__(self, value):
        super().__init__()
        self.value = value

    def forward(self, *inputs):
        return self.value


def test_each_layer_of_a_wrapped_model_reports_each_statistic(tiny, x):
    results = probe(nn.Sequential(nn.Linear(12, 12), tiny()), x)
    first, second = ({key[:-2] for key in results if key.endswith(layer)} for layer in (".0", ".1"))
    assert second - first == {"residual_contribution"} and set(STATISTICS) < first
    assert all(type(value) is float for value in results.values())


def test_a_plain_model_has_nothing_to_report(tiny, x):
    assert probe(tiny(architecture="plain"), x) == {}


def test_planted_answers_are_found(tiny, x):
    model = tiny()
    layer = model["layer_1"]
    anchors = nn.functional.normalize(layer["observer"].anchors.detach())
    layer["projection"] = Fixed(anchors[torch.tensor([0, 0, 0, 2, 2, 5]).expand(3, 6)])
    layer["content"], layer["geometric"] = Fixed(x), Fixed(-2 * x)
    nn.init.zeros_(layer["gate"].linear.weight)
    nn.init.constant_(layer["gate"].linear.bias, math.log(3))
    entropy = -sum(share * math.log(share) for share in (3 / 6, 2 / 6, 1 / 6))
    results = probe(model, x)
    assert [results[f"{name}.1"] for name in STATISTICS] == pytest.approx([-1, entropy, 3, 0.75])


@pytest.mark.parametrize("blocked", [None, -torch.inf, -1e4])
def test_padded_positions_are_left_out(tiny, x, blocked):
    model, padding = tiny(), (torch.arange(6) >= 2).expand(3, 6)
    if blocked is not None:
        padding = torch.zeros(3, 6).masked_fill(padding, blocked)
    expected = probe(model, x[:, :2])
    assert probe(model, x, key_padding_mask=padding) == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_a_batch_of_padding_has_nothing_to_report(tiny, x):
    assert probe(tiny(), x, key_padding_mask=torch.ones(3, 6, dtype=torch.bool)) == {}


def test_probing_leaves_no_trace_even_when_the_call_fails(tiny, x):
    model = nn.Sequential(nn.BatchNorm1d(6), tiny(dropout=0.5))
    model[1]["layer_0"].eval()
    model.register_forward_pre_hook(lambda _, args: args[0] + 0 * torch.rand(()))
    modes, rng = [part.training for part in model.modules()], torch.get_rng_state()

    probe(model, x)
    with pytest.raises(ValueError, match="tokens must be"):
        probe(model, x[..., :5])

    assert [part.training for part in model.modules()] == modes
    assert torch.equal(torch.get_rng_state(), rng)
    assert model[0].num_batches_tracked == 0
    assert not any(part._forward_hooks for part in model.modules())


def planted(tiny, embedding, **settings):
    """The statistics of a layer whose embeddings are given."""
    model = tiny(n_layers=1, manifold_dim=embedding.shape[-1], **settings)
    model["layer_0"]["projection"] = Fixed(embedding[:, None])
    return {key[:-2]: v for key, v in probe(model, torch.ones(len(embedding), 1, 12)).items()}


@pytest.mark.parametrize("dim", [6, 16, 48])
def test_uniform_points_in_a_subspace_show_its_dimension(tiny, dim):
    found = planted(tiny, nn.functional.pad(unit(torch.randn(3000, dim)), (0, 64 - dim)))
    assert found["effective_rank"] == pytest.approx(dim, rel=0.02)
    assert found["cv_dimension"] == pytest.approx(dim, rel=0.15)
    assert abs(found["embedding_similarity"]) < 0.01


def test_validity_and_similarity_tell_regular_flat_and_collapsed_clouds(tiny):
    regular = planted(tiny, torch.eye(9))
    assert (regular["cm_validity"], regular["cv"]) == pytest.approx((1, 0), abs=1e-5)
    flat = planted(tiny, nn.functional.pad(unit(torch.randn(50, 3)), (0, 6)))
    assert flat["cm_validity"] < 1e-5 and "cv" not in flat
    point = planted(tiny, unit(torch.ones(50, 9)))
    keys = ("embedding_similarity", "encoding_similarity", "effective_rank", "anchor_entropy")
    assert [point[key] for key in keys] == pytest.approx([1, 1, 0, 0], abs=1e-5)


def test_merged_anchors_and_the_bridge_are_counted(tiny, x):
    model = tiny()
    observer = model["layer_0"]["observer"]
    observer.anchors.data = torch.eye(9)[[0, 1, 2, 3, 4, 4, 4]]
    model["layer_0"]["projection"] = Fixed(torch.eye(9)[[0, 0, 1, 2, 3, 3]].expand(3, 6, 9))
    observer.bridge = Fixed(torch.eye(7)[0].expand(3, 6, 7))
    found = probe(model, x)
    assert (found["collapsed_anchors.0"], found["bridge_agreement.0"]) == pytest.approx((2, 1 / 3))


def test_contributions_match_planted_weights(tiny, x):
    model = tiny()
    layer = model["layer_1"]
    for arm, size in zip("wijk", (0, 3, 0, 4), strict=True):
        nn.init.zeros_(getattr(layer["compose"], arm).weight)
        nn.init.constant_(getattr(layer["compose"], arm).bias, size)
    for film in (layer["geometric"].attention.film, layer["geometric"].ffn.film):
        nn.init.zeros_(film.weight)
        film.bias.data = torch.tensor([1.25, 0]).repeat_interleave(len(film.bias) // 2)
    found = probe(model, x)
    assert [found[f"arm_{arm}.1"] for arm in "wijk"] == pytest.approx([0, 0.36, 0, 0.64])
    assert (
        found["film_distance.1"] == pytest.approx(0.25) and found["residual_contribution.1"] > 0.01
    )
    nn.init.zeros_(model["layer_0"]["geo_residual"].linear.weight)  # now the same at every position
    nn.init.zeros_(model["layer_0"]["geo_residual"].gate.weight)
    assert probe(model, x)["residual_contribution.1"] < 1e-5


def test_movement_is_the_planted_angle_or_scale(tiny):
    model = tiny(n_layers=1, d_model=2, n_heads=1)
    layer = model["layer_0"]
    layer["observer"].anchors.data, layer["rotation"].upper.data = torch.eye(9)[:7], torch.zeros(1)
    before = snapshot(model)
    layer["observer"].anchors.data += torch.eye(9)[8]
    layer["rotation"].upper.data += math.tan(0.15)
    for parameter in layer["compose"].parameters():
        parameter.data *= 1.1
    expected = {
        "anchor_movement.0": math.pi / 4,
        "cayley_movement.0": 0.3,
        "quaternion_movement.0": 0.1,
    }
    assert movement(before, snapshot(model)) == pytest.approx(expected, rel=1e-5)


def test_gradient_norms_are_by_part_and_leave_grad_alone(tiny):
    model = tiny()
    observer, gate = model["layer_1"]["observer"], model["layer_0"]["gate"]
    loss = 3 * observer.anchors[0, 0] + 4 * observer.bridge.bias[0] + 2 * gate.linear.bias[0]
    assert gradient_norms(model, loss) == {"grad_observer.1": 5, "grad_gate.0": 2}
    assert all(parameter.grad is None for parameter in model.parameters())


def test_clouds_are_alike_or_orthogonal():
    left, right = unit(torch.randn(2, 2000, 4))
    pad = nn.functional.pad
    assert cloud_similarity(left, right) > 0.99
    assert cloud_similarity(pad(left, (0, 4)), pad(right, (4, 0))) == 0
