import pytest
import torch

from geolip_model import ModelConfig, build_transformer

# Every width differs, so a transposed or mismatched axis cannot pass by accident.
TINY = {
    "d_model": 12,
    "n_heads": 2,
    "n_layers": 2,
    "n_anchors": 7,
    "manifold_dim": 9,
    "n_comp": 3,
    "d_comp": 5,
    "context_dim": 8,
    "quat_dim": 4,
    "dropout": 0.0,
}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def perturb():
    """Move a module's weights off their initial values, at which many paths are idle."""

    def perturb(module):
        with torch.no_grad():
            for parameter in module.parameters():
                parameter.add_(0.1 * torch.randn_like(parameter))
        return module

    return perturb


@pytest.fixture
def tiny(perturb):
    """Build a tiny model with perturbed weights."""
    return lambda **overrides: perturb(build_transformer(ModelConfig(**TINY | overrides)))


@pytest.fixture
def x():
    return torch.randn(3, 6, TINY["d_model"])


@pytest.fixture
def padding():
    """Rows with 6, 4 and 2 real positions."""
    return torch.arange(6) >= torch.tensor([[6], [4], [2]])
