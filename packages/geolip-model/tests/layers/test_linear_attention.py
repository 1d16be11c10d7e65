"""Anchor attention and the window, against their definitions written out over all pairs."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from geolip_model import probe
from geolip_model.config import MODERN
from geolip_model.geometry.routing import EPSILON, address, attend, attend_causally
from geolip_model.layers.masks import merge_masks
from geolip_model.layers.window import attend_nearby

LINEAR = {"attention": "anchor", "window": 3}


def draw(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def assert_same_with_gradients(ours, expected, inputs):
    weights = torch.randn_like(expected)
    found = [
        (each, torch.autograd.grad((each * weights).sum(), inputs, retain_graph=True))
        for each in (ours, expected)
    ]
    assert_close(*found, atol=1e-9, rtol=1e-7)


def quadratic(q, k, v, anchors, causal):
    heads = []
    for c in range(q.shape[1]):
        own = F.normalize(anchors[c :: q.shape[1]], dim=-1)
        reads, writes = ((z[:, c] @ torch.cat([own, -own]).T / 0.1).softmax(-1) for z in (q, k))
        weights = (reads @ writes.mT).tril() if causal else reads @ writes.mT
        heads.append(weights @ v[:, c] / (weights.sum(-1, keepdim=True) + EPSILON))
    return torch.stack(heads, 1)


@pytest.mark.parametrize("length", [1, 5, 64, 65, 200])
@pytest.mark.parametrize("n_anchors", [3, 7, 12])
def test_the_chunked_recurrent_and_quadratic_forms_agree(length, n_anchors):
    inputs = draw(2, 3, length, 4), draw(2, 3, length, 4), draw(2, 3, length, 5), draw(n_anchors, 4)
    q, k, (v, anchors) = F.normalize(inputs[0], dim=-1), F.normalize(inputs[1], dim=-1), inputs[2:]
    parts = address(q, anchors), address(k, anchors), v
    assert_same_with_gradients(attend(*parts), quadratic(q, k, v, anchors, False), inputs)

    memory, steps = None, []
    for place in range(length):
        step, memory = attend_causally(*(part[:, :, place, None] for part in parts), memory)
        steps.append(step)
    for form in (attend_causally(*parts)[0], torch.cat(steps, 2)):
        assert_same_with_gradients(form, quadratic(q, k, v, anchors, True), inputs)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("length", "window"), [(1, 1), (7, 1), (6, 3), (7, 3), (12, 3), (5, 9)])
def test_the_window_equals_a_band_over_all_pairs(length, window, causal):
    q, k, v = inputs = draw(2, 3, length, 4), draw(2, 3, length, 4), draw(2, 3, length, 4)
    key_bias, places = torch.randn(2, length).double(), torch.arange(length)
    behind = places[:, None] - places
    band = torch.where((behind.abs() < window) & ((behind >= 0) | (not causal)), 0, -torch.inf)
    expected = F.scaled_dot_product_attention(q, k, v, band + key_bias[:, None, None])
    mask = merge_masks(q[:, 0], 3, None, key_bias, causal, linear=True)
    assert_same_with_gradients(attend_nearby(q, k, v, window, mask, 0), expected, inputs)


@pytest.mark.parametrize(
    "settings",
    [{"rope": True, "svd_rank": 2, "tap_dim": 3}, MODERN, {"window": 1}, {"architecture": "plain"}],
    ids=str,
)
def test_generation_continues_from_a_memory_of_fixed_size(tiny, settings):
    model = tiny(**LINEAR | {"vocab_size": 11} | settings).double().eval()
    tokens, memory, outputs, sizes = torch.randint(11, (2, 100)), {}, [], set()
    for part in tokens.split([9, 1, 1, 2, 70, 1, 16], 1):
        outputs.append(model(part, is_causal=True, memory=memory))
        sizes.add(sum(kept.numel() for kept in memory.values() if torch.is_tensor(kept)))
    assert_close(torch.cat(outputs, 1), model(tokens, is_causal=True), atol=1e-9, rtol=0)
    assert len(sizes) == 1


def test_no_later_token_changes_an_output_by_a_bit(tiny):
    model, x = tiny(**LINEAR), torch.randn(2, 150, 12)
    other = torch.cat([x[:, :70], 100 * torch.randn(2, 80, 12)], 1)
    assert torch.equal(*(model(each, is_causal=True)[:, :70] for each in (x, other)))


@pytest.mark.parametrize("causal", [False, True])
def test_no_tensor_grows_with_the_square_of_the_length(tiny, causal):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.size = max(self.size, result.numel() if torch.is_tensor(result) else 0)
            return result

    model, x = tiny(**LINEAR, svd_rank=2, dropout=0.1), torch.randn(1, 1024, 12)
    with Largest() as largest:
        padding = torch.arange(1024)[None] < 9
        model(x, key_padding_mask=padding, is_causal=causal).sum().backward()
    assert largest.size <= 1024 * 256


def test_left_padding_is_left_out_under_a_causal_mask(tiny):
    model, x = tiny(**LINEAR, rope=True, svd_rank=2).double(), torch.randn(1, 20, 12).double()
    padded = model(x, key_padding_mask=torch.arange(20)[None] < 5, is_causal=True)
    assert_close(padded[:, 5:], model(x[:, 5:], is_causal=True))


@pytest.mark.parametrize(
    "mask",
    [torch.eye(6) > 0, torch.randn(6, 6), torch.ones(6, 6).triu(2) > 0, torch.ones(5, 5) > 0],
)
def test_a_mask_that_anchors_cannot_express_is_refused(tiny, x, mask):
    with pytest.raises(ValueError, match="cannot express this attn_mask"):
        tiny(attention="anchor")(x, attn_mask=mask)


def test_a_memory_is_refused_where_it_would_be_wrong(tiny, x, padding):
    with pytest.raises(ValueError, match="needs a window"):
        tiny(window=2)(x, is_causal=True, memory={})
    with pytest.raises(ValueError, match="no other mask"):
        tiny(**LINEAR)(x, key_padding_mask=padding, is_causal=True, memory={})


def test_probes_read_the_anchors_that_route(tiny, x, padding):
    model = tiny(**LINEAR, n_anchors=6, film=False)
    assert probe(model, x)["slot_use.0"] > 0.5
    anchors = model["layer_0"]["observer"].anchors.data
    anchors[1], anchors[3] = anchors[0], -anchors[0]  # only the second shares a compartment
    assert probe(model, x)["collapsed_anchors.0"] == 1

    found = probe(model, x[:1, :1].expand(3, 6, -1), key_padding_mask=padding)  # all keys alike
    assert found["active_anchors.0"] == 3
    assert found["collisions.0"] == pytest.approx((5 + 3 + 1) / 12)
