"""Baselines are models like any other: trained, compared, promoted, loaded and served."""

import numpy as np
import polars as pl
import pytest

import geolip_lab as lab
from geolip_experiments.config import load_config
from geolip_experiments.fitting import fit_predictor
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import Effort

QUICK = {"train.steps": 1}


@pytest.fixture
def frame(home):
    """Each target needs both size and colour, which a linear model cannot combine."""
    rng = np.random.default_rng(0)
    size, colour = rng.normal(size=600), rng.choice(["red", "blue"], 600)
    signed = size * np.where(colour == "red", 1, -1)
    targets = {
        "class": np.where(signed > 0, "fits", "clashes"),
        "three": np.array(["low", "mid", "high"])[np.digitize(signed, [-0.4, 0.4])],
        "labels": np.array(["c", "a;c", "a;b"])[np.digitize(signed, [-0.4, 0.4])],
        "number": 100 + 10 * signed + rng.normal(size=600),
    }
    return lambda target: pl.DataFrame({"size": size, "colour": colour, "label": targets[target]})


@pytest.mark.parametrize(
    ("target", "metric"),
    [("class", "accuracy"), ("three", "accuracy"), ("labels", "micro_f1"), ("number", "r2")],
)
@pytest.mark.parametrize("kind", ["boosting", "kernel"])
def test_a_table_predictor_is_a_run_that_scores_as_it_did_when_fitted(frame, kind, target, metric):
    run = lab.train("table", {"predictor": kind}, data=frame(target))
    assert run["metrics"][f"test/{metric}"] > 0.9
    assert [each["predictor"] for each in run["baselines"]] == ["linear"] + ["boosting"] * (
        kind == "kernel"
    )
    again = lab.evaluate(run["run_id"], split="val")["metrics"]
    assert again == pytest.approx({k: v for k, v in run["metrics"].items() if k in again}, abs=1e-5)


def test_a_baseline_is_compared_promoted_reported_and_exported(frame, tmp_path, capsys):
    rows = frame("class")
    network = lab.train("table", QUICK, data=rows)
    assert "train with predictor=boosting" in capsys.readouterr().err
    trees = lab.train(network["run_id"], {"predictor": "boosting"})
    assert network["baselines"][1]["metrics"] == pytest.approx(trees["metrics"])
    compared = lab.compare(network["run_id"], trees["run_id"])
    assert compared["settings"]["predictor"] == [None, "boosting"]
    assert "other rows" not in capsys.readouterr().err

    lab.promote(network["run_id"], "m")
    assert lab.promote(trees["run_id"], "m")["version"] == 2
    folder = lab.export("models:/m@champion", tmp_path / "out")["path"]
    assert not list((tmp_path / "out").rglob("*.pkl"))
    assert "lightgbm" in (tmp_path / "out" / "requirements.txt").read_text()
    assert lab.predict(folder, [(2.0, "red")])["predictions"][0]["label"] == "fits"
    lab.report(trees["run_id"], tmp_path / "page.html")
    assert "Confusion matrix" in (tmp_path / "page.html").read_text()
    assert lab.doctor(trees["run_id"])["findings"] == []
    assert "alias geometric" in lab.explain(folder, (2.0, "red"))["note"]
    for needs_a_network in (
        lambda: lab.load(folder).embed([(2.0, "red")]),
        lambda: lab.explain(folder),
        lambda: lab.align(folder, folder),
        lambda: lab.train(network["run_id"], {"train.init_from": trees["run_id"]}),
    ):
        with pytest.raises(lab.UserError, match="Only a network can"):
            needs_a_network()


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("ngrams", "network or linear or boosting or kernel for this data"),
        ("ensemble", "Only `geolip auto"),
    ],
)
def test_a_predictor_that_does_not_suit_is_named(frame, kind, message):
    with pytest.raises(lab.UserError, match=message):
        lab.train("table", {"predictor": kind}, data=frame("class"))


def test_n_grams_read_words_that_training_never_saw(home):
    rng = np.random.default_rng(0)
    stems = ["".join(rng.choice(list("bdfgklmnprst"), 5)) for _ in range(200)]
    endings = ["ake", "ung"] * 100
    texts = [f"ana {stem}{ending} iki" for stem, ending in zip(stems, endings, strict=True)]
    run = lab.train("text", {"predictor": "ngrams"}, data=(texts, endings))
    assert run["metrics"]["test/accuracy"] == 1
    answers = lab.predict(run["run_id"], ["zzqung", "ZZQAKE", "漢"])["predictions"]
    assert [each["label"] for each in answers[:2]] == ["ung", "ake"]
    assert answers[2]["probability"] < 0.7 < answers[0]["probability"]


