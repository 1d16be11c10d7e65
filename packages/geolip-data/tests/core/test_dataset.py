import pickle
import subprocess
import sys

import pytest
import torch

from geolip_data import DataError, Dataset, Split, augment, normalize

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.gpu),
]


def counting(n):
    return Split({"x": torch.arange(n), "y": -torch.arange(n)})


def drawn(batches):
    return [batch["x"].tolist() for batch in batches]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("share", [0.0, 0.25])
def test_batches_give_every_row_once_on_the_device(device, share, monkeypatch):
    monkeypatch.setattr("geolip_data.core.split.DEVICE_SHARE", share)
    split = counting(7).to(device)
    assert split.tensors["x"].device.type == (device if share else "cpu")
    assert drawn(split.batches(3)) == [[0, 1, 2], [3, 4, 5], [6]]
    batches = list(split.batches(3, torch.Generator().manual_seed(0)))
    assert sorted(x for batch in drawn(batches) for x in batch) == list(range(7))
    assert all(torch.equal(b["x"], -b["y"]) and b["x"].device.type == device for b in batches)


def test_the_generator_alone_decides_the_order():
    generator = torch.Generator().manual_seed(0)
    first, second = (drawn(counting(20).batches(8, generator)) for _ in range(2))
    assert first != second
    assert first == drawn(counting(20).batches(8, generator.manual_seed(0)))


def test_sample_is_evenly_spread():
    assert counting(100).sample(4)["x"].tolist() == [0, 25, 50, 75]
    assert counting(3).sample(10)["x"].tolist() == [0, 1, 2]


def test_tensors_of_unequal_length_are_refused():
    with pytest.raises(DataError, match="one length"):
        Split({"x": torch.zeros(2), "y": torch.zeros(3)})


def test_a_pickle_holds_only_its_own_rows():
    split = Split({"x": torch.arange(100_000)[:10]})
    data = pickle.dumps(split)
    assert len(data) < 2000
    assert pickle.loads(data).fingerprint() == split.fingerprint()


def test_fingerprint_covers_values_splits_and_classes():
    a, b, info = counting(4), Split({"x": torch.arange(4), "y": torch.arange(4)}), {"classes": "ab"}
    datasets = [
        Dataset(a, a, None, info),
        Dataset(a, b, None, info),
        Dataset(a, None, a, info),
        Dataset(a, a, None, {"classes": "ba"}),
    ]
    assert len({dataset.fingerprint() for dataset in datasets}) == 4


def test_normalize_works_per_channel_on_a_unit_scale():
    images = torch.full((1, 2, 1, 1), 255, dtype=torch.uint8)
    mean, std = torch.tensor([[0.5, 0.0], [0.25, 2.0]]).view(2, 2, 1, 1)
    assert normalize(images, mean, std).flatten().tolist() == [2.0, 0.5]
    with pytest.raises(DataError, match="uint8"):
        normalize(images / 255, mean, std)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("shift", "flip"), [(0, False), (0, True), (1, False), (2, True)])
def test_augment_gives_exactly_the_padded_crops(shift, flip, device):
    image = torch.arange(1, 41, dtype=torch.uint8).view(2, 4, 5)
    padded = torch.nn.functional.pad(image, (shift,) * 4)
    offsets = range(2 * shift + 1)
    crops = [padded[:, y : y + 4, x : x + 5] for y in offsets for x in offsets]
    crops += [crop.flip(2) for crop in crops if flip]
    batch = image.to(device).expand(1000, -1, -1, -1)
    torch.manual_seed(0)
    result = augment(batch, shift=shift, flip=flip)
    assert torch.equal(result.cpu().unique(dim=0), torch.stack(crops).unique(dim=0))
    torch.manual_seed(0)
    assert torch.equal(result, augment(batch, shift=shift, flip=flip))


def test_cutout_hides_one_whole_square_at_any_place():
    torch.manual_seed(0)
    hidden = augment(torch.ones(500, 2, 4, 5), shift=0, flip=False, cutout=3) == 0
    squares = torch.zeros(2, 3, 2, 4, 5, dtype=torch.bool)
    for y in range(2):
        for x in range(3):
            squares[y, x, :, y : y + 3, x : x + 3] = True
    assert torch.equal(hidden.unique(dim=0), squares.flatten(0, 1).unique(dim=0))
    with pytest.raises(DataError, match=r"data\.cutout"):
        augment(hidden, shift=0, flip=False, cutout=4)


def test_a_shift_past_the_image_is_refused():
    with pytest.raises(DataError, match=r"data\.shift"):
        augment(torch.zeros(1, 1, 8, 8), shift=8, flip=False)


def test_import_leaves_the_readers_unloaded():
    code = "import sys, geolip_data; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"polars", "torchvision", "sklearn", "PIL"}
