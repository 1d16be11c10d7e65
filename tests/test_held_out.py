"""No row that a model was trained or selected on is scored as held out."""

import random

import numpy as np
import pandas as pd
import polars as pl
import pytest

import geolip_lab as lab

QUICK = {"train.epochs": 1, "data.test_fraction": 0.2}


def noise(count, seed=0):
    """Texts whose labels can only be learnt by heart."""
    rng = random.Random(seed)
    texts = [" ".join(f"w{rng.randrange(300)}" for _ in range(8)) for _ in range(count)]
    return pl.DataFrame({"text": texts, "label": rng.choices(["heads", "tails"], k=count)})


def rows_of(run):
    ids = lab.load(run["run_id"])._trained.lineage[0].ids
    return {name: set(each.tolist()) for name, each in ids.items()}


@pytest.fixture
def coins(home, tmp_path):
    noise(400).write_csv(path := tmp_path / "coins.csv")
    return path, lab.train("text", QUICK, data=path)


def test_a_copy_in_another_order_and_form_gives_the_same_test_rows(coins):
    path, run = coins
    frame = noise(400).sort("text").select(pl.col("text").str.to_uppercase(), "label")
    frame.write_parquet(copy := path.with_name("test.parquet"))
    scored = lab.evaluate(run["run_id"], copy)
    assert (scored["rows"], scored["left_out"]) == (80, 320)
    assert scored["metrics"]["test/accuracy"] == run["metrics"]["test/accuracy"] < 0.7

    pl.concat([noise(1, seed=1), noise(400)]).write_csv(longer := path.with_name("longer.csv"))
    assert lab.evaluate(run["run_id"], longer)["rows"] == 81
    before, after = rows_of(run), rows_of(lab.train("text", QUICK, data=longer))
    assert all(before[name] <= after[name] for name in before)


def test_a_runs_own_rows_are_found_after_its_file_has_changed_or_said_to_be_gone(coins, capsys):
    path, run = coins
    confusion = lab.tables(run["run_id"])["confusion"]
    pl.concat([noise(100, seed=1), noise(400).reverse()]).write_csv(path)
    assert lab.tables(run["run_id"])["confusion"].equals(confusion)
    assert lab.evaluate(run["run_id"])["metrics"] == pytest.approx(
        {key: value for key, value in run["metrics"].items() if key.startswith("test/")}
    )
    noise(100, seed=1).write_csv(path)
    with pytest.raises(lab.UserError, match="80 test rows are gone"):
        lab.evaluate(run["run_id"])


@pytest.mark.parametrize("folds", [None, 2])
def test_a_child_inherits_its_parents_rows_whatever_its_seed(coins, folds):
    path, run = coins
    settings = {"train.init_from": run["run_id"], "data.split_seed": 1, "data.folds": folds}
    child = lab.train("text", QUICK | settings, data=path)
    assert rows_of(child)["test"] == rows_of(run)["test"]
    assert max(child["metrics"]["test/accuracy"], child["metrics"]["val/accuracy"]) < 0.7


def test_models_compare_when_they_were_scored_on_the_same_rows(coins):
    path, run = coins
    lab.promote(run["run_id"], "m")
    other = lab.train("text", QUICK | {"data.max_length": 4, "data.vocab_size": 50}, data=path)
    if other["metrics"]["val/accuracy"] < run["metrics"]["val/accuracy"]:
        with pytest.raises(lab.UserError, match="is worse than"):
            lab.promote(other["run_id"], "m")
    else:
        assert lab.promote(other["run_id"], "m")["version"] == 2
    elsewhere = lab.train("text", QUICK | {"data.split_seed": 1}, data=path)
    with pytest.raises(lab.UserError, match=r"other data.*trained on some"):
        lab.promote(elsewhere["run_id"], "m")


