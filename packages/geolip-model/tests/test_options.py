"""What each option is for. The contract tests hold them all to the same rules besides."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from geolip_model import (
    ConvGeometricBackbone,
    GeometricTransformer,
    ModelConfig,
    StemConfig,
    bridge_loss,
    fit_procrustes,
    geo_transformer_small,
    probe,
)
from geolip_model.layers.alignment import RunningAlignment


def planted_rotation(dim):
    return torch.linalg.qr(torch.randn(dim, dim)).Q


@pytest.mark.parametrize("settings", [{"film": False}, {}, {"architecture": "plain"}])
def test_rope_depends_on_relative_position_alone(tiny, x, settings):
    model = tiny(rope=True, **settings)
    shifted, padding = F.pad(x, (0, 0, 50, 0)), (torch.arange(56) < 50).expand(3, 56)
    assert_close(model(shifted, key_padding_mask=padding)[:, 50:], model(x), atol=1e-4, rtol=0)
    assert (model(x.flip(1)).flip(1) - model(x)).abs().max() > 1e-2


def test_a_low_gate_bias_passes_the_input_through():
    x = torch.randn(2, 9, 64)
    kept = {
        bias: F.cosine_similarity(
            geo_transformer_small(d_model=64, gate_bias=bias)(x), x, -1
        ).mean()
        for bias in (0, -4)
    }
    assert kept[0] < 0.3 and kept[-4] > 0.99


def test_copied_streams_start_equal():
    for copy in (True, False):
        model = geo_transformer_small(d_model=16, copy_streams=copy).eval()
        _, states = model(torch.randn(2, 5, 16), return_geo_state=True)
        assert all(torch.allclose(s["content"], s["geometric"], atol=1e-5) for s in states) == copy


@pytest.mark.parametrize("input_rotor", [False, True])
def test_only_an_input_rotor_makes_the_hamilton_product_nonlinear(tiny, input_rotor):
    layer = tiny(input_rotor=input_rotor)["layer_0"].double()
    _, state = layer(torch.randn(1, 200, 12, dtype=torch.float64))
    arms = layer["compose"].arms(state["content"], layer["rotation"](state["geometric"]))
    arms, composed = arms[0].flatten(1), state["composed"][0]
    residual = (arms @ torch.linalg.lstsq(arms, composed).solution - composed).abs().max()
    assert residual > 0.1 if input_rotor else residual < 1e-9
    assert_close(composed.view(200, 4, -1).norm(dim=1), torch.ones(200, 4).double())


def test_taps_hold_each_positions_own_earlier_states(tiny, x):
    model = tiny(tap_dim=4, n_layers=3)
    _, states = model(x, return_geo_state=True)
    assert [state["taps"].shape[-1] for state in states] == [4, 8, 8]
    assert_close(states[2]["taps"][..., :4], model["layer_0"]["taps"].write(x))


def test_running_procrustes_finds_a_planted_rotation():
    align, rotation = RunningAlignment(16, whiten=False), planted_rotation(16)
    for step in range(80):
        b = torch.randn(8, 50, 16) + 1
        aligned = align(b, a := b @ rotation - 2)
        assert step or torch.equal(aligned, b)
    assert (aligned - a).norm() / a.norm() < 0.02
    assert_close(align.matrix @ align.matrix.T, torch.eye(16), atol=1e-4, rtol=0)


def test_running_whitening_gives_unit_covariance():
    align = RunningAlignment(8, whiten=True)
    mix = planted_rotation(8) @ torch.linspace(1, 3, 8).diag() @ planted_rotation(8)
    for _ in range(80):
        white = align(b := torch.randn(40, 100, 8) @ mix + 5, b).flatten(0, 1)
    assert_close(white.T.cov(), torch.eye(8), atol=0.12, rtol=0)
    assert white.mean(0).abs().max() < 0.1


@pytest.mark.parametrize("wider", [0, 5])
def test_procrustes_recovers_a_planted_map_and_finds_none_in_noise(wider):
    source, rotation = torch.randn(400, 10), planted_rotation(10 + wider)[:10]
    target = 3 * source @ rotation + 1
    fit = fit_procrustes(source[:200], target[:200])
    assert_close(fit.rotation.float(), rotation)
    assert fit.explained(source[200:], target[200:]) == pytest.approx(1)
    assert fit_procrustes(target, source).explained(target, source) == pytest.approx(1)
    assert fit_procrustes(source[:20], target[20:40]).explained(source[40:220], target[220:]) < 0


def test_saving_a_swapped_part_says_what_loading_needs(tiny, x, tmp_path):
    class Sum(nn.Linear):
        """A linear map of the sum of two inputs."""

        def forward(self, a, b):
            return super().forward(a + b)

    model, path = tiny(), tmp_path / "model.safetensors"
    model["layer_1"]["compose"], model["cross_rot_0"] = Sum(12, 16), nn.Identity()
    needs = r"parts=\{'cross_rot_0': torch.*Identity.*'layer_1.compose': .*Sum"
    with pytest.warns(UserWarning, match=needs):
        model.save(path)
    with pytest.raises(ValueError, match=needs):
        GeometricTransformer.load(path)
    parts = {"layer_1.compose": Sum(12, 16), "cross_rot_0": nn.Identity()}
    assert_close(GeometricTransformer.load(path, parts)(x), model(x))


def test_a_part_of_the_same_class_with_other_settings_is_a_swap(tiny, tmp_path):
    model = tiny()
    model["layer_0"]["content"] = type(model["layer_0"]["content"])(12, n_heads=4)
    with pytest.warns(UserWarning, match=r"layer_0\.content"):
        model.save(tmp_path / "model.safetensors")


def test_whitening_stays_finite_when_cast_to_bf16():
    settings = {"d_model": 64, "n_layers": 1, "vocab_size": 4, "rope": True, "dropout": 0}
    model = geo_transformer_small(alignment="whitening", **settings).bfloat16()
    assert model["layer_0"]["rotation"].covariance.dtype == torch.float32
    with torch.no_grad():
        assert all(model(torch.randint(4, (2, 4))).isfinite().all() for _ in range(90))


@pytest.mark.parametrize("shape", [(4, 3, 9, 14), (1, 1, 2, 3)])
def test_the_conv_backbone_learns_compiles_and_is_probed(perturb, shape):
    config = ModelConfig(architecture="conv", d_model=16, n_anchors=8, manifold_dim=6, dropout=0)
    model = perturb(ConvGeometricBackbone(shape[1], config, StemConfig(width=4, rank=3)))
    images = torch.randn(shape)
    out, states = model(images, return_geo_state=True)
    ((out * torch.randn_like(out)).sum() + sum(map(bridge_loss, states))).backward()
    assert [name for name, p in model.named_parameters() if not 0 < p.grad.norm() < torch.inf] == []
    assert 0 < probe(model, images)["gate_opening.3"] < 1
    with torch.autocast("cpu", torch.bfloat16):
        assert (model(images) - out).norm() / out.norm() < 0.3
    assert_close(torch.compile(model, fullgraph=True, backend="eager")(images), out)
