"""The scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_diabetes, load_digits, load_wine
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import geolip_lab as lab

QUICK = {"epochs": 2, "n_layers": 1}


@pytest.fixture(autouse=True)
def _no_store(tmp_path, monkeypatch):
    monkeypatch.setenv("GEOLIP_HOME", str(tmp_path / "store"))
    yield
    assert not (tmp_path / "store").exists()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["GeoLIPClassifier", "GeoLIPRegressor"])
def test_scikit_learns_own_checks(kind):
    results = check_estimator(getattr(lab, kind)(**QUICK), on_fail=None, on_skip=None)
    failed = {
        each["check_name"]: repr(each["exception"])
        for each in results
        if each["status"] == "failed"
    }
    assert not failed and len(results) > 40


def test_a_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), lab.GeoLIPClassifier(**QUICK))
    grid = {"geolipclassifier__n_anchors": np.array([4, 8])}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(
        *load_wine(return_X_y=True)
    )
    assert search.best_score_ > 0.9
    assert search.best_estimator_[-1].model_.config.model.n_anchors in (4, 8)


def test_cross_validation_of_a_number():
    regressor = lab.GeoLIPRegressor(predictor="linear")
    assert cross_val_score(regressor, *load_diabetes(return_X_y=True), cv=3).mean() > 0.4


def test_texts_keep_their_own_labels_and_name_no_file(messages):
    rows = pd.read_csv(messages)
    labels = rows["label"].map({"feline": "NA", "canine": "na;1"})
    fitted = lab.GeoLIPClassifier(**QUICK).fit(rows["text"], labels)
    for each in (fitted, pickle.loads(pickle.dumps(fitted))):
        assert each.predict(["old cat", "a dog", "cat.csv"]).tolist() == ["NA", "na;1", "NA"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_has_categories_gaps_and_any_names(frame):
    draw = np.random.default_rng(0)
    size, city = draw.normal(size=200), draw.choice(["Oslo", "Rome"], 200)
    X = frame({"label": np.where(size > 2, np.nan, size), "split": city, "y": draw.random(200)})
    y = (city == "Oslo") & (size < 1)
    fitted = lab.GeoLIPClassifier(predictor="boosting").fit(X, y)
    assert fitted.score(X, y) > 0.95 and fitted.predict(X).dtype == bool


def test_an_array_of_images():
    digits = load_digits()
    X, y = (15 * digits.images[:400]).astype(np.uint8), digits.target[:400]
    assert (
        lab.GeoLIPClassifier(predictor="linear").fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.8
    )


def test_a_tracked_fit_is_a_run(home):
    fitted = lab.GeoLIPClassifier(predictor="linear", track=True).fit(*load_wine(return_X_y=True))
    assert lab.runs()["run_id"].to_list() == [fitted.run_id_]


@pytest.mark.parametrize("name", ["year", "id", "", "span"])
def test_no_feature_of_a_frame_is_taken_for_something_else(name):
    values = pd.to_timedelta(range(120), "D") if name == "span" else np.arange(1900, 2020)
    X = pd.DataFrame({name: values, "split": ["train", "test"] * 60})
    y = np.arange(120) + 50.0 * (X["split"] == "test")
    assert lab.GeoLIPRegressor(predictor="linear").fit(X, y).score(X, y) > 0.99


def test_numbers_far_from_zero_stay_apart():
    X = np.random.default_rng(0).normal(size=(120, 3))
    far, y = X + 1.7e9, X[:, 0] > 0
    assert lab.GeoLIPClassifier(predictor="linear").fit(far, y).score(far, y) > 0.95


def test_every_row_gets_an_answer():
    texts = pd.Series([None, "", *(f"{'good' if n % 2 else 'bad'} item {n}" for n in range(60))])
    y = np.arange(62) % 2
    assert lab.GeoLIPClassifier(predictor="linear").fit(texts, y).score(texts, y) > 0.95
    X = pd.DataFrame({"sign": y + np.arange(62) / 999, "city": ["Oslo"] * 31 + ["Rome"] * 31})
    with pytest.warns(UserWarning, match="does not use 'nothing'"):
        fitted = lab.GeoLIPClassifier(predictor="linear").fit(X.assign(nothing=None), y)
    assert fitted.score(X.assign(city=["Bern", "Graz"] * 31, nothing=None), y) > 0.95
