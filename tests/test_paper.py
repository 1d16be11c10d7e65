"""The table for a paper, and training a tuned model wider."""

import csv
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import geolip_lab as lab
from geolip_dashboards.paper import write_paper

QUICK = {"data.limit": 64, "train.epochs": 1}
NAMES = ["a_b & c%", "[x] #1 ~^\\ {$y$} <|>", "=1+1", "*café 模型\nnext"]


@pytest.mark.filterwarnings("ignore:Glyph")
def test_any_name_stays_text_in_each_format(tmp_path, compile_latex):
    row = {"seeds": 2, "mean": 0.5, "low": 0.4, "high": 0.6, "parameters": 9, "seconds": 1.0}
    row |= {"difference": -0.1, "difference_low": -0.2, "difference_high": 0.0, "scores": [0, 1]}
    table = {"metric": "test/macro_f1", "higher_is_better": True, "test_rows": 9}
    table |= {"earlier_uses": [], "rows": [{"name": name, **row} for name in NAMES]}
    write_paper(table, tmp_path)
    with (tmp_path / "table.csv").open(encoding="utf-8", newline="") as file:
        assert [each["name"] for each in csv.DictReader(file)] == [*NAMES[:2], "'=1+1", NAMES[3]]
    markdown = (tmp_path / "table.md").read_text("utf-8").replace("\\|", "").splitlines()
    assert [line.count("|") for line in markdown[:6]] == [7] * 6
    assert r"a\_b \& c\% & 2 & 0.50 [0.40, 0.60]" in (tmp_path / "table.tex").read_text()
    assert "<image" not in (tmp_path / "figure.svg").read_text("utf-8")
    compile_latex(tmp_path)

    names = ["plain transformer", "model.n_anchors=32 model.manifold_dim=128 " * 3]
    write_paper(table | {"rows": [{"name": name, **row} for name in names]}, tmp_path)
    assert "Overfull" not in compile_latex(tmp_path)


@pytest.mark.parametrize("preset", ["smoke", "recall"])
@pytest.mark.slow
def test_runs_are_grouped_by_config_and_paired(store, tmp_path, preset):
    changes = {"ours": {}, "plain": {"model.architecture": "plain"}}
    runs = [
        lab.train(preset, QUICK | change | {"name": name, "seed": seed})
        for name, change in changes.items()
        for seed in (0, 1)
    ]
    ids, scores = [r["run_id"] for r in runs], [r["metrics"]["test/accuracy"] for r in runs]
    table = lab.paper(ids, tmp_path, control="plain")
    ours, plain = table["rows"]
    assert ours["scores"] + plain["scores"] == pytest.approx(scores)
    assert ours["difference"] == pytest.approx((sum(scores[:2]) - sum(scores[2:])) / 2, abs=1e-6)
    assert ours["low"] < ours["mean"] < ours["high"] and plain["difference"] is None
    assert table["earlier_uses"] == [] and len(lab.paper(ids[:1], tmp_path)["earlier_uses"]) == 1
    assert "used for 1 earlier table" in (tmp_path / "table.md").read_text()

    (mine := tmp_path / "mine").mkdir()
    (mine / "figure.pdf").write_text("my own")
    with pytest.raises(lab.UserError, match=r"figure\.pdf exists already"):
        lab.paper(ids, mine)
    later = lab.train(preset, QUICK | {"seed": 2})["run_id"]
    assert len(lab.paper(later, tmp_path)["earlier_uses"]) == 2

    other = lab.train(preset, QUICK | {"data.split_seed": 1})["run_id"]
    with pytest.raises(lab.UserError, match="has other test rows"):
        lab.paper([ids[0], other], tmp_path)
    with pytest.raises(lab.UserError, match="--control is one of ours, plain"):
        lab.paper(ids, tmp_path, control="palin")


def test_an_interval_on_grouped_rows_counts_the_groups(home, tmp_path):
    patients, rng = np.arange(40).repeat(25), np.random.default_rng(0)
    size = rng.normal(size=len(patients))
    is_ill = (size > 0) ^ (patients % 4 == 0)  # so a model is wrong about every fourth patient
    rows = pl.DataFrame({"patient": patients, "size": size, "label": np.where(is_ill, "a", "b")})
    data = {"train": rows.filter(patients < 28), "test": rows.filter(patients >= 28)}
    settings = {"predictor": "linear", "data.label_column": "label", "train.metric": "val/accuracy"}
    runs = [
        lab.train("table", settings | own, data=data)["run_id"]
        for own in ({"data.group_column": "patient"}, {"data.ignore_columns": ["patient"]})
    ]
    grouped, single = (lab.paper(run, tmp_path)["rows"][0] for run in runs)
    assert grouped["high"] - grouped["low"] > 3 * (single["high"] - single["low"])
    with pytest.raises(lab.UserError, match="do not pair"):
        lab.paper(runs, tmp_path)


def test_a_run_is_scaled_to_another_width_and_length(store):
    tuned = lab.train("smoke", {"data.limit": 64, "train.steps": 2, "train.lr": 0.003})["run_id"]
    wide = lab.scale(tuned, 48, ["train.epochs=3"])
    config = lab.load(wide["run_id"]).config
    assert (config.model.d_model, config.model.base_width, config.train.lr) == (48, 16, 0.003)
    assert (config.train.steps, config.train.epochs) == (None, 3)
    assert lab.load(lab.scale(wide["run_id"], 32)["run_id"]).config.model.base_width == 16


@pytest.mark.slow
def test_a_searched_sweep_gives_its_winner_and_its_controls(store, ray_running, tmp_path, capsys):
    settings = QUICK | {"sweep.confirm_top": 1, "sweep.confirm_seeds": 2, "sweep.control": True}
    lab.sweep("smoke", settings, trials=2)
    table = lab.paper("smoke", tmp_path)
    assert table["control"] == "plain" and {row["seeds"] for row in table["rows"]} == {2}
    assert all(Path(file).stat().st_size for file in table["files"])
    lab.sweep("smoke", settings, trials=2)
    assert "Its test rows have been seen" in capsys.readouterr().err
