import subprocess
import sys
from dataclasses import asdict, replace

import pytest
import torch

import geolip_model
from geolip_model import (
    GeometricTransformer,
    ModelConfig,
    StemConfig,
    build_transformer,
    geo_transformer_esm2,
    geo_transformer_small,
    geo_transformer_vision,
)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_settings_are_read_without_importing_torch():
    script = "import sys; from geolip_model import ModelConfig; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_exported_name_resolves():
    for name in set(geolip_model.__all__) - {"MODERN"}:
        assert getattr(geolip_model, name).__name__ == name
    assert ModelConfig(**geolip_model.MODERN).pre_norm
    assert not hasattr(geolip_model, "GeometricTransfomer")


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        (ModelConfig, "architecture", "mlp"),
        (ModelConfig, "d_model", 64.0),
        (ModelConfig, "n_heads", 0),
        (ModelConfig, "n_heads", 7),
        (ModelConfig, "n_layers", True),
        (ModelConfig, "n_comp", 33),
        (ModelConfig, "manifold_dim", 1),
        (ModelConfig, "dropout", 1.0),
        (ModelConfig, "dropout", float("nan")),
        (ModelConfig, "geo_residual", "no"),
        (ModelConfig, "vocab_size", 0),
        (StemConfig, "patch", 0),
    ],
)
def test_a_refusal_starts_with_the_field(kind, field, value):
    with pytest.raises(ValueError, match=rf"^{field} \("):
        kind(**{field: value})


def test_a_preset_takes_overrides_and_its_config_round_trips():
    with torch.device("meta"):
        model = geo_transformer_small("mine", d_model=16, n_layers=1, vocab_size=5, max_seq_len=9)
        again = GeometricTransformer("again", **asdict(model.config))
    assert (model.name, model.config.d_model, model.config.n_anchors) == ("mine", 16, 16)
    assert again.config == model.config
    assert again["pos_embed"].weight.shape == (9, 16)


def test_the_geometric_class_refuses_to_be_plain():
    with pytest.raises(ValueError, match="build_transformer"):
        geo_transformer_small(architecture="plain")


@pytest.mark.parametrize(
    ("preset", "authors"),
    [
        (geo_transformer_small, 8_457_664),
        (geo_transformer_vision, 18_051_648),
        (geo_transformer_esm2, 284_599_104),
    ],
)
def test_presets_have_the_authors_parameters_less_the_idle_ones(preset, authors):
    with torch.device("meta"):
        model = preset()
    c = model.config
    first_history = (c.n_comp * c.d_comp + 3) * c.context_dim + c.context_dim**2
    assert count(model) == authors - first_history


@pytest.mark.parametrize("n_layers", [1, 3])
@pytest.mark.parametrize("d_model", [16, 32, 128, 256])
def test_the_plain_control_is_as_large_as_the_geometric_model(d_model, n_layers):
    config = ModelConfig(d_model=d_model, n_layers=n_layers, context_dim=16, d_comp=8, quat_dim=8)
    with torch.device("meta"):
        geometric = build_transformer(config)
        plain = build_transformer(replace(config, architecture="plain"))
    assert count(plain) == pytest.approx(count(geometric), rel=0.01)
    assert 3 <= plain["layer_0"]["ffn"].up.out_features / d_model <= 5.5
