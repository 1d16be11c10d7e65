import numpy as np
import pytest

from geolip_data import DataError, load_corpus, load_sequences, load_text
from geolip_data.memory import save_data

LABELS = np.arange(40) % 2
TEXTS = [f"message number {number}" for number in range(40)]
ARRAYS = np.random.default_rng(0).random((40, 4, 5))


@pytest.fixture(params=["images", "classes", "regression", "text", "corpus"])
def case(request, load):
    """A loader, and inputs and labels that it reads."""
    return {
        "images": (load, ARRAYS, LABELS),
        "classes": (load_sequences, ARRAYS, LABELS),
        "regression": (load_sequences, ARRAYS, np.arange(40.0)),
        "text": (load_text, TEXTS, LABELS),
        "corpus": (load_corpus, TEXTS, LABELS),
    }[request.param]


@pytest.mark.parametrize("test_fraction", [0, 0.1])
def test_a_val_fraction_of_zero_cuts_no_val_split_then_or_later(case, tmp_path, test_fraction):
    read, inputs, labels = case
    source = tmp_path / save_data((inputs, labels), tmp_path)
    data = read(source, val_fraction=0, test_fraction=test_fraction)
    assert (data.val, data.test is None) == (None, test_fraction == 0)
    again = read(source, val_fraction=0, test_fraction=test_fraction, like=data.info)
    assert again.fingerprint() == data.fingerprint()


def test_a_sources_own_val_split_is_kept_and_train_is_needed(case, tmp_path):
    read, inputs, labels = case
    splits = {"train": (inputs[:30], labels[:30]), "val": (inputs[30:], labels[30:])}
    assert read(tmp_path / save_data(splits, tmp_path), val_fraction=0).val is not None
    with pytest.raises(DataError, match="named train"):
        read(tmp_path / save_data({"val": splits["val"]}, tmp_path), val_fraction=0)
