"""Muon, weight averaging and label smoothing."""

from pathlib import Path

import pytest
import torch

from geolip_experiments.config import load_config
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer
from geolip_experiments.training.muon import Muon, orthogonalise


@pytest.fixture(scope="module")
def data():
    return load_data(load_config("smoke", ["data.limit=100"]), Path())


def trainer(data, *overrides, **options):
    return Trainer(load_config("smoke", ["train.device=cpu", *overrides]), data, **options)


@pytest.mark.parametrize("shape", [(3, 8, 32), (2, 32, 8)])
def test_singular_values_come_near_one(shape):
    torch.manual_seed(0)
    matrices = torch.randn(shape) * torch.logspace(-3, 3, shape[0])[:, None, None]
    assert ((torch.linalg.svdvals(orthogonalise(matrices)) - 1).abs() < 0.35).all()


def test_muon_moves_matrices_and_convolutions_as_torch_moves_matrices():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(16, 32), (16, 32), (48, 16), (16, 4, 3, 3)]]
    ours = [weight.clone().requires_grad_() for weight in start]
    theirs = [weight.flatten(1).clone().requires_grad_() for weight in start]
    optimizers = (
        Muon(dict.fromkeys(ours, 1), torch.tensor(0.02), 0.5),
        torch.optim.Muon(theirs, 0.02, 0.5, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(4):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    for a, b, first in zip(ours, theirs, start, strict=True):
        assert (a.flatten(1) - b).norm() < 0.02 * (a - first).norm()  # torch iterates in bf16


def test_muon_leaves_the_head_and_the_anchors_to_adamw(data):
    run = trainer(data, "train.optimizer=muon")
    next(run.epochs())
    slots = run.optimizer.state()
    assert "backbone.layer_0.content.ffn.up.weight/momentum" in slots
    assert "stems.pixels.conv.patches.weight/momentum" in slots
    assert {"head.weight/exp_avg", "backbone.layer_0.observer.anchors/exp_avg"} <= slots.keys()


def test_an_average_is_plain_until_its_window_fills(data):
    run, seen = Trainer(load_config("smoke", ["train.average=0.75"]), data), []
    for run.steps_done, value in enumerate([4, 8, 12, 16, 30], 1):
        run.network.head.bias.data.fill_(value)
        run.average.update_parameters(run.network)
        seen.append(run.average.module.head.bias[0].item())
    assert seen == pytest.approx([4, 6, 8, 10, 15])


def test_the_average_is_what_is_scored_and_kept_and_the_recipe_resumes(data):
    recipe = ("train.optimizer=muon", "train.average=0.9", "data.cutout=2", "train.epochs=3")
    whole, broken = trainer(data, *recipe), trainer(data, *recipe)
    next(broken.epochs())
    resumed = trainer(data, *recipe, checkpoint=broken.checkpoint())
    *_, last = whole.epochs()
    assert list(resumed.epochs())[-1].metrics["val/loss"] == last.metrics["val/loss"]

    kept = whole.best_model().score(data.val, "val")["val/loss"]
    assert kept == pytest.approx(last.metrics["best/loss"], rel=1e-5)
    live = whole.task.score(whole.network.eval(), data.val.batches(100))["loss"]
    assert live != pytest.approx(last.metrics["val/loss"], rel=1e-2)


def test_smoothing_changes_the_training_loss_and_not_the_score(data):
    runs = [trainer(data, "model.dropout=0", f"train.label_smoothing={s}") for s in (0, 0.5)]
    batch = data.train.sample(50)
    training, scoring = (
        [run.task.loss(run.network.train(mode), batch)["loss"].item() for run in runs]
        for mode in (True, False)
    )
    assert training[0] != training[1]
    assert scoring[0] == scoring[1]
