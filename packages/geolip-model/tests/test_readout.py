"""The anchor read-out, alone and at the end of a transformer."""

import pytest
import torch
import torch.nn.functional as F

from geolip_model import AnchorReadout, ModelConfig, compartment_outputs, probe
from geolip_model.analysis import watch
from geolip_model.layers import readout

KINDS = [
    {"architecture": "readout"},
    {"architecture": "geometric", "pooling": "readout"},
    {"architecture": "plain", "pooling": "readout"},
]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind["architecture"])


@pytest.mark.parametrize(("n_anchors", "n_comp"), [(7, 3), (6, 1), (4, 4)])
def test_each_anchor_reports_its_nearest_real_token(tiny, x, padding, n_anchors, n_comp):
    model = tiny(architecture="readout", n_anchors=n_anchors, n_comp=n_comp)
    with watch(model) as calls:
        features = model(x, padding)
    state, anchors = calls[0].state, model["readout"]["observer"].anchors
    assert torch.allclose(state["points"].norm(dim=-1), torch.ones(()), atol=1e-5)
    for row, length in enumerate((~padding).sum(1)):
        for k, anchor in enumerate(anchors):
            cos = F.cosine_similarity(state["points"][row, :length, k % n_comp], anchor[None])
            assert state["token"][row, k] == cos.argmax()
            expected = 32 / n_comp**0.5 * cos.max().relu() ** 2
            assert features[row, k].item() == pytest.approx(expected.item(), abs=1e-4)


@each_kind
def test_padding_changes_nothing_and_every_weight_learns(tiny, x, padding, kind):
    model = tiny(**kind, geo_residual=False)
    features = model(x, key_padding_mask=padding)
    assert features.shape == (3, 7)
    assert torch.allclose(features[2], model(x[2:, :2])[0], atol=1e-4)
    features.sum().backward()
    assert all(each.grad.abs().sum() > 0 for each in model["readout"].parameters())


def test_a_row_of_padding_alone_has_no_features_and_finite_gradients(tiny, x):
    model = tiny(architecture="readout")
    features = model(x, torch.ones(3, 6, dtype=torch.bool))
    features.sum().backward()
    assert not features.any() and all(p.grad.isfinite().all() for p in model.parameters())


def test_many_cosines_go_a_few_rows_at_a_time_to_the_same_result(tiny, monkeypatch):
    model, x = tiny(architecture="readout", n_anchors=200), torch.randn(8, 90, 12)
    padding = torch.arange(90) >= torch.arange(0, 80, 10)[:, None]

    def run():
        with torch.profiler.profile(profile_memory=True) as profile:
            features = model(x, padding)
            gradients = torch.autograd.grad(features.sum(), [*model.parameters()])
        return max(each.self_cpu_memory_usage for each in profile.events()), features, *gradients

    whole = run()
    monkeypatch.setattr(readout, "MOST_COSINES", 90 * 200)
    parts = run()
    assert parts[0] < 4 * 8 * 90 * 200 / 5 < whole[0]
    torch.testing.assert_close(parts[1:], whole[1:], atol=1e-3, rtol=1e-4)


def test_the_compartments_answer_apart_and_their_mean_is_the_answer():
    head, features = torch.nn.Linear(7, 5), torch.rand(4, 7, requires_grad=True)
    outputs = compartment_outputs(head, features, 3)
    assert torch.allclose(outputs.mean(0), head(features), atol=1e-6)
    (gradient,) = torch.autograd.grad(outputs[1].sum(), features)
    assert gradient.any(0).nonzero().flatten().tolist() == [1, 4]


@each_kind
def test_it_is_saved_and_probed(tiny, x, padding, tmp_path, kind):
    model = tiny(**kind).eval()
    model.save(tmp_path / "model.safetensors")
    assert torch.equal(type(model).load(tmp_path / "model.safetensors")(x), model(x))
    depth, anchors = len(model.layers), model["readout"]["observer"].anchors
    assert 3 <= probe(model, x, key_padding_mask=padding)[f"active_anchors.{depth}"] <= 7
    with torch.no_grad():
        anchors[1] = anchors[3] = anchors[0]  # of which only the second shares its sphere
    assert probe(model, x)[f"collapsed_anchors.{depth}"] == 1


def test_it_trains_in_half_precision_and_compiles_whole(tiny, x, padding):
    model = tiny(architecture="readout")
    expected = model(x, padding)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.allclose(model(x, padding).float(), expected, atol=0.5)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert torch.allclose(compiled(x, padding), expected, atol=1e-5)


def test_settings_that_need_positions_are_refused():
    with pytest.raises(ValueError, match="vocab_size"):
        AnchorReadout(vocab_size=10)
    with pytest.raises(ValueError, match="conv has no tokens"):
        ModelConfig(architecture="conv", pooling="readout")
