import pytest
import torch
from torch import nn
from torch.testing import assert_close

from geolip_model import ConvSVD, StemConfig, geo_transformer_small
from geolip_model.layers.spectrum import spectrum_features


def small_stem(shape, patch=4):
    return ConvSVD(shape, 12, StemConfig(width=6, rank=3, patch=patch))


def test_the_cifar_model_has_the_cards_size():
    with torch.device("meta"):
        stem = ConvSVD((3, 32, 32), 256, StemConfig())
        model = nn.Sequential(stem, geo_transformer_small(), nn.Linear(256, 10))
    assert stem.n_tokens == 65
    assert round(sum(p.numel() for p in model.parameters()) / 1e6, 1) == 8.8


@pytest.mark.parametrize(
    ("shape", "patch", "tokens"), [((1, 8, 8), 2, 17), ((3, 9, 5), 4, 7), ((2, 3, 2), 4, 2)]
)
def test_any_image_size_gives_tokens_that_cover_every_pixel(shape, patch, tokens):
    images = torch.randn(2, *shape, requires_grad=True)
    output = small_stem(shape, patch).eval()(images)
    assert output.shape == (2, tokens, 12)
    assert torch.equal(output[0, 0], output[1, 0])
    (output * torch.randn_like(output)).sum().backward()
    assert images.grad.all()


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 9, 17), (1, 1, 1)])
@pytest.mark.parametrize(("stages", "patch"), [(2, 2), (2, 6), (3, 4), (3, 8)])
def test_a_deeper_stem_gives_as_many_tokens(shape, stages, patch):
    stem = ConvSVD(shape, 12, StemConfig(width=2, stages=stages, rank=2, patch=patch))
    assert stem(torch.randn(2, *shape)).shape == (2, small_stem(shape, patch).n_tokens, 12)


def test_a_patch_that_the_stages_cannot_halve_is_refused():
    with pytest.raises(ValueError, match="patch"):
        StemConfig(stages=3, patch=6)


@pytest.mark.parametrize("autocast", [False, True])
def test_every_parameter_learns_the_svd_projection_too(perturb, autocast):
    stem = perturb(small_stem((3, 8, 8)))
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        output = stem(torch.randn(4, 3, 8, 8))
    (output * torch.randn_like(output)).sum().backward()
    for name, parameter in stem.named_parameters():
        assert 1e-3 < parameter.grad.abs().max() < torch.inf, name


def test_the_stem_runs_in_half_precision(perturb):
    stem, images = perturb(small_stem((3, 8, 8))), torch.randn(4, 3, 8, 8)
    expected = stem(images)
    assert_close(stem.half()(images.half()).float(), expected, atol=0.03, rtol=0)


def test_images_of_another_shape_are_refused():
    with pytest.raises(ValueError, match=r"\(3, 8, 8\), not \(2, 8, 8, 3\)"):
        small_stem((3, 8, 8))(torch.zeros(2, 8, 8, 3))


def test_the_features_are_those_of_the_svd():
    z = torch.randn(30, 4, dtype=torch.float64)
    _, sigma, vt = torch.linalg.svd(z / 30**0.5, full_matrices=False)
    weights = torch.stack([sigma ** (2 * p) / (sigma ** (2 * p)).sum() for p in (1, 2, 4, 8)])
    scale = sigma.square().mean(0, keepdim=True).log()
    peaks = (4 * weights.square().sum(-1)).log()
    shares = 2 * (weights @ vt.square() - 1 / 4).flatten()
    assert_close(spectrum_features(z), torch.cat([scale, peaks, shares]), atol=1e-5, rtol=0)


def test_slight_noise_moves_the_features_slightly():
    z = torch.randn(64, 200, 16)
    moved = spectrum_features(z + 0.01 * torch.randn_like(z)) - spectrum_features(z)
    assert moved.abs().max() < 0.05


@pytest.mark.parametrize(
    "z",
    [torch.zeros(8, 4), torch.eye(8, 4), torch.ones(8, 4), 1e4 * torch.eye(2, 4)],
    ids=["zero", "repeated", "rank one", "large and wide"],
)
def test_degenerate_spectra_have_finite_gradients(z):
    z = z.clone().requires_grad_()
    features = spectrum_features(z)
    (features * torch.randn_like(features)).sum().backward()
    assert features.isfinite().all() and z.grad.isfinite().all()


def test_autocast_does_not_coarsen_the_features(x):
    with torch.autocast("cpu", torch.bfloat16):
        features = spectrum_features(x)
    assert torch.equal(features, spectrum_features(x))


def test_padded_rows_are_left_out_of_the_spectrum(x, padding):
    padding[2] = True
    features = spectrum_features(x, padding)
    assert_close(features[1], spectrum_features(x[1, :4]))
    assert features.isfinite().all()
