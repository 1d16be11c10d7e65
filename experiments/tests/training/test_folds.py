import numpy as np
import polars as pl
import pytest
import torch

from geolip_data import Dataset, Split
from geolip_data.core.history import History
from geolip_data.core.splitting import SplitRule
from geolip_experiments.config import load_config
from geolip_experiments.errors import UserError
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer


def test_a_runs_score_is_the_mean_of_its_folds_also_after_a_resume(tmp_path):
    config = load_config("smoke", {"data.folds": 3, "data.limit": 90})
    data = load_data(config, tmp_path)
    assert data.val is None and [len(fold.val) for fold in data.folds] == [30] * 3
    held = {image.numpy().tobytes() for f in data.folds for image in f.val.tensors["image"]}
    assert len(held) == 90

    whole = Trainer(config, data)
    whole.advance()
    resumed = Trainer(config, data, checkpoint=whole.checkpoint())
    alone = [Trainer(load_config(config, {"data.folds": None}), fold) for fold in data.folds]
    *folds, ours, again = ([*t.epochs()][-1].metrics["val/loss"] for t in (*alone, whole, resumed))
    assert ours == again == pytest.approx(np.mean(folds))


def test_a_baseline_inside_the_model_has_not_seen_the_rows_that_score_it(tmp_path):
    rng = np.random.default_rng(0)
    noise = pl.DataFrame(rng.normal(size=(90, 80))).with_columns(label=rng.choice(["a", "b"], 90))
    noise.write_csv(path := tmp_path / "noise.csv")
    config = load_config("table", {"data.source": path, "data.folds": 3, "train.epochs": 1})
    assert Trainer(config, load_data(config, tmp_path)).advance().metrics["val/accuracy"] < 0.7


def test_too_few_rows_for_the_folds_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"data\.folds=20 needs 40 training rows"):
        load_data(load_config("smoke", {"data.folds": 20, "data.limit": 30}), tmp_path)


def test_copies_of_an_input_are_held_out_together():
    rows = Split({"x": torch.arange(120) % 20, "label": torch.arange(120) % 2})
    for fold in (
        Dataset(rows, None, None, {}).identified(SplitRule(folds=3), History()).identity.folds
    ):
        train, val = (set(rows.tensors["x"][places].tolist()) for places in fold)
        assert len(val) in (6, 7) and not train & val
