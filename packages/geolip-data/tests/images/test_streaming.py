import pickle
import tracemalloc

import pytest
import torch

from geolip_data import DataError

PETS = ["cat"] * 20 + ["dog"] * 20


def contents(batches):
    return [{name: tensor.tolist() for name, tensor in batch.items()} for batch in batches]


def test_streaming_gives_what_memory_gives(load, write):
    path = write("pets.parquet", PETS)
    held, streamed = load(path), load(path, stream=True)
    assert (list(held.train.stored), list(streamed.train.stored)) == ([], ["image"])
    assert (streamed.info, streamed.fingerprint()) == (held.info, held.fingerprint())
    pickled = pickle.dumps(streamed.train)
    assert held.train.sample(1)["image"].numpy().tobytes() not in pickled
    ours, theirs = (
        contents([*split.batches(5, torch.Generator().manual_seed(1)), split.sample(7)])
        for split in (pickle.loads(pickled).to("cpu"), held.train)
    )
    assert ours == theirs
    assert streamed.train.to("meta").sample(2)["image"].is_meta


def test_a_set_larger_than_memory_streams_without_being_held(load, write, monkeypatch):
    path, size = write("pets.parquet", PETS * 5), 200 * 512 * 512
    load(path)  # imports
    monkeypatch.setattr("geolip_data.inputs.pixels.memory_bytes", lambda: size // 2)
    tracemalloc.start()
    try:
        data = load(path, image_size=512)
        assert sum(len(batch["image"]) for batch in data.train.batches(8)) == 160
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < size / 3


def test_a_lost_file_is_named(load, write):
    split = load(write("pets.parquet", PETS), stream=True).train
    path = split.stored["image"].path
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DataError, match="cut short"):
        list(split.batches(8))
    path.unlink()
    with pytest.raises(DataError, match=path.name):
        split.sample(1)
