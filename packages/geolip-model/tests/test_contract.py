"""What holds for every variant of the model."""

import pytest
import torch
from torch.testing import assert_close

VARIANTS = {
    "v1.1": {},
    "v1.0": {"geo_residual": False},
    "unrotated": {"cross_layer_rotation": False},
    "one layer": {"n_layers": 1},
    "anchor per compartment": {"n_comp": 7},
    "crowded sphere": {"n_anchors": 12, "manifold_dim": 4},
    "tokens": {"vocab_size": 11},
    "plain": {"architecture": "plain"},
    "plain tokens": {"architecture": "plain", "vocab_size": 11},
}


@pytest.fixture(params=VARIANTS)
def settings(request):
    return VARIANTS[request.param]


@pytest.fixture
def model(tiny, settings):
    return tiny(**settings)


@pytest.fixture
def tokens(model, x):
    return torch.randint(11, x.shape[:2]) if model.config.vocab_size else x


def backward(output):
    (output * torch.randn_like(output)).sum().backward()


def all_finite(model, output):
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    return bool(gradients) and all(tensor.isfinite().all() for tensor in [output, *gradients])


def test_every_parameter_learns(model, tokens):
    backward(model(tokens))
    # Only a loss on the state reaches the bridge, or the last layer's write to the residual.
    exempt = (".bridge.", f"layer_{model.config.n_layers - 1}.geo_residual.")
    for name, parameter in model.named_parameters():
        if not any(part in name for part in exempt):
            assert parameter.grad.abs().max() > 1e-5, name


def test_padded_positions_change_nothing(model, tokens, padding):
    assert_close(model(tokens, key_padding_mask=padding)[1:2, :4], model(tokens[1:2, :4]))


def test_future_positions_change_nothing(model, tokens):
    assert_close(model(tokens, is_causal=True)[:, :3], model(tokens[:, :3], is_causal=True))


def test_empty_rows_and_left_padding_stay_finite(model, tokens):
    padding = torch.arange(6) < torch.tensor([[0], [2], [6]])
    output = model(tokens, key_padding_mask=padding, is_causal=True)
    backward(output)
    assert all_finite(model, output)


@pytest.mark.parametrize("autocast", [True, False], ids=["autocast", "cast"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_follows_float32(model, tokens, padding, dtype, autocast):
    expected = model(tokens, key_padding_mask=padding)
    if not autocast:
        model.to(dtype)
        tokens = tokens.to(dtype) if tokens.is_floating_point() else tokens
    with torch.autocast("cpu", dtype, enabled=autocast):
        output = model(tokens, key_padding_mask=padding)
    backward(output)
    assert all_finite(model, output)
    assert (output - expected).norm() / expected.norm() < 10 * torch.finfo(dtype).eps


def test_saving_and_loading_keeps_the_function(model, tokens, tmp_path):
    model.save(tmp_path / "model.safetensors")
    loaded = type(model).load(tmp_path / "model.safetensors")
    assert loaded.config == model.config
    assert_close(loaded(tokens), model(tokens))


def test_the_seed_decides_the_weights(tiny, settings):
    def weights(seed):
        torch.manual_seed(seed)
        return torch.nn.utils.parameters_to_vector(tiny(**settings).parameters())

    assert torch.equal(weights(1), weights(1))
    assert not torch.equal(weights(1), weights(2))
