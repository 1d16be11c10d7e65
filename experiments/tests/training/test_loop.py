import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from geolip_data import Split
from geolip_data.loading import lone_input
from geolip_experiments.config import load_config
from geolip_experiments.errors import TrainingError, UserError
from geolip_experiments.predictor import Predictor
from geolip_experiments.tasks import load_data, make_task
from geolip_experiments.training.loop import Trainer
from geolip_experiments.training.optimizer import learning_rate


@pytest.fixture(scope="module")
def data():
    return load_data(load_config("smoke", ["data.limit=100"]), Path())


def trainer(data, *overrides, **options):
    return Trainer(load_config("smoke", ["train.device=cpu", *overrides]), data, **options)


def finish(trainer):
    list(trainer.epochs())
    return [{k: v for k, v in r.metrics.items() if "time/" not in k} for r in trainer.history]


def test_the_seed_decides_the_metrics(data):
    first = finish(trainer(data))
    assert first == finish(trainer(data))
    assert first != finish(trainer(data, "seed=1"))


def test_a_resumed_run_repeats_an_unbroken_one(data):
    settings = ("train.epochs=3", "data.shift=1", "data.flip=true", "model.n_layers=2")
    whole, broken = trainer(data, *settings), trainer(data, *settings)
    next(broken.epochs())
    resumed = trainer(data, *settings, checkpoint=broken.checkpoint())
    assert finish(resumed) == finish(whole)
    torch.testing.assert_close(
        resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0
    )


def test_accumulation_gives_the_gradient_of_the_whole_batch(data):
    def gradient(*overrides):
        run = trainer(data, "model.dropout=0", *overrides)
        run.network.train = lambda mode=True: torch.nn.Module.train(
            run.network, False
        )  # fixed norms
        run.optimizer.step = lambda: None
        next(run.epochs())
        return run.network.head.weight.grad

    whole = gradient("train.batch_size=100")
    torch.testing.assert_close(gradient("train.batch_size=30", "train.accumulate=4"), whole)


def test_the_best_epoch_is_kept_and_patience_ends_the_run(data):
    wrong = Split(data.val.tensors | {"label": data.val.tensors["label"].roll(1)})
    run = trainer(
        replace(data, val=wrong), "train.epochs=30", "train.patience=2", "train.metric=val/loss"
    )
    losses = [metrics["val/loss"] for metrics in finish(run)]
    assert len(losses) == losses.index(min(losses)) + 3
    model = Predictor.from_bytes(run.best_model().to_bytes(), "weights")
    assert model.score(wrong, "val")["val/loss"] == pytest.approx(min(losses), rel=1e-5)


@pytest.mark.parametrize("lr", ["1e4", "1e30"])
def test_divergence_is_an_error(data, lr):
    with pytest.raises(TrainingError, match=r"Diverged.*train\.lr"):
        finish(trainer(data, f"train.lr={lr}"))


def test_geometry_is_reported_for_each_layer_and_not_for_the_control(data):
    metrics = finish(trainer(data, "train.epochs=1", "model.n_layers=2"))[0]
    stats = ("stream_agreement", "anchor_entropy", "active_anchors", "gate_opening")
    assert {f"geometry/{stat}.{layer}" for stat in stats for layer in (0, 1)} <= set(metrics)
    plain = finish(trainer(data, "train.epochs=1", "model.architecture=plain"))[0]
    assert not any(key.startswith("geometry/") for key in plain)


def test_bf16_follows_float32(data):
    half, full = (finish(trainer(data, f"train.precision={p}"))[0] for p in ("bf16", "float32"))
    assert half["train/loss"] != full["train/loss"]
    assert half["train/loss"] == pytest.approx(full["train/loss"], rel=0.05)


def test_the_rate_rises_then_falls_to_zero():
    config = load_config("smoke", ["train.lr=2", "train.warmup=0.2"]).train
    rates = [learning_rate(config, progress) for progress in (0, 0.1, 0.2, 0.6, 1)]
    assert rates == pytest.approx([0, 1, 2, 1, 0])