@pytest.mark.parametrize("predictor", ["network", "boosting"])
def test_a_number_has_an_interval_that_covers_nine_in_ten(frame, predictor):
    rows = frame("number")
    cuts = {"data.val_fraction": 0.5, "data.test_fraction": 0, "predictor": predictor}
    run = lab.train("table", QUICK | cuts, data=rows[:400])
    answers = lab.predict(run["run_id"], rows[400:])["predictions"]
    low, high = np.array([each["interval"] for each in answers]).T
    truth = rows[400:]["label"].to_numpy()
    assert 0.83 < ((low <= truth) & (truth <= high)).mean() < 0.97


@pytest.mark.parametrize("predictor", ["network", "boosting"])
@pytest.mark.slow
def test_a_refit_learns_from_the_validation_rows_and_is_never_scored_on_them(frame, predictor):
    rows, settings = frame("class"), {"predictor": predictor, "train.steps": 5}
    usual = lab.train("table", settings, data=rows)
    refit = lab.train("table", settings | {"data.refit": True}, data=rows)
    assert refit["metrics"]["val/loss"] == pytest.approx(usual["metrics"]["val/loss"], rel=0.05)
    assert refit["metrics"]["test/loss"] != usual["metrics"]["test/loss"]
    assert lab.evaluate(refit["run_id"], split="train")["rows"] == 540
    assert lab.evaluate(refit["run_id"], rows)["rows"] == 60
    with pytest.raises(lab.UserError, match="no val split"):
        lab.evaluate(refit["run_id"], split="val")
    counts = (tables := lab.tables(refit["run_id"]))["confusion"]  # from before it learned them
    right = sum(count for true, predicted, count in counts.rows() if true == predicted)
    assert right / counts["count"].sum() == pytest.approx(refit["metrics"]["val/accuracy"])
    if predictor == "network":
        assert "anchor_use" in tables and lab.align(refit["run_id"], usual["run_id"])["layers"]


def test_baselines_are_fitted_on_each_fold_and_a_failure_is_recorded(frame, monkeypatch, tmp_path):
    monkeypatch.setattr("lightgbm.cv", lambda *_, **__: 1 / 0)
    run = lab.train("table", QUICK | {"data.folds": 3}, data=frame("class"))
    linear, trees = run["baselines"]
    assert linear["metrics"]["val/loss"] == pytest.approx(np.log(2), abs=0.03)
    assert trees["metrics"] == {} and trees["error"].startswith("ZeroDivisionError")
    lab.report(run["run_id"], tmp_path / "page.html")
    assert "A baseline failed, gradient boosting" in (tmp_path / "page.html").read_text()


def test_a_constant_answer_cannot_win_where_a_class_is_rare(home):
    features = np.random.default_rng(0).normal(size=(600, 2))
    labels = np.where(features[:, 0] > 1.6, "rare", "usual")
    run = lab.train("table", QUICK, data=(features, labels))
    assert lab.runs()["metric"].to_list() == ["val/macro_f1"]
    assert {"val/roc_auc", "val/log_loss", "val/balanced_accuracy"} <= set(run["metrics"])


def test_many_classes_get_a_bounded_number_of_trees(home, tmp_path):
    features = np.random.default_rng(0).normal(size=(1500, 2))
    labels = [f"c{number % 500}" for number in range(1500)]
    pl.DataFrame(features).with_columns(label=pl.Series(labels)).write_csv(tmp_path / "rows.csv")
    setup = Setup.load(load_config("table", {"data.source": tmp_path / "rows.csv"}))
    model = fit_predictor(setup.task, setup.data, "boosting", Effort())
    assert model.network.members[0].boosters[0].num_trees() <= 4000


@pytest.mark.slow
def test_trees_are_served(frame, serve):
    run, row = lab.train("table", {"predictor": "boosting"}, data=frame("number")), (1.0, "red")
    (expected,) = lab.predict(run["run_id"], [row])["predictions"]
    with serve(run) as post:
        (answer,) = post(dict(zip(("size", "colour"), row, strict=True))).json()["predictions"]
    assert answer["interval"] == pytest.approx(expected["interval"])
