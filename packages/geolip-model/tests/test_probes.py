import math

import pytest
import torch
from torch import nn

from geolip_model import probe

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
    assert set(results) == {f"{name}.{layer}" for name in STATISTICS for layer in (0, 1)}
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
    assert probe(model, x, key_padding_mask=padding) == pytest.approx(expected, abs=1e-5)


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
