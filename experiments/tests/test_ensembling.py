"""Choosing among predictors, on made-up held-out outputs and on real ones."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from sklearn import metrics

from geolip_experiments.config import load_config, override
from geolip_experiments.ensembling import Selection
from geolip_experiments.fitting import fit_predictor
from geolip_experiments.predictor import Predictor
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import Effort, make_task
from geolip_experiments.tasks._fitting import half_width
from geolip_experiments.tasks._supervised.targets import OneClass
from geolip_experiments.training.loop import Trainer

INFO = {"columns": [{"name": "x", "kind": "number"}], "inputs": {"fields": ["x"]}}


def selection(outputs, truth, allows=lambda _: True, metric=None, **info):
    config = load_config("table", {"train.metric": metric, "predictor": "linear"})
    info = INFO | (info or {"classes": ["a", "b"]})
    held = ({"outputs": each.double(), "truth": truth} for each in outputs)
    models = [Predictor(config, info, {}, {}, "", (), each) for each in held]
    return Selection(make_task(config, info), models, allows)


def logits(margins):
    return torch.stack([-margins, margins], -1) / 2


@pytest.fixture
def views():
    """Two noisy views of the truth, one of them overconfident, and a third that knows nothing."""
    torch.manual_seed(0)
    truth = torch.arange(1000) % 2
    margins = (2.0 * truth - 1) * torch.tensor([[1.0], [1], [0]]) + torch.randn(3, 1000)
    return logits(margins * torch.tensor([[2.0], [20], [1]])), truth


def test_an_ensemble_weighs_its_members_by_what_they_know(views):
    finalists = (chosen := selection(*views)).finalists(range(3))
    shares, weights, calibration, scores = finalists["ensemble"]
    assert chosen.winner(finalists) == "ensemble"
    assert shares[0] == pytest.approx(shares[1], abs=0.2) and shares.get(2, 0) < 0.1
    assert scores["val/accuracy"] > finalists["linear"].scores["val/accuracy"] + 0.05
    assert weights[1] / shares[1] == pytest.approx(0.1, rel=0.2)
    assert calibration["scale"] == pytest.approx(2, rel=0.25)  # as their errors are independent


def test_a_limit_narrows_the_choice(views):
    finalists = (chosen := selection(*views, lambda own: set(own) == {2})).finalists(range(3))
    assert finalists[chosen.winner(finalists)].shares == {2: 1}
    assert (none := selection(*views, lambda _: False)).winner(none.finalists(range(3))) is None


def test_the_best_of_many_guessers_is_known_to_be_a_guesser():
    scores = []
    for seed in range(6):
        torch.manual_seed(seed)
        chosen = selection(logits(torch.randn(40, 200)), torch.arange(200) % 2)
        finalists = chosen.finalists(range(40))
        seeming = finalists[chosen.winner(finalists)].scores["val/accuracy"]
        scores.append([seeming, chosen.unbiased_score(range(40))])
    seeming, unbiased = np.mean(scores, 0)
    assert seeming > 0.58 and unbiased == pytest.approx(0.5, abs=0.035)


def test_a_rare_class_gets_a_threshold_that_finds_it():
    torch.manual_seed(0)
    margins = torch.randn(4000) - 3.5
    truth = margins.sigmoid().bernoulli().long()
    chosen = selection([logits(margins)], truth, metric="val/balanced_accuracy")
    assert chosen.finalists([0])["linear"].scores["val/balanced_accuracy"] > 0.62


def test_each_of_several_labels_gets_its_own_threshold():
    torch.manual_seed(0)
    margins = 1.5 * torch.randn(4000, 2) + torch.tensor([1.0, -3])
    truth = margins.sigmoid().bernoulli().bool()
    chosen = selection([margins], truth, metric="val/macro_f1", labels=["common", "rare"])
    *_, calibration, scores = chosen.finalists([0])["linear"]
    assert calibration["offsets"][1] > calibration["offsets"][0]
    assert scores["val/macro_f1"] > chosen.target.score(margins, truth)["macro_f1"] + 0.03


@pytest.mark.parametrize("folds", [None, 3])
def test_a_stored_ensemble_answers_as_its_members_do(home, tmp_path, folds):
    rng = np.random.default_rng(0)
    size, word = rng.normal(size=300), rng.choice(["good", "bad"], 300)
    notes = [f"a {w} one, the {n}th of " + "many " * (n % 7) for n, w in enumerate(word)]
    label = np.where(abs(size) + (word == "good") + rng.normal(0, 0.3, 300) > 1.2, "yes", "no")
    pl.DataFrame({"size": size, "note": notes, "label": label}).write_csv(tmp_path / "rows.csv")
    cuts = {"data.source": tmp_path / "rows.csv", "data.refit": True, "data.folds": folds}
    setup = Setup.load(load_config("text", cuts | {"train.epochs": 1, "data.max_length": 8}))
    task, data = setup.task, setup.data
    models = [fit_predictor(task, data, kind, Effort()) for kind in task.predictors()]
    for anchors in (4, 8):
        list(
            (
                trainer := Trainer(override(setup.config, {"model.n_anchors": anchors}), data)
            ).epochs()
        )
        models.append(trainer.best_model())
    assert all(torch.equal(m.held_out["truth"], models[0].held_out["truth"]) for m in models)

    chosen = Selection(task, models, lambda _: True)
    blend = chosen.finalists(range(5))["linear"]
    blend = blend._replace(
        shares=dict.fromkeys(range(5), 0.2), weights={n: n + 1.0 for n in range(5)}
    )
    stored = chosen.predictor(blend, data.info, dict(data.start)).to_bytes()
    ensemble = Predictor.from_bytes(stored, "The ensemble")
    batch = ensemble.task.split_of(data, "test").sample(30)
    with torch.no_grad():
        parts = [by * model.network(batch) for by, model in enumerate(models, 1)]
        torch.testing.assert_close(ensemble.network(batch), sum(parts), atol=1e-4, rtol=1e-4)
    (answer,) = ensemble.predict([(2.0, "a good one")])
    assert answer["label"] == "yes"
    assert len(ensemble.lineage[0].ids["train"]) == 270 and "val" not in ensemble.lineage[0].ids
    leaning = replace(ensemble, info=ensemble.info | {"calibration": {"offsets": [99, 0]}})
    (answer,) = leaning.predict([(2.0, "a good one")])
    assert answer["label"] == "no" and answer["probability"] < 0.5


@pytest.mark.parametrize("classes", [2, 5])
def test_the_scores_of_classes_are_scikit_learns(classes):
    for seed in range(5):
        torch.manual_seed(seed)
        truth, outputs = (
            torch.arange(60) ** 2 % 7 % classes,
            torch.randn(60, classes).round().double(),
        )
        truth[:classes] = torch.arange(classes)
        scores, chances = (
            OneClass({"classes": [*range(classes)]}).score(outputs, truth),
            outputs.softmax(1),
        )
        ranked = (outputs[:, 1] - outputs[:, 0]) if classes == 2 else chances
        auc = metrics.roc_auc_score(truth, ranked, multi_class="ovr")
        assert scores["roc_auc"] == pytest.approx(auc, abs=0.01)
        assert scores["log_loss"] == pytest.approx(metrics.log_loss(truth, chances))
        balanced = metrics.balanced_accuracy_score(truth, outputs.argmax(1))
        assert scores["balanced_accuracy"] == pytest.approx(balanced)


@pytest.mark.parametrize("rows", [9, 19, 200])
def test_an_interval_covers_nine_in_ten_however_few_rows_set_it(rows):
    torch.manual_seed(0)
    errors = torch.randn(2000, rows + 1) ** 3
    covered = [abs(each[0]) <= half_width(each[1:]) for each in errors]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.02)
