import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

from geolip_data import DataError, read_images
from geolip_data.memory import is_table_or_array, rows_of

TEXTS = ["good to see you", "call me now"]


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_a_frames_columns_are_found_by_name_or_content(frame):
    for name in ("TEXT", "review", "prose"):
        assert rows_of(frame({"id": [1, 2], name: TEXTS}), ["text"]) == TEXTS
    assert rows_of(frame({"text": ["a", "b"], "Mine": TEXTS}), ["text"], "mine") == TEXTS
    assert rows_of(frame({"start": ["a", None]}), ["prompt"]) == ["a", None]
    images = frame({"id": [1], "img": [{"bytes": b"x", "path": "a.png"}]})
    assert rows_of(images, ["image"]) == [b"x"]
    variants = frame({"Mutant": ["M1A"], "score": [1], "sequence": ["MQ"]})
    assert rows_of(variants, ["sequence", "mutant"]) == [("MQ", "M1A")]
    for columns in (["features"], ["text"], ["sequence", "mutant"]):
        with pytest.raises(DataError, match="columns are 'a', 'mutant'"):
            rows_of(frame({"a": [1], "mutant": [2]}), columns)


@pytest.mark.parametrize("kind", [np.array, pd.Series, pd.Categorical, pd.Index, pl.Series])
def test_strings_come_back_plain(kind):
    assert is_table_or_array(kind(TEXTS)) and not is_table_or_array(TEXTS)
    assert [(type(row), row) for row in rows_of(kind(TEXTS), ["text"])] == [(str, t) for t in TEXTS]


def test_an_array_gives_one_input_for_each_row():
    rows = rows_of(torch.ones(2, 4, 3, dtype=torch.bfloat16, requires_grad=True), ["features"])
    assert [(type(row), row.shape) for row in rows] == [(torch.Tensor, (4, 3))] * 2
    assert rows_of(np.array([["MQ", "M1A"]]), ["sequence", "mutant"]) == [("MQ", "M1A")]


def test_a_dark_image_takes_the_scale_of_its_array():
    images = np.stack([np.full((5, 5), 1), np.full((5, 5), 200)])
    assert read_images(rows_of(images, ["image"]), [1, 5, 5])[:, 0, 0, 0].tolist() == [1, 200]
