import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from PIL import Image

from geolip_data import DataError, load_corpus, load_sequences, load_text, read_images
from geolip_data.memory import save_data, stored_data

TEXTS = [f"message number {letter}" for letter in "abcdefghijklmnopqrst"]
PETS = ["cat", "dog"] * 10
PIXELS = np.random.default_rng(0).integers(256, size=(20, 5, 6, 3), dtype="u1")
FEATURES = np.random.default_rng(0).normal(size=(20, 4, 3)).astype("f4")
RAGGED = [row[: number % 4 + 1] for number, row in enumerate(FEATURES)]
WHOLE = {"val_fraction": 0, "test_fraction": 0}


@pytest.fixture
def save(tmp_path):
    return lambda data: stored_data(tmp_path / "data", save_data(data, tmp_path / "data"))


def test_texts_are_cut_as_a_lone_file_is_whatever_holds_them(save, tmp_path):
    columns = {"text": TEXTS, "label": PETS}
    pl.DataFrame(columns).write_csv(tmp_path / "rows.csv")
    forms = [
        pl.DataFrame(columns).cast({"label": pl.Categorical}),
        pd.DataFrame(columns, index=range(40, 20, -1)),
        (TEXTS, PETS),
        (np.array(TEXTS)[:, None], pd.Categorical(PETS)),
        (pd.Series(TEXTS).values, pl.Series(PETS)),
        (pl.DataFrame({"text": TEXTS}), pd.DataFrame({"pet": PETS})),
    ]
    (source,) = set(map(save, forms))
    assert load_text(source).fingerprint() == load_text(tmp_path / "rows.csv").fingerprint()


def test_missing_values_and_other_columns_are_alike_in_pandas_and_polars(save):
    columns = {"body": [None, *TEXTS[1:]], "class": PETS, "on": [date(2020, 1, 2)] * 20}
    columns |= {"tags": [["a", "b"]] * 20, "weight": [float("nan")] + [0.5] * 19}
    (source,) = {save(pl.DataFrame(columns)), save(pd.DataFrame(columns))}
    assert load_text(source).summary()["inputs"] == {"body": "text", "weight": "number"}


def test_a_column_of_links_to_images_is_only_text(save):
    frame = pl.DataFrame({"headline": TEXTS, "image": ["file:///a.png"] * 20, "label": PETS})
    assert load_text(save(frame)).summary()["inputs"] == {"headline": "text"}


def test_the_name_follows_the_content_and_is_the_same_in_every_release(tmp_path):
    pairs = [(TEXTS, PETS), (TEXTS, PETS[::-1]), (FEATURES, PETS), (FEATURES + 1, PETS)]
    assert len({save_data(data, tmp_path) for data in [*pairs, {"test": pairs[0]}]}) == 5
    assert len(list(tmp_path.iterdir())) == 5
    assert save_data(pairs[0], tmp_path) == "17d3c416f60bd38a"


def test_saved_data_is_reused_and_a_missing_or_newer_one_is_refused(save, tmp_path):
    source = save((TEXTS, PETS))
    (marker,) = source.glob(".*")
    marker.write_text('{"format": 2}')
    with pytest.raises(DataError, match="newer version"):
        save((TEXTS, PETS))
    for name in ("0" * 16, f"data/{source.name}"):
        with pytest.raises(DataError, match="no saved data"):
            stored_data(tmp_path, name)


def test_a_dict_gives_ready_splits_and_may_hold_only_a_test(save, load):
    for inputs, read in ((TEXTS, load_text), (FEATURES, load_sequences), (PIXELS, load)):
        train, held = (inputs[:14], PETS[:14]), (inputs[14:], PETS[14:])
        data = read(save({"Train": train, "validation": held}), test_fraction=0)
        assert (len(data.train), len(data.val), data.test) == (14, 6, None)
        new = read(save({"test": held}), like=data.info, **WHOLE)
        assert (new.train, new.test.fingerprint()) == (None, data.val.fingerprint())


def test_numpy_and_torch_give_one_name(save):
    tensor = torch.tensor(FEATURES).bfloat16().requires_grad_()
    array, labels = tensor.float().numpy(force=True), np.arange(20) % 2
    forms = [
        (tensor, torch.tensor(labels)[:, None]),
        (np.asfortranarray(array, dtype="f8"), labels.astype("u1")),
        (list(tensor), list(torch.tensor(labels))),
        pl.DataFrame({"features": array, "label": labels}),
    ]
    assert len(set(map(save, forms))) == 1


