"""The maximal update parametrisation."""

import random
from pathlib import Path

import pytest
import torch
from benchmarks.scaling import at, coordinates

from geolip_experiments.config import load_config
from geolip_experiments.errors import UserError
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    words = random.Random(0).choices(["the", "pond", "sleeps", "by", "old", "trees"], k=2000)
    (path := tmp_path_factory.mktemp("text") / "prose.txt").write_text(" ".join(words))
    config = load_config("shakespeare", {"data.source": path, "data.max_length": 16})
    return config, load_data(config, Path())


@pytest.mark.parametrize("settings", ["", "train.optimizer=muon", "model.preset=modern"])
@pytest.mark.slow
def test_outputs_and_their_changes_are_level_across_widths_only_with_mup(text, settings):
    config, data = load_config(text[0], ["train.lr=1e-3", *settings.split()]), text[1]
    narrow, wide, standard = (
        coordinates(at(config, *each), data) for each in ((64, 64), (512, 64), (512, None))
    )
    for name, (size, change) in narrow.items():
        assert 0.5 < wide[name][1] / change < 1.5, name
        assert wide[name][0] / size < 1.2, name
    assert max(standard[name][1] / change for name, (_, change) in narrow.items()) > 2.5


@pytest.mark.parametrize("architecture", ["geometric", "plain"])
def test_at_its_base_width_a_model_trains_as_it_does_without_mup(text, architecture):
    config = load_config(text[0], {"model.architecture": architecture, "train.steps": 5})
    with_, without = (next(Trainer(at(config, 64, b), text[1]).epochs()) for b in (64, None))
    assert with_.metrics["val/loss"] == without.metrics["val/loss"]


def test_the_rules_for_anchors_rotations_and_gates(text):
    trainer = Trainer(at(text[0], 256, 64), text[1])
    trainer.optimizer.set_progress(0.5)
    groups = {p: g for g in trainer.optimizer.adamw.param_groups for p in g["params"]}
    layer, rate = trainer.network.backbone.layer_0, trainer.optimizer.rate

    def factor(parameter):
        return (groups[parameter]["lr"] / rate).item()

    assert factor(layer.observer.anchors) == factor(layer.gate.linear.bias) == 1
    assert factor(layer.rotation.upper) == factor(layer.gate.linear.weight) == 0.25
    assert factor(trainer.network.embed.tokens.weight) == 1
    assert groups[layer.gate.linear.weight]["weight_decay"] == 4 * text[0].train.weight_decay
    assert torch.allclose(layer.gate.linear.bias, torch.tensor(-3.0), atol=0.1)


def test_the_plain_control_keeps_its_depth_and_a_base_must_be_a_possible_width(text):
    config = load_config(text[0], {"model.architecture": "plain"})
    narrow, wide = (Trainer(at(config, n, 16), text[1]).network.backbone for n in (16, 128))
    assert len(narrow.layers) == len(wide.layers)
    with pytest.raises(UserError, match=r"model\.base_width is no possible d_model"):
        at(config, 64, 30)
