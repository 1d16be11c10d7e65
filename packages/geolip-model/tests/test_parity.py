"""Agreement with outputs recorded from the author's geolip-core."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from geolip_model import from_geolip_core

PARITY = Path(__file__).parent / "parity"


def checkpoint(version):
    with np.load(PARITY / version / "weights.npz") as weights:
        return dict(weights), json.loads((PARITY / version / "config.json").read_text())


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-5), (torch.float32, 1e-4)])
@pytest.mark.parametrize("version", ["v1.0", "v1.1", "v1.1-tokens"])
def test_every_recorded_array_is_reproduced(version, dtype, tolerance):
    weights, settings = checkpoint(version)
    model = from_geolip_core(weights, **settings).to(dtype)
    with np.load(PARITY / version / "expected.npz") as arrays:
        expected = {key: torch.from_numpy(value) for key, value in arrays.items()}
    x, padding = expected.pop("input"), expected.pop("key_padding_mask")
    if x.is_floating_point():
        x = x.to(dtype).requires_grad_()

    output, states = model(x, return_geo_state=True)
    actual = {f"state.{i}.{k}": v for i, state in enumerate(states) for k, v in state.items()}
    actual["output"] = output
    actual["output_causal"] = model(x, is_causal=True)
    actual["output_padded"] = model(x, key_padding_mask=padding)[~padding]
    expected["output_padded"] = expected["output_padded"][~padding]
    if x.requires_grad:
        (actual["input_grad"],) = torch.autograd.grad((output * expected.pop("cotangent")).sum(), x)

    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0, check_dtype=False)


def test_token_settings_are_read_from_the_weights():
    weights, settings = checkpoint("v1.1-tokens")
    del settings["vocab_size"], settings["max_seq_len"]
    config = from_geolip_core(weights, **settings).config
    assert (config.vocab_size, config.max_seq_len) == (19, 12)


def test_training_a_converted_model_leaves_the_checkpoint_alone(perturb):
    weights, settings = checkpoint("v1.1")
    perturb(from_geolip_core(weights, **settings))
    np.testing.assert_equal(weights, checkpoint("v1.1")[0])


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"n_layers": 4}, "missing layer_3"),
        ({"n_layers": 2}, "unexpected .*layer_2"),
        ({"n_comp": 2}, "unexpected .*comps.2"),
        ({"d_model": 48}, "wrong shape"),
        ({"geo_residual": False}, "unexpected .*history"),
    ],
)
def test_settings_that_do_not_fit_the_checkpoint_are_refused(wrong, message):
    weights, settings = checkpoint("v1.1")
    with pytest.raises(ValueError, match=message):
        from_geolip_core(weights, **settings | wrong)
