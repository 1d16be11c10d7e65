"""What holds for every variant of the model."""

from copy import deepcopy

import pytest
import torch
from torch.testing import assert_close

from geolip_model import bridge_loss
from geolip_model.analysis.watching import watch
from geolip_model.config import MODERN

TOGETHER = {
    "cm_gate": True,
    "svd_rank": 3,
    "tap_dim": 4,
    "rope": True,
    "gate_bias": -2,
    "copy_streams": True,
    "input_rotor": True,
}
LINEAR = {"attention": "anchor", "window": 2}
REMOVED = {"film": False, "composition": "linear", "geo_residual": False, "alignment": "none"}

VARIANTS = {
    "v1.1": {},
    "v1.0": {"geo_residual": False},
    "unrotated": {"cross_layer_rotation": False},
    "one layer": {"n_layers": 1},
    "anchor per compartment": {"n_comp": 7},
    "crowded sphere": {"n_anchors": 12, "manifold_dim": 4},
    "tokens": {"vocab_size": 11},
    **{key: {key: value} for key, value in TOGETHER.items()},
    "procrustes": {"alignment": "procrustes"},
    "whitening": {"alignment": "whitening"},
    "unaligned": {"alignment": "none"},
    "linear": {"composition": "linear"},
    "no film": {"film": False},
    "all added": TOGETHER | {"alignment": "procrustes", "n_layers": 3},
    "all added, tokens": TOGETHER | {"alignment": "whitening", "vocab_size": 11},
    "all removed": REMOVED | {"cross_layer_rotation": False},
    "anchor": {"attention": "anchor"},
    "window": {"window": 2},
    "anchor, window": LINEAR,
    "anchor, no film": LINEAR | {"film": False},
    "anchor, all added": TOGETHER | LINEAR | {"copy_streams": False, "vocab_size": 11},
    "pre_norm": {"pre_norm": True},
    "additive": {"output": "additive"},
    "modern": MODERN,
    "modern, anchor": MODERN | LINEAR,
    "plain window": {"architecture": "plain", "window": 2},
    "plain rope": {"architecture": "plain", "rope": True},
    "plain": {"architecture": "plain"},
    "plain tokens": {"architecture": "plain", "vocab_size": 11},
}
# Compiling takes seconds, so a variant is left out if another has all of its options and more.
WIDEST = {
    name: settings
    for name, settings in VARIANTS.items()
    if not any(settings.items() < other.items() for other in VARIANTS.values())
}


@pytest.fixture(params=VARIANTS)
def settings(request):
    return VARIANTS[request.param]


@pytest.fixture
def model(tiny, settings, x):
    """With running statistics, if it has any, that are past their start and then held still."""
    model = tiny(**settings)
    model(x)
    return model.eval()


@pytest.fixture
def tokens(model, x):
    return torch.randint(11, x.shape[:2]) if model.config.vocab_size else x


def backward(output, **options):
    (output * torch.randn_like(output)).sum().backward(**options)


def all_finite(model, output):
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    return bool(gradients) and all(tensor.isfinite().all() for tensor in [output, *gradients])


def test_every_parameter_learns(model, tokens):
    with watch(model.train()) as layers:
        output = model(tokens)
    backward(output, retain_graph=True)
    by_task = {name for name, p in model.named_parameters() if p.grad is not None and p.grad.any()}
    for seen in layers:
        if seen.state:
            bridge_loss(seen.state).backward(retain_graph=True)

    # Without FiLM the geometry is only observed. Only a head reads the last write to the residual.
    by_bridge = (".bridge.",) if model.config.film else (".projection.", ".observer.")
    for name, parameter in model.named_parameters():
        if model.config.attention == "anchor" and name.endswith(".anchors"):
            assert name in by_task
        elif not name.startswith(f"layer_{model.config.n_layers - 1}.geo_residual."):
            assert 1e-6 < parameter.grad.abs().max() < torch.inf, name
            assert (name in by_task) != any(part in name for part in by_bridge), name


def test_padded_positions_change_nothing(model, tokens, padding):
    assert_close(model(tokens, key_padding_mask=padding)[1:2, :4], model(tokens[1:2, :4]))


@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
def test_future_positions_change_nothing(model, tokens, training):
    def run(tokens, **masks):
        return deepcopy(model).train(training)(tokens, **masks)

    expected = run(tokens[:, :3], is_causal=True)
    assert_close(run(tokens, is_causal=True)[:, :3], expected)
    assert_close(run(tokens, attn_mask=torch.ones(6, 6).triu(1) > 0)[:, :3], expected)


def test_padding_stays_out_of_running_statistics(model, tokens, padding):
    def trained_on(tokens):
        (copy := deepcopy(model).train())(tokens, key_padding_mask=padding)
        return copy.state_dict()

    other = tokens.clone()
    other[padding] = tokens.roll(1, 0)[padding]
    assert_close(trained_on(other), trained_on(tokens))


@pytest.mark.parametrize("settings", WIDEST.values(), ids=WIDEST)
def test_it_compiles_without_a_graph_break(model, tokens, padding):
    torch.compiler.reset()
    expected = deepcopy(model).train()(tokens, key_padding_mask=padding, is_causal=True)
    model.train().compile(fullgraph=True, backend="eager")
    assert_close(model(tokens, key_padding_mask=padding, is_causal=True), expected)


def test_empty_rows_and_left_padding_stay_finite(model, tokens):
    padding = torch.arange(6) < torch.tensor([[0], [2], [6]])
    output = model.train()(tokens, key_padding_mask=padding, is_causal=True)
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
        output = model.train()(tokens, key_padding_mask=padding)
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


@pytest.mark.parametrize(
    ("conflict", "reason"),
    [
        ({"cm_gate": True, "n_anchors": 3}, "n_anchors .* at least 4"),
        ({"cm_gate": True, "manifold_dim": 3}, "manifold_dim .* at least 4"),
        ({"film": False, "svd_rank": 2}, "svd_rank acts through FiLM"),
        ({"tap_dim": 2, "n_layers": 1}, "reads earlier layers"),
        ({"input_rotor": True, "composition": "linear"}, "needs composition"),
        ({"rope": True, "n_heads": 4}, "is odd"),
        ({"attention": "anchor", "copy_streams": True}, "softmax in both streams"),
        ({"window": 0}, "window .* at least 1"),
        ({"alignment": "best"}, "must be one of"),
        ({"architecture": "conv"}, "takes images"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(tiny, conflict, reason):
    with pytest.raises(ValueError, match=reason):
        tiny(**conflict)
