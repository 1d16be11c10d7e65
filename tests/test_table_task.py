import numpy as np
import polars as pl
import pytest

import geolip_lab as lab
from geolip_lab.cli import printing

ROWS = [
    {"size": 1.5, "colour": "red", "noise": None},
    {"size": None, "colour": "mauve", "noise": 0},
]


@pytest.fixture
def frame(home):
    """The label needs both size and colour, which a linear model cannot combine."""
    rng = np.random.default_rng(0)
    size, colour = rng.normal(size=1200), rng.choice(["red", "blue"], 1200)
    noise = np.where(rng.random(1200) < 0.2, np.nan, rng.normal(size=1200))
    label = np.where((size > 0) == (colour == "red"), "fits", "clashes")
    columns = {"id": range(1200), "size": size, "colour": colour, "noise": noise, "label": label}
    return pl.DataFrame(columns).fill_nan(None)


@pytest.mark.slow
def test_it_learns_what_a_linear_model_cannot_and_predicts_from_any_form(frame, tmp_path):
    frame.write_csv(path := tmp_path / "rows.csv", separator=";", decimal_comma=True)
    summary = lab.data(path)
    assert summary["task"] == "table" and "'id' looks like an identifier" in str(summary["notes"])
    run = lab.train("table", {"train.batch_size": 32, "train.epochs": 4}, data=path)
    linear, trees = (each["metrics"]["test/accuracy"] for each in run["baselines"])
    assert linear < 0.7 and min(trees, run["metrics"]["test/accuracy"]) > 0.9

    model, few = lab.load(run["run_id"]), frame[:5]
    forms = few, few.drop("id", "label").rows(), few.to_dicts(), few.to_pandas()
    expected = [each["probability"] for each in model.predict(path)[:5]]
    for form in forms:
        assert [each["probability"] for each in model.predict(form)] == pytest.approx(expected)
    assert model.predict(ROWS)[0]["label"] == "fits"
    with pytest.raises(lab.UserError, match="lacks colour"):
        model.predict([{"size": 1, "noise": 2}])
    with pytest.raises(lab.UserError, match="size is 'big', not a number"):
        model.predict([("big", "red", 0)])


def test_the_label_is_not_guessed_from_among_the_features(frame):
    houses = frame.select(URIC_ACID="noise", garage="colour", price="size")
    with pytest.raises(lab.UserError, match=r"Set data\.label_column"):
        lab.data(houses)
    inputs = lab.data(houses, ["data.label_column=price"])["inputs"]
    assert inputs == {"URIC_ACID": "number", "garage": "category"}


def test_arrays_give_numbers(home):
    features = np.random.default_rng(0).normal(size=(200, 3))
    run = lab.train("table", {"train.epochs": 1}, data=(features, 5 + features @ [1, 2, 0.0]))
    (answer,) = lab.predict(run["run_id"], np.array([[1.0, 1, 0]]))["predictions"]
    assert answer["value"] == pytest.approx(8, abs=0.3)


def test_a_baseline_that_wins_comes_first_and_is_fitted_once(frame, tmp_path, capsys, monkeypatch):
    settings = {"train.steps": 1, "data.ignore_columns": ["noise"]}
    first = lab.train("table", settings, data=frame)
    assert "A baseline beats this model's val/accuracy" in capsys.readouterr().err
    lab.report(first["run_id"], tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert 0 < page.index("A baseline beats") < page.index("best epoch")
    monkeypatch.delattr("geolip_experiments.tasks._supervised.task.fit_baseline")
    assert lab.train("table", settings, data=frame)["baselines"] == first["baselines"]


@pytest.mark.slow
def test_a_sweep_is_summed_up_beside_its_baselines_and_served(frame, serve, capsys):
    sweep = lab.sweep("table", {"train.steps": 1, "sweep.parallel": 1}, data=frame, trials=2)
    printing.sweep(sweep)
    assert "A baseline beats" in capsys.readouterr().out.partition("\n\n")[0]
    expected = [each["probability"] for each in lab.predict("table", ROWS)["predictions"]]
    with serve(sweep) as post:
        answers = post(*ROWS).json()["predictions"]
    assert [each["probability"] for each in answers] == pytest.approx(expected)
