import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from geolip_model import (
    CayleyOrthogonal,
    ConstellationObserver,
    ConvSVD,
    StemConfig,
    geo_transformer_small,
    probe,
)


def test_a_loss_on_the_state_reaches_the_parameters_that_the_output_does_not(tiny, x):
    model = tiny()
    _, states = model(x, return_geo_state=True)
    bridge = sum(F.cross_entropy(s["bridge"].mT, s["assignment"].detach().mT) for s in states)
    (bridge + states[-1]["geo_residual"].square().sum()).backward()
    for name, parameter in model.named_parameters():
        if ".bridge." in name or ".geo_residual." in name:
            assert parameter.grad.abs().max() > 1e-5, name


def test_rotations_follow_loaded_weights_and_learn_after_inference(tiny, x):
    model, other = tiny().eval(), tiny().eval()
    with torch.inference_mode():
        model(x)
    model.load_state_dict(other.state_dict())
    output = model(x)
    assert torch.equal(output, other(x))
    output[..., 0].sum().backward()
    assert model["cross_rot_0"].upper.grad.any()


@pytest.mark.parametrize("architecture", ["geometric", "plain"])
def test_dropout_acts_only_in_training(tiny, x, architecture):
    model = tiny(dropout=0.3, architecture=architecture)
    assert not torch.equal(model(x), model(x))
    assert torch.equal(model.eval()(x), model(x))


def test_a_swapped_observer_is_the_one_that_runs(tiny, x):
    model, observer = tiny(), ConstellationObserver(9, n_anchors=7, n_comp=5, d_comp=3)
    model["layer_0"]["observer"] = observer
    _, states = model(x, return_geo_state=True)
    assert_close(states[0]["patchwork"], observer(states[0]["embedding"])["patchwork"])


def test_any_module_can_stand_in_for_a_rotation(tiny, x):
    model = tiny(n_layers=3)
    expected = model(x)
    for owner, key in [(model["layer_1"], "rotation"), (model, "cross_rot_0")]:
        linear = nn.Linear(12, 12, bias=False)
        linear.weight.data = owner[key].matrix().detach()
        owner[key] = linear
        assert_close(model(x), expected)


def test_a_subclassed_rotation_keeps_its_own_matrix(tiny, x):
    class Negated(CayleyOrthogonal):
        """A rotation with a matrix of its own."""

        def matrix(self):
            return -super().matrix()

    model = tiny()
    model["cross_rot_0"] = CayleyOrthogonal(12)
    unrotated = model(x)
    model["cross_rot_0"] = Negated(12)
    assert not torch.allclose(model(x), unrotated)


def test_an_unknown_part_lists_the_known_ones(tiny):
    model = tiny()
    with pytest.raises(KeyError, match="layer_0, cross_rot_0, layer_1, final_norm"):
        model["layer_2"]
    with pytest.raises(KeyError, match="projection, observer"):
        model["layer_0"]["obsrever"] = nn.Identity()
    with pytest.raises(TypeError, match="Module"):
        model["final_norm"] = torch.relu


@pytest.mark.parametrize(
    ("settings", "tokens", "message"),
    [
        ({}, torch.zeros(2, 3, 5), r"\(batch, length, 12\)"),
        ({}, torch.zeros(2, 3, dtype=torch.long), "vocab_size"),
        ({"vocab_size": 5}, torch.zeros(3, dtype=torch.long), r"\(batch, length\)"),
        ({"vocab_size": 5, "max_seq_len": 2}, torch.zeros(1, 3, dtype=torch.long), "max_seq_len"),
    ],
)
def test_unusable_tokens_are_explained(tiny, settings, tokens, message):
    with pytest.raises(ValueError, match=message):
        tiny(**settings)(tokens)


def test_forward_uses_fused_attention_and_reads_nothing_back(tiny, x, padding):
    model = tiny()
    # Meta tensors hold no values, so any read by the host, which would stall a GPU, raises.
    assert copy.deepcopy(model).to("meta")(x.to("meta"), is_causal=True).shape == x.shape
    with torch.autograd.profiler.profile() as profile:
        model(x, key_padding_mask=padding)
    names = [event.name for event in profile.function_events]
    assert names.count("aten::_scaled_dot_product_flash_attention_for_cpu") == 4
    assert "aten::_linalg_check_errors" not in names


def test_a_compiled_model_is_one_graph_that_trains_probes_and_saves(tiny, x, padding, tmp_path):
    eager = tiny()
    model = copy.deepcopy(eager)
    model.compile(fullgraph=True, backend="aot_eager")
    masks = {"key_padding_mask": padding, "is_causal": True}
    outputs = [each(x, **masks) for each in (model, eager)]
    for output in outputs:
        output[..., 0].sum().backward()
    assert_close(*outputs)
    assert_close(model["cross_rot_0"].upper.grad, eager["cross_rot_0"].upper.grad)
    assert probe(model, x, **masks) == probe(eager, x, **masks) != {}
    model.save(tmp_path / "model.safetensors")
    assert_close(type(model).load(tmp_path / "model.safetensors")(x, **masks), outputs[0])


def test_the_stem_and_the_plain_control_are_one_graph(tiny):
    stem = ConvSVD((1, 5, 5), 12, StemConfig(width=4, rank=2, patch=2))
    model, images = nn.Sequential(stem, tiny(architecture="plain")), torch.randn(2, 1, 5, 5)
    assert_close(torch.compile(model, fullgraph=True, backend="eager")(images), model(images))


@pytest.mark.parametrize("masking", ["none", "causal", "padding"])
def test_without_dropout_memory_grows_linearly_with_length(masking):
    model = geo_transformer_small(d_model=16, n_heads=2, n_layers=2, d_comp=2, dropout=0)

    def kept_for_backward(length):
        padding = torch.zeros(1, length, dtype=torch.bool) if masking == "padding" else None
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: sizes.append(tensor.untyped_storage().nbytes()), lambda _: None
        ):
            model(torch.randn(1, length, 16), None, padding, masking == "causal")
        return sum(sizes)

    short, middle, long = map(kept_for_backward, (256, 512, 1024))
    assert long - middle == 2 * (middle - short)
