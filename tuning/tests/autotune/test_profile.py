import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from geolip_data import Dataset, Split, load_images
from geolip_data.loading import lone_input
from geolip_experiments.config import load_config
from geolip_experiments.tasks import make_task
from geolip_tuning.profile.fields import Profile
from geolip_tuning.profile.measures import (
    cluster_structure,
    effective_rank,
    intrinsic_dimension,
    measure_profile,
)


def measure(data):
    return measure_profile(make_task(load_config("images"), data.info), data)


def embedded(points, dimension=64):
    """The same distances, in a larger space and far from its origin."""
    basis = torch.linalg.qr(torch.randn(dimension, points.shape[1])).Q
    return (points @ basis.T).double() + 1000


def swiss_roll():
    turn, height = 1.5 * math.pi * (1 + 2 * torch.rand(1000)), 20 * torch.rand(1000)
    return torch.stack([turn * turn.cos(), height, turn * turn.sin()], 1)


def torus(dimension):
    angles = 2 * math.pi * torch.rand(1000, dimension)
    return torch.cat([angles.cos(), angles.sin()], 1)


def sphere(dimension):
    return torch.nn.functional.normalize(torch.randn(1000, dimension + 1))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("make", "dimension"),
    [
        (lambda: torus(1), 1),
        (swiss_roll, 2),
        (lambda: torus(3), 3),
        (lambda: sphere(5), 5),
        (lambda: torch.randn(1000, 8), 8),
        (lambda: sphere(10), 10),
    ],
)
def test_intrinsic_dimension_of_known_manifolds(make, dimension, seed):
    torch.manual_seed(seed)
    assert intrinsic_dimension(embedded(make())) == pytest.approx(dimension, rel=0.15)


def test_effective_rank_counts_equal_directions():
    assert effective_rank(embedded(torch.eye(8))) == pytest.approx(7)  # centring takes one


def test_planted_clusters_are_found_and_noise_has_none():
    torch.manual_seed(0)
    noise = torch.randn(400, 10).double()
    count, silhouette = cluster_structure(noise + 20 * torch.eye(10)[torch.arange(400) % 8])
    assert count == 8
    assert silhouette > 0.5 > 0.25 > cluster_structure(noise)[1]


def test_a_profile_reads_training_data_alone_and_survives_as_tags(tmp_path):
    data = load_images("digits", cache=Path(), limit=300)
    profile = measure(data)
    assert (profile.rows, profile.classes, profile.length) == (300, 10, 64)
    assert profile.balance > 0.99
    assert profile == measure(replace(data, val=None, test=None))
    streamed = load_images("digits", cache=tmp_path, limit=300, stream=True)
    assert profile == measure(streamed) == Profile.from_tags(profile.as_tags())


@pytest.mark.parametrize("rows", [1, 2, 50])
def test_identical_examples_have_a_profile(rows):
    images = {"image": torch.zeros(rows, 1, 4, 4, dtype=torch.uint8)}
    split = Split(images | {"label": torch.zeros(rows, dtype=torch.long)})
    info = {"classes": ["a", "b"], "shape": [1, 4, 4], "mean": [0], "std": [1]} | lone_input(
        "images"
    )
    profile = measure(Dataset(split, None, None, info))
    assert (profile.intrinsic_dimension, profile.effective_rank, profile.balance) == (0, 0, 0)
