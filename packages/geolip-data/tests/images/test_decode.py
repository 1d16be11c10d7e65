import numpy as np
import pytest
import torch
from PIL import Image

from geolip_data import DataError, read_images

GREY = (np.arange(30, dtype=np.uint8) * 8).reshape(5, 6)
COLOUR = np.stack([GREY, GREY // 2, 255 - GREY], axis=2)


@pytest.mark.parametrize("channels", [1, 3])
def test_every_form_of_an_image_gives_the_same_pixels(channels, encode, tmp_path):
    image = Image.fromarray(GREY)
    deep = GREY.astype(np.uint16) * 257
    image.save(tmp_path / "é 1.PNG")
    inputs = [
        *(tmp_path / "é 1.PNG", str(tmp_path / "é 1.PNG"), image),
        *(encode(image.convert(mode)) for mode in ("P", "LA", "RGB", "RGBA")),
        *(encode(Image.fromarray(deep), format) for format in ("PNG", "TIFF", "PPM")),
        encode(image.convert("CMYK"), "TIFF"),
        *(GREY, GREY / 255, GREY.tolist(), deep, GREY[None], GREY[..., None], torch.tensor(GREY)),
    ]
    result = read_images(inputs, [channels, 5, 6])
    assert result.dtype == torch.uint8
    assert result.shape == (len(inputs), channels, 5, 6)
    assert [i for i, pixels in enumerate(result.numpy()) if (pixels != GREY).any()] == []


def test_channels_may_come_first_or_last():
    first = COLOUR.transpose(2, 0, 1)
    assert (read_images([COLOUR, first], [3, 5, 6]).numpy() == first).all()


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_exif_rotation_is_applied_and_the_callers_image_is_kept(format, encode, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / "turned"
    path.write_bytes(encode(Image.fromarray(np.rot90(GREY)), format, exif=exif))
    with path.open("rb") as file, Image.open(file) as image:
        size = image.size
        assert (read_images([path, image], [1, 5, 6]).numpy() == GREY).all()
        assert image.size == size


def test_transparency_becomes_white():
    assert (read_images([Image.new("RGBA", (2, 2), (0, 0, 0, 0))], [3, 2, 2]) == 255).all()


def test_an_enlarged_image_shrinks_back_exactly():
    assert (read_images([GREY.repeat(4, 0).repeat(4, 1)], [1, 5, 6]).numpy() == GREY).all()


def test_bad_files_are_named(encode, tmp_path):
    image = Image.fromarray(GREY).resize((64, 64))
    (tmp_path / "cut.jpg").write_bytes(encode(image, "JPEG")[:-40])
    (tmp_path / "empty.png").touch()
    image.save(tmp_path / "stack.tif", save_all=True, append_images=[image])
    for name in ("cut.jpg", "empty.png", "stack.tif", "missing.png"):
        with pytest.raises(DataError, match=name):
            read_images([image, tmp_path / name], [1, 5, 6])


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (GREY.astype(float), "scale"),
        (GREY / 128 - 1, "scale"),
        (GREY * np.nan, "scale"),
        (GREY.astype(np.uint16), "scale"),
        ((GREY > 9).astype(int), "scale"),
        (GREY.flatten(), "shape"),
        (np.zeros((3, 8, 3), np.uint8), "first or last"),
        ([["a"]], "not numbers"),
    ],
)
def test_ambiguous_arrays_are_refused(array, reason):
    with pytest.raises(DataError, match=f"input 1 .*{reason}"):
        read_images([GREY, array], [1, 5, 6])


@pytest.mark.parametrize("single", ["a.png", COLOUR, GREY, Image.fromarray(GREY)])
def test_one_image_is_not_taken_for_a_list(single):
    with pytest.raises(DataError, match="in a list"):
        read_images(single, [3, 5, 6])
