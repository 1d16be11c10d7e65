"""Real runs with a planted fault get the right finding, and healthy ones get none."""

from pathlib import Path

import pytest
import torch
from benchmarks.doctor import FAULTS, train

from geolip_experiments.analysis.doctor import as_markdown, diagnose, overfitting_onset
from geolip_experiments.config import load_config
from geolip_experiments.history import EpochMetrics
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer


@pytest.mark.parametrize("rule", FAULTS)
@pytest.mark.slow
def test_a_planted_fault_gets_its_finding_and_usable_advice(rule):
    trainer = train(*FAULTS[rule])
    (finding,) = diagnose(trainer.config, trainer.history, "COMPLETE")
    assert finding.rule == rule
    assert load_config(trainer.config, finding.advice.split()).model_dump(exclude={"sweep"}) != (
        trainer.config.model_dump(exclude={"sweep"})
    )
    if rule == "overfitting":
        assert f"From epoch {overfitting_onset(trainer.history)}," in finding.evidence
        assert "The geometry is still moving" in finding.evidence


@pytest.mark.parametrize("seed", range(10, 12))  # not the seeds that the thresholds were set on
@pytest.mark.slow
def test_a_healthy_run_gets_no_finding(seed):
    trainer = train([f"seed={seed}", "train.epochs=6"])
    assert diagnose(trainer.config, trainer.history, "COMPLETE") == []


@pytest.mark.parametrize(("train_losses", "onset"), [((1.2, 1.1, 1.0), None), ((0.7, 0.6, 0.5), 2)])
def test_a_rise_is_no_overfitting_below_a_training_loss_that_smoothing_lifts(train_losses, onset):
    history = [
        EpochMetrics(epoch, {"train/initial_loss": 2, "train/loss": loss, "val/loss": val}, 0)
        for epoch, loss, val in zip((1, 2, 3), train_losses, (0.5, 0.65, 0.65), strict=True)
    ]
    assert overfitting_onset(history) == onset


def test_probes_do_not_change_training(monkeypatch):
    settings = ["data.limit=96", "train.epochs=2", "data.shift=1", "model.alignment=procrustes"]
    probed = train(settings).network.state_dict()
    monkeypatch.setattr("geolip_experiments.training.probing.Prober.measure", lambda self: {})
    torch.testing.assert_close(train(settings).network.state_dict(), probed, rtol=0, atol=0)


@pytest.mark.slow
def test_the_balancer_reseeds_and_regularises_within_bounds_and_survives_a_resume():
    config = load_config(
        "smoke", ["data.limit=30", "train.epochs=40", "train.lr=2e-2", "train.balancer=true"]
    )
    data = load_data(config, Path())
    whole = Trainer(config, data)
    anchors = whole.network.backbone["layer_0"]["observer"].anchors.data
    anchors[1:] = anchors[0]
    checkpoint = None
    for report in whole.epochs():
        if report.metrics["balancer/level"] == 1 and checkpoint is None:
            checkpoint = whole.checkpoint()

    first, last = whole.history[0].metrics, whole.history[-1].metrics
    assert first["balancer/reseeded.0"] == first["geometry/collapsed_anchors.0"] > 0
    assert last["geometry/collapsed_anchors.0"] == 0 and last["geometry/active_anchors.0"] > 8
    assert (first["balancer/dropout"], last["balancer/dropout"]) == pytest.approx((0.1, 0.4))
    assert last["balancer/weight_decay"] == pytest.approx(0.27)
    note = as_markdown(config, whole.history, "COMPLETE", "")
    assert "After epoch 1, the balancer re-seeded" in note and "raised dropout to 0.2" in note

    list((resumed := Trainer(config, data, checkpoint=checkpoint)).epochs())
    weights = resumed.network.state_dict(), whole.network.state_dict()
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.slow
def test_a_small_read_out_is_named_and_the_advice_cures_it():
    small = ["model.architecture=readout", "model.n_anchors=2", "model.n_comp=1", "train.epochs=4"]
    trainer = train(small)
    first, *_ = diagnose(trainer.config, trainer.history, "COMPLETE")
    assert first.rule == "small_readout"
    cured = train([*small, *first.advice.split()])
    assert diagnose(cured.config, cured.history, "COMPLETE") == []
