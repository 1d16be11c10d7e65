import pytest
import torch
from torch import nn
from torch.testing import assert_close

from geolip_model.layers.attention import SelfAttention
from geolip_model.layers.masks import merge_masks

FUTURE = torch.ones(6, 6, dtype=torch.bool).triu(1)


def as_float(mask, blocked=-torch.inf):
    return torch.zeros(mask.shape).masked_fill(mask, blocked)


@pytest.mark.parametrize(
    "mask",
    [FUTURE, as_float(FUTURE), FUTURE.expand(3, 6, 6), FUTURE.expand(6, 6, 6)],
    ids=["boolean", "float", "per sample", "per head"],
)
def test_each_form_of_a_causal_mask_acts_alike_in_both_streams(tiny, x, mask):
    model = tiny()
    assert_close(model(x, attn_mask=mask), model(x, is_causal=True))


@pytest.mark.parametrize("shape", [(6, 6), (6, 6, 6)])
@pytest.mark.parametrize("boolean", [True, False])
def test_masks_mean_what_they_do_in_torch(perturb, x, padding, shape, boolean):
    ours, theirs = (
        perturb(SelfAttention(12, 2, 0.0)),
        nn.MultiheadAttention(12, 2, batch_first=True),
    )
    theirs.in_proj_weight, theirs.in_proj_bias = ours.qkv.weight, ours.qkv.bias
    theirs.out_proj = ours.out
    mask = torch.randn(shape).index_fill(-1, torch.tensor(0), 0)
    mask, padding = (mask > 0, padding) if boolean else (mask, as_float(padding))
    expected, _ = theirs(x, x, x, attn_mask=mask, key_padding_mask=padding)
    assert_close(ours(x, merge_masks(x, 2, mask, padding)), expected)


def test_a_per_sample_mask_applies_to_its_own_sample(tiny, x):
    model, masks = tiny(), torch.randn(3, 6, 6)
    assert_close(model(x, attn_mask=masks)[1:2], model(x[1:2], attn_mask=masks[1]))


def test_is_causal_adds_to_the_other_masks(tiny, x, padding):
    model, bias = tiny(), torch.randn(6, 6)
    expected = model(x, bias + as_float(FUTURE), padding)
    assert_close(model(x, bias, padding, is_causal=True), expected)


def test_a_position_that_may_see_nothing_sees_nothing(tiny, x):
    model, mask = tiny(), torch.zeros(6, 6, dtype=torch.bool)
    mask[0] = True
    other = torch.cat([x[:, :1], torch.randn(3, 5, 12)], 1)
    assert_close(model(x, attn_mask=mask)[:, 0], model(other, attn_mask=mask)[:, 0])


def test_a_float_mask_that_overflows_under_autocast_leaves_no_row_shut(x):
    padding = as_float(torch.ones(3, 6, dtype=torch.bool), torch.finfo(torch.float32).min)
    with torch.autocast("cpu", torch.float16):
        mask = merge_masks(x, 2, key_padding_mask=padding)
    assert mask.bias.half().isfinite().all()
    assert mask.blind.all() and mask.padding.all()


def test_a_mask_of_ones_and_zeros_is_refused_as_ambiguous(tiny, x, padding):
    with pytest.raises(TypeError, match="key_padding_mask must be boolean"):
        tiny()(x, key_padding_mask=padding.long())


def test_a_mask_of_the_wrong_shape_is_named(tiny, x, padding):
    with pytest.raises(ValueError, match=r"attn_mask has shape \(3, 6\)"):
        tiny()(x, padding)