def test_sequences_of_unequal_length_keep_their_lengths(save):
    frame = pl.DataFrame({"features": [row.tolist() for row in RAGGED], "kind": PETS})
    padded = pl.DataFrame({"features": FEATURES, "length": map(len, RAGGED), "label": PETS})
    (source,) = set(map(save, [(RAGGED, PETS), frame, frame.to_pandas(), padded]))
    lengths = load_sequences(source).train.tensors["length"]
    assert set(lengths.tolist()) == {1, 2, 3, 4}


def test_float_labels_are_a_regression_unless_they_are_categorical(save):
    labels = pd.Series(np.arange(20.0) % 2)
    assert "target_mean" in load_sequences(save((FEATURES, np.arange(20.0)))).info
    assert load_sequences(save((FEATURES, labels.astype("category")))).info["classes"] == ["0", "1"]


def test_images_give_the_same_rows_in_every_form(save, load, encode, tmp_path):
    images = [Image.fromarray(pixels) for pixels in PIXELS]
    paths = [tmp_path / f"{number}.png" for number in range(20)]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    encoded = list(map(encode, images))
    forms = [
        *((x, PETS) for x in (PIXELS, images, paths, encoded, list(map(str, paths)))),
        (torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255, PETS),
        pd.DataFrame({"photo": images, "species": PETS}),
        pd.DataFrame({"id": range(20), "img": map(str, paths), "target": PETS}),
        pl.DataFrame({"image": [{"bytes": b, "path": None} for b in encoded], "label": PETS}),
    ]
    assert len({load(save(form)).fingerprint() for form in forms}) == 1


def test_images_of_mixed_sizes_and_modes_are_read_as_in_prediction(save, load):
    modes = ["L", "P", "RGBA", "CMYK"] * 5
    for images in (
        [Image.fromarray(p).convert(mode) for p, mode in zip(PIXELS, modes, strict=True)],
        [np.tile(p, (1 + n % 2, 1 + n % 3, 1)) / 255 for n, p in enumerate(PIXELS)],
        [p[: 3 + n % 2, :, 0] for n, p in enumerate(PIXELS)],
    ):
        source = save((images, PETS))
        data = load(source, like=(info := load(source).info), **WHOLE)
        assert torch.equal(data.train.tensors["image"], read_images(images, info["shape"]))


def test_texts_without_labels_are_a_corpus_that_keeps_its_indents(save, tmp_path):
    lines = [f"  {text}" for text in TEXTS]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    forms = [lines, pd.DataFrame({"line": lines}), pl.DataFrame({"id": range(20), "text": lines})]
    sources = [tmp_path / "a.txt", *map(save, forms)]
    assert len({load_corpus(source).fingerprint() for source in sources}) == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((TEXTS, PETS[:3]), "X has 20 rows, but y has 3"),
        ({"test": (FEATURES[:2], PETS)}, "In 'test': X has 2 rows"),
        ({"train": TEXTS, "holdout": TEXTS}, "'holdout'"),
        ({"val": TEXTS, "validation": TEXTS}, "one key a split"),
        ({"train": (FEATURES, PETS), "test": (TEXTS, PETS)}, "Make them alike"),
        ({}, "has none"),
        ([], "no rows"),
        (([], []), "no rows"),
        (pl.DataFrame({"text": []}), "no rows"),
        (FEATURES, "without labels"),
        (pl.LazyFrame({"text": TEXTS}), "collect"),
        (object(), "one object"),
        (([object()] * 20, PETS), "Row 0 of X"),
        ((TEXTS, [object()] * 20), "objects of type object"),
        ((FEATURES, np.eye(20) / 2), "0 or 1 for each"),
        ((FEATURES, [None, *PETS[1:]]), "Row 0 has no label"),
        (([row.T for row in RAGGED], PETS), "with one D"),
        (pd.DataFrame({"image": ["gone.png"], "label": ["a"]}), "gone.png"),
        (pl.DataFrame({"features": FEATURES}), "Name one column 'label'"),
    ],
)
def test_bad_data_is_refused_with_what_is_taken(tmp_path, data, message):
    with pytest.raises(DataError, match=f"{message}.* data= takes"):
        save_data(data, tmp_path)
    assert not list(tmp_path.iterdir())


def test_built_in_data_needs_no_table_library():
    code = (
        "from geolip_data import core, corpus, images, inputs, loading, memory;"
        "import sys; memory.is_table_or_array([]); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"polars", "pyarrow", "pandas", "torchvision", "sklearn", "PIL"}
