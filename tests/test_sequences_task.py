"""The sequences task, and the images task on folders, from training to prediction."""

import numpy as np
import pytest
from PIL import Image
from scipy.stats import spearmanr

import geolip_lab as lab
from geolip_experiments.config import load_config
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer

SMALL = {"model.d_model": 16, "model.n_layers": 1, "train.epochs": 6, "train.lr": 1e-2}


def save(path, regression):
    """Rows whose label follows from the first feature's mean. The padding is NaN."""
    rng = np.random.default_rng(0)
    signal, lengths = rng.normal(size=200), rng.integers(2, 7, size=200)
    features = rng.normal(0, 0.1, (200, 6, 3))
    features[..., 0] += signal[:, None]
    features[np.arange(6) >= lengths[:, None]] = np.nan
    labels = (500 + 10 * signal).round() if regression else np.where(signal > 0, 7, 3)
    np.savez(path, features=1000 + 50 * features, labels=labels, lengths=lengths)
    return labels


@pytest.fixture(scope="module")
def regressor(tmp_path_factory):
    save(path := tmp_path_factory.mktemp("arrays") / "rows.npz", regression=True)
    config = load_config("sequences", SMALL | {"data.source": str(path)})
    data = load_data(config, path.parent)
    trainer = Trainer(config, data)
    list(trainer.epochs())
    return trainer.best_model(), data.val.tensors


def test_classes_are_learnt_and_predicted_from_a_file(home, tmp_path):
    labels = save(path := tmp_path / "rows.npz", regression=False)
    run = lab.train("sequences", SMALL | {"data.source": str(path)})["run_id"]
    assert lab.evaluate(run)["metrics"]["test/accuracy"] > 0.8
    predictions = lab.predict(run, [path])["predictions"]
    assert predictions[3]["input"] == f"{path}[3]"
    assert np.mean([each["label"] for each in predictions] == labels.astype(str)) > 0.9


def test_regression_is_scored_and_predicted_in_the_labels_units(regressor):
    model, val = regressor
    rows = [row[:length] for row, length in zip(val["features"], val["length"], strict=True)]
    values = np.array([each["value"] for each in model.predict(rows)])
    truth = val["target"].numpy()
    assert model.task.metric == "spearman"
    assert len(set(truth)) < len(truth)  # ties
    assert model.scores["val/spearman"] == pytest.approx(spearmanr(values, truth).statistic)
    assert model.scores["val/rmse"] == pytest.approx(np.mean((values - truth) ** 2) ** 0.5, 1e-4)
    assert model.scores["val/rmse"] < truth.std() / 2


def test_a_prediction_depends_on_order_but_not_on_form_or_padding(regressor):
    model, _ = regressor
    row = np.array([[900.0, 1000, 1000], [1100, 1010, 990]])
    as_mlflow = np.empty(2, dtype=object)
    as_mlflow[:] = list(row)
    inputs = [row.tolist(), as_mlflow, row[::-1], row.repeat(50, 0), model.task.example()]
    values = [each["value"] for each in model.predict(inputs)]
    alone = pytest.approx(model.predict([row])[0]["value"], abs=1e-4)
    assert values[0] == values[1] == alone != values[2]


@pytest.mark.parametrize(
    "bad", [[], [[1, 2]], [[1, 2, 3], [1]], [[1, 2, None]], [[1, 2, np.nan]], "rows.npz", None]
)
def test_a_bad_input_is_named(regressor, bad):
    with pytest.raises(lab.UserError, match="input 1"):
        regressor[0].predict([[[1, 2, 3]], bad])


def test_streamed_class_folders_train_and_a_folder_is_predicted(home, tmp_path):
    for name in ("blue", "red"):
        (tmp_path / name).mkdir()
        for i in range(10):
            Image.new("RGB", (40 + i, 30), name).save(tmp_path / name / f"{i}.jpg")
    settings = {"data.source": str(tmp_path), "data.image_size": 8, "data.stream": True}
    run = lab.train("images", SMALL | settings | {"train.batch_size": 4})["run_id"]
    assert list(home.glob("datasets/decoded/*.images"))
    predictions = lab.predict(run, [tmp_path])["predictions"]
    expected = [(str(path), path.parent.name) for path in sorted(tmp_path.glob("*/*.jpg"))]
    assert [(each["input"], each["label"]) for each in predictions] == expected