def test_fine_tuning_keeps_the_body_and_renews_the_head_for_other_classes(data):
    finish(source := trainer(data))
    model = source.best_model()
    renamed = replace(data, info=data.info | {"classes": list("abcdefghij")})
    for target, keeps_head in ((data, True), (renamed, False)):
        weights = trainer(target, pretrained=model).network.state_dict()
        same = {key: torch.equal(weights[key], model.weights[key]) for key in weights}
        assert same.pop("head.weight") == same.pop("head.bias") == keeps_head
        assert all(same.values())
    with pytest.raises(UserError, match=r"model\.n_heads is 2 there and 4 here"):
        trainer(data, "model.n_heads=4", pretrained=model)


def test_a_damaged_checkpoint_is_named(data):
    next((run := trainer(data)).epochs())
    for content in (run.checkpoint()[:-10], b"not a checkpoint"):
        with pytest.raises(UserError, match="damaged"):
            trainer(data, checkpoint=content)


def test_the_card_preset_has_the_cards_size():
    info = {"shape": [3, 32, 32], "mean": [0] * 3, "std": [1] * 3, "classes": list("abcdefghij")}
    info |= lone_input("images")
    assert round(make_task(load_config("cifar10-card"), info).count_parameters(), -5) == 8_800_000


def test_the_loop_imports_no_tracker():
    code = (
        "import sys, geolip_experiments.training.loop, geolip_experiments.tasks.images;"
        "print({'mlflow', 'ray', 'polars', 'optuna'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("architecture", ["geometric", "conv"])
@pytest.mark.parametrize("name", ["spread", "bridge", "contrastive", "cv"])
def test_each_loss_is_logged_and_falls_under_its_weight(data, name, architecture):
    settings = (f"model.architecture={architecture}", "model.manifold_dim=6", "data.shift=1")
    idle, pushed = (
        finish(trainer(data, *settings, "train.epochs=3", f"loss.{name}={weight}"))[-1]
        for weight in (1e-9, 10)
    )
    assert pushed[f"train/{name}_loss"] < idle[f"train/{name}_loss"]
    assert {key for key in pushed if key.startswith("train/") and key.endswith("_loss")} == {
        f"train/{name}_loss",
        "train/initial_loss",
    }


@pytest.mark.parametrize("extra", ["", "train.eval_every=3", "train.steps=9 train.average=0.9"])
def test_a_run_that_stops_after_every_step_repeats_an_unbroken_one(data, extra):
    settings = f"train.batch_size=25 train.epochs=2 data.shift=1 {extra}".split()
    whole, broken = trainer(data, *settings), trainer(data, *settings)
    while not broken.finished:
        broken.advance(0)
        torch.rand(1)  # whatever else the process does
        broken = trainer(data, *settings, checkpoint=broken.checkpoint())
    assert finish(broken) == finish(whole)
    weights = broken.network.state_dict(), whole.network.state_dict()
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ("train.steps=6", [4, 6]),
        ("train.steps=7 train.eval_every=3", [3, 6, 7]),
        ("train.epochs=2 train.eval_every=5", [5, 8]),
        ("train.steps=99 train.eval_every=2 train.patience=2 train.lr=1e-30", [2, 4, 6]),
        ("train.epochs=2", [None, None]),
    ],
)
def test_scoring_and_patience_follow_the_steps(data, settings, steps):
    run = trainer(data, "train.batch_size=25", *settings.split())
    for part in run.network.modules():
        part.momentum = 0  # so that without learning, the score stays as it is
    assert [metrics.get("train/step") for metrics in finish(run)] == steps


def test_scoring_more_often_changes_no_weight(data):
    runs = [
        trainer(data, "train.batch_size=25", *settings)
        for settings in (["train.epochs=2"], ["train.steps=8", "train.eval_every=3"])
    ]
    rates = [finish(run)[-1]["train/lr"] for run in runs]
    assert rates[0] == rates[1] < runs[0].config.train.lr / 20
    torch.testing.assert_close(*(run.network.state_dict() for run in runs), rtol=0, atol=0)
