"""What is left out of a source, what is refused, and what counts as a copy."""

import struct
import zlib

import numpy as np
import pytest
import xlsxwriter
from PIL import Image

from geolip_data import DataError, load_corpus, load_sequences, load_text
from geolip_data.loading import read_source
from geolip_data.reading import Reading

WHOLE = {"val_fraction": 0, "test_fraction": 0}


def photos(root, images, suffix=".png"):
    for n, pixels in enumerate(images):
        (folder := root / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{n}{suffix}")
    return root


def distinct(split, key):
    return {row.numpy().tobytes() for row in split.sample(len(split))[key]}


def test_copies_of_images_and_of_sequences_stay_in_one_split(load, tmp_path):
    rows = np.random.default_rng(0).integers(256, size=(40, 4, 4), dtype=np.uint8)
    photos(photos(tmp_path / "photos", [*rows, *rows]), rows, ".bmp")
    np.savez(tmp_path / "a.npz", features=np.tile(rows, (3, 1, 1)) / 9, labels=np.arange(120) % 2)
    for data, key in (
        (load(tmp_path / "photos"), "image"),
        (load_sequences(tmp_path / "a.npz"), "features"),
    ):
        assert [len(distinct(each, key)) for each in data.splits.values()] == [32, 4, 4]
        assert [len(each) for each in data.splits.values()] == [96, 12, 12]


def test_the_share_for_validation_does_not_move_a_corpus_test_text(tmp_path):
    (path := tmp_path / "book.txt").write_text("".join(f"Line {n} of it.\n" for n in range(2000)))
    first, second = (load_corpus(path, val_fraction=share).test for share in (0.1, 0.3))
    assert first.fingerprint() == second.fingerprint()


def test_many_unreadable_images_or_unlabelled_rows_are_refused_until_allowed(load, tmp_path):
    root = photos(tmp_path / "photos", [np.full((4, 4), n, np.uint8) for n in range(20)])
    for n in range(0, 20, 4):
        (root / f"a/{n}.png").write_text("damaged")
    rows = (f"text number {n},{'ab'[n % 2] * (n % 3 > 0)}" for n in range(30))
    (table := tmp_path / "a.csv").write_text("\n".join(["text,label", *rows]))
    for read, source, share, kept in ((load, root, 0.25, 15), (load_text, table, 0.34, 20)):
        with pytest.raises(DataError, match=f"data.max_skipped={share}"):
            read(source)
        assert len(read(source, max_skipped=share, **WHOLE).train) == kept


def test_a_second_sheet_with_the_same_columns_is_refused_until_one_or_all_are_named(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        for name, count in (("May", 10), ("June", 6)):
            sheet = book.add_worksheet(name)
            rows = [("text", "label"), *((f"{name} note {n}", "ab"[n % 2]) for n in range(count))]
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    with pytest.raises(DataError, match=r"'May', 'June'.*data\.sheet"):
        load_text(path)
    assert [len(load_text(path, sheet=s, **WHOLE).train) for s in ("June", "all")] == [6, 16]


@pytest.mark.parametrize(
    ("last", "is_total"),
    [
        ("Total,45,$900.00,", True),
        ("Summe,45,$900.00,a", True),
        (",45,$900.00,", True),
        ("total,3,$20.00,a", False),
    ],
)
def test_a_last_row_is_a_total_only_if_its_numbers_are_the_sums(tmp_path, last, is_total):
    rows = (f"{'xyz'[n % 3]},{n},${20 * n}.00,{'ab'[n % 2]}" for n in range(10))
    (path := tmp_path / "a.csv").write_text("\n".join(["kind,count,price,label", *rows, last]))
    found = read_source(str(path), Reading())
    assert (len(found.rows), "is a total" in " ".join(found.notes)) == (11 - is_total, is_total)


def deep_png(pixels):
    """Pillow writes no colour of 16 bits."""
    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, 2, 0, 0, 0)
    lines = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(lines), b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_dim_colour_images_of_sixteen_bits_are_scaled_as_grey_ones_are(load, tmp_path):
    images = np.random.default_rng(0).integers(1024, size=(2, 4, 4, 3))
    for name, pixels in zip("ab", images, strict=True):
        (tmp_path / "deep" / name).mkdir(parents=True)
        (tmp_path / "deep" / name / "1.png").write_bytes(deep_png(pixels))
    found = load(tmp_path / "deep", **WHOLE).train.tensors["image"].permute(0, 2, 3, 1)
    assert found.tolist() == np.rint(images * 255 / 1023).tolist()


def test_a_wide_photo_keeps_its_shape(load, tmp_path):
    root = photos(tmp_path / "wide", [np.full((20, 80), 255 - n, np.uint8) for n in range(2)])
    bright = load(root, image_size=16, **WHOLE).train.tensors["image"][0, 0] > 200
    assert (bright.any(1).sum(), bright.any(0).sum()) == (4, 16)