@pytest.mark.parametrize("is_dated", [False, True])
@pytest.mark.slow
def test_a_model_of_grown_data_meets_the_champion_on_its_own_rows(home, tmp_path, is_dated):
    rng = np.random.default_rng(0)
    x, z, other = rng.normal(size=(3, 800))
    rows = pl.DataFrame({"x": x, "z": z, "label": np.where(x + 2 * z > 0, "a", "b")})
    if is_dated:
        rows = rows.with_columns(day=np.datetime64("2024-01-01") + np.arange(800))

    def trained(frame, name, **settings):
        frame.write_csv(path := tmp_path / f"{name}.csv")
        return lab.train("table", {"predictor": "linear"} | settings, data=path)["run_id"]

    lab.promote(trained(rows.drop("z")[:500], "january"), "m")
    with pytest.raises(lab.UserError, match="lacks many"):
        lab.promote(trained(rows.with_columns(x=other), "unrelated"), "m")
    settings = {"data.label_column": "sign", "data.ignore_columns": "label"}
    signs = trained(rows.with_columns(sign=np.where(z > 0, "a", "b")), "signs", **settings)
    with pytest.raises(lab.UserError, match="different things"):
        lab.promote(signs, "m")
    with pytest.raises(lab.UserError, match="other data"):
        lab.promote(trained(rows[:500], "few", **{"data.limit": 20}), "m")
    with pytest.raises(lab.UserError, match="classes differ"):
        lab.promote(trained(rows.with_columns(pl.col("label") + "!"), "renamed"), "m")
    assert lab.promote(trained(rows[:700], "february"), "m")["version"] == 2
    with pytest.raises(lab.UserError, match="is worse than"):
        lab.promote(trained(rows, "march", **{"data.ignore_columns": "z"}), "m")


def test_rows_are_known_after_pandas_has_saved_them_again(home, tmp_path):
    rng = random.Random(0)
    rows = [
        {
            "code": f"{rng.randrange(9):03}",
            "pet": rng.choice(["None", "cat", "NA"]),
            "x": rng.random(),
            "at": f"2024-01-{rng.randint(10, 28)}T10:00:00+02:00",
            "label": rng.choice("ab"),
        }
        for _ in range(200)
    ]
    pl.DataFrame(rows).write_csv(path := tmp_path / "rows.csv")
    run = lab.train("table", QUICK | {"data.columns.code": "category"}, data=path)
    frame = pd.read_csv(path, parse_dates=["at"])
    frame["at"] = frame["at"].dt.tz_convert("UTC")
    assert lab.evaluate(run["run_id"], frame)["rows"] == 40
    with pytest.raises(lab.UserError, match=r"lacks 'x'.*data\.ignore_columns"):
        lab.train("table", {"train.init_from": run["run_id"]}, data=frame.drop(columns="x"))


def test_rows_that_repeat_by_chance_are_known_in_an_edited_copy(home, tmp_path):
    rng = random.Random(0)
    frame = pl.DataFrame({name: rng.choices("xyz", k=600) for name in ("a", "b", "c", "label")})
    run = lab.train("table", QUICK, data=frame)
    assert lab.evaluate(run["run_id"], frame[1:])["rows"] in (119, 120)


def test_given_splits_of_a_few_small_categories_keep_their_training_rows(home):
    rng = random.Random(0)
    columns = {name: rng.choices("xyz", [8, 2, 1], k=900) for name in "abcdefgh"}
    frame = pl.DataFrame(columns | {"label": rng.choices("pq", k=900)})
    splits = lab.data({"train": frame[:600], "test": frame[600:]})["splits"]
    assert splits["train"] + splits["val"] == 600


def test_a_copy_that_was_left_out_of_training_does_not_join_the_models_test_rows(home):
    rows = noise(130)
    run = lab.train("text", QUICK, data={"train": rows[:100], "test": rows[90:]})
    assert lab.evaluate(run["run_id"])["rows"] == 40


def test_a_new_config_with_a_format_is_read_by_todays_rules(home, tmp_path):
    splits = pl.Series("split", ["train"] * 60 + ["val"] * 25 + ["test"] * 15)
    noise(100).with_columns(splits).write_csv(path := tmp_path / "rows.csv")
    config = {"extends": "text", "format": 1, "data": {"vocab_size": 500}, "train": {"epochs": 1}}
    assert [len(each) for each in rows_of(lab.train(config, data=path)).values()].count(25) == 1
