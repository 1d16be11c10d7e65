"""The data of a sweep, when its file changes."""

import numpy as np
import polars as pl
import pytest

from geolip_data.core import History
from geolip_experiments.config import load_config, override
from geolip_experiments.errors import UserError
from geolip_experiments.preparation import Setup


def diary(days):
    texts = [f"entry {day} is about a {('cat', 'dog')[day % 2]} by the pond" for day in range(days)]
    dates = np.datetime64("2024-01-01") + np.arange(days)
    return pl.DataFrame({"text": texts, "date": dates, "label": ["a", "b"] * (days // 2)})


RELABELLED = diary(200).with_columns(pl.col("label").reverse())


@pytest.fixture
def first(home, tmp_path):
    diary(200).write_csv(path := tmp_path / "diary.csv")
    return Setup.load(load_config("text", {"data.source": str(path)}))


@pytest.mark.parametrize("changed", [diary(600), diary(200)[1:], RELABELLED])
def test_no_variant_is_made_of_a_file_that_has_changed(first, changed):
    assert first.variant(override(first.config, {"data.max_length": 3})) is not first
    changed.write_csv(first.config.data.source)
    with pytest.raises(UserError, match=r"diary\.csv has changed since the sweep read it"):
        first.variant(override(first.config, {"data.max_length": 4}))


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        (diary(250)[3:], "(new rows: 50; rows that are gone: 3)"),
        (diary(200).with_columns(weight=np.arange(200) % 7 / 2), "its columns differ"),
        (RELABELLED, "other labels"),
    ],
)
def test_a_change_of_data_is_described(first, changed, words):
    changed.write_csv(first.config.data.source)
    now = Setup.of(first.config, None, History(begun=first.data.identity.assignments))
    assert words in now.describe_change()
