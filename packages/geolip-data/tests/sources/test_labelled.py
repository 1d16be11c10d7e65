"""Labels, splits and layouts as they are published. A rule holds for every kind of input."""

import json
import random
import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image

from geolip_data import DataError, load_corpus, load_sequences, load_text, read_images
from geolip_data.portable.words import words
from geolip_data.protein import load_proteins
from geolip_data.protein.assays import read_assay
from geolip_data.protein.variants import name_variant

ROOMS = ["garden", "kitchen"] * 10


def sizes(data):
    return [len(split or ()) for split in (data.train, data.val, data.test)]


def named(data, split):
    return [data.info["classes"][label] for label in getattr(data, split).labels()]


@pytest.fixture
def table(tmp_path):
    def write(name, labels=ROOMS, start=0, names=None, **more):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        count = len(labels or next(iter(more.values())))
        columns = {"text": [f"chore number {start + n}" for n in range(count)]}
        frame = pl.DataFrame(columns | ({"label": labels} if labels else {}) | more)
        if path.suffix == ".parquet":
            about = json.dumps({"info": {"features": {"label": {"names": names}}}})
            frame.write_parquet(path, metadata={"huggingface": about} if names else None)
        else:
            write = {".csv": "write_csv", ".jsonl": "write_ndjson", ".xlsx": "write_excel"}
            getattr(frame, write[path.suffix])(path)
        return path

    return write


@pytest.fixture
def pictures(tmp_path):
    def write(*names, dtype=np.uint8, top=200):
        for number, name in enumerate(names):
            (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
            pixels = np.full((4, 4), 10, dtype)
            pixels[0], pixels[3, 3] = top, number
            Image.fromarray(pixels).save(path)
        return tmp_path / "set"

    return write


@pytest.fixture(params=["text", "metadata", "parquet", "image arrays", "sequences"])
def read(request, tmp_path, table, pictures, encode, load):
    """Saves labels and other columns beside inputs of one kind, and loads them."""

    def read(labels, columns=None, stem="all", **settings):
        columns, count = columns or {}, len(labels)
        if request.param == "text":
            return load_text(table(f"{stem}.csv", labels, **columns), **settings)
        if request.param == "metadata":
            shutil.rmtree(tmp_path / "set", ignore_errors=True)
            root = pictures(*(files := [f"{n}.png" for n in range(count)]))
            pl.DataFrame({"file_name": files, "label": labels} | columns).write_csv(
                root / "metadata.csv"
            )
            return load(root, **settings)
        if request.param == "parquet":
            images = [encode(Image.new("L", (4, 4), n)) for n in range(count)]
            path = tmp_path / f"{stem}.parquet"
            pl.DataFrame({"image": images, "label": labels} | columns).write_parquet(path)
            return load(path, **settings)
        features = np.random.default_rng(0).random((count, 5, 5))
        np.savez(path := tmp_path / f"{stem}.npz", features=features, labels=labels, **columns)
        return (load_sequences if request.param == "sequences" else load)(path, **settings)

    return read


def test_labels_that_differ_in_case_are_one_class(read):
    data = read(["Garden", "KITCHEN ", *ROOMS[2:]])
    assert (data.info["classes"], sizes(data)) == (["garden", "kitchen"], [16, 2, 2])
    assert "'Garden' was read as 'garden'" in data.describe()


def test_a_split_column_is_honoured(read):
    column = {"split": ["Train"] * 10 + ["dev"] * 4 + ["test"] * 6}
    data = read(ROOMS, column)
    assert sizes(data) == sizes(read(ROOMS, column, like=data.info)) == [10, 4, 6]
    assert sizes(read(ROOMS, {"fold": column["split"]}, split_column="fold")) == [10, 4, 6]
    assert sizes(read(ROOMS, column, split_column="none")) == [16, 2, 2]
    with pytest.raises(DataError, match=r"(row 19|line 21).*'holdout'.*split_column=none"):
        read(ROOMS, {"split": ["train"] * 19 + ["holdout"]})
    with pytest.raises(DataError, match=r"data\.split_column is 'fodl'"):
        read(ROOMS, column, split_column="fodl")


def test_a_group_stays_in_one_split(read):
    patients = random.Random(0).choices(range(15), k=90)
    settings = {"target": "number", "val_fraction": 0.3}
    for grouped in (True, False):
        group = {"group_column": "patient"} if grouped else {}
        data = read(list(range(90)), {"patient": patients}, **settings, **group)
        rows = [
            split.tensors["target"].long().tolist() for split in (data.train, data.val, data.test)
        ]
        assert sorted(row for split in rows for row in split) == list(range(90))
        assert (sum(len({patients[row] for row in split}) for split in rows) == 15) == grouped


def test_measurements_are_never_silently_classes(read):
    ratings = [round(1 + n % 37 / 10, 1) for n in range(100)]
    assert "classes" not in (data := read(ratings)).info and "Regression" in data.describe()
    assert "read as classes" in read([1, 2, 3, 4, 5] * 8).describe()
    assert read([1, 2, 3, 4, 5] * 8, target="number").info["target_mean"] == pytest.approx(
        3, abs=0.4
    )
    ages = [18 + n % 30 for n in range(240)]
    with pytest.raises(DataError, match="could be classes or measurements"):
        read(ages)
    assert len(read(ages, target="class").info["classes"]) == 30


@pytest.mark.parametrize("labels", [range(60), [f"id{n}" for n in range(60)]])
def test_an_identifier_is_called_one(read, labels):
    with pytest.raises(DataError, match="looks like an identifier"):
        read(list(labels))


@pytest.mark.parametrize("stem", ["ab_test_feedback", "dev_tickets", "latest", "train_and_test"])
def test_a_lone_file_is_all_the_data_whatever_its_name(read, stem):
    data = read(ROOMS, stem=stem)
    assert sizes(data) == [16, 2, 2]
    assert read(ROOMS, stem=stem, like=data.info).fingerprint() == data.fingerprint()


def test_a_workbook_reads_as_a_csv_does(table):
    assert load_text(table("a.xlsx")).fingerprint() == load_text(table("a.csv")).fingerprint()


@pytest.mark.parametrize("test", [{"labels": [1, 0], "names": ROOMS[1::-1]}, {"labels": ROOMS[:2]}])
def test_class_names_in_parquet_are_matched_by_name(table, tmp_path, test):
    table("train.parquet", [0, 1] * 10, names=ROOMS[:2])
    table("test.parquet", start=50, **test)
    assert named(load_text(tmp_path), "test") == ["garden", "kitchen"]


def test_minus_one_is_no_label_where_names_are_declared_or_a_whole_split_has_it(table, tmp_path):
    merged = load_text(table("merged.parquet", [0, 1] * 10 + [-1] * 2, names=ROOMS[:2]))
    assert sizes(merged) == [16, 2, 2] and "Skipped 2 rows" in merged.describe()
    assert load_text(table("signed.csv", [-1, 1] * 10)).info["classes"] == ["-1", "1"]
    for suffix, names in ((".parquet", ROOMS[:2]), (".csv", None)):
        table(f"in{suffix}/train{suffix}", [0, 1] * 10, names=names)
        table(f"in{suffix}/test{suffix}", [-1] * 6, start=50, names=names)
        hidden = load_text(tmp_path / f"in{suffix}")
        assert sizes(hidden) == [16, 2, 2] and "no labels: the 6 rows" in hidden.describe()


@pytest.mark.parametrize("labels", [None, [""] * 6])
def test_a_test_file_without_labels_is_set_aside(table, tmp_path, labels):
    table("train.csv")
    table("test.csv", labels, start=50, id=range(6))
    data = load_text(tmp_path)
    assert sizes(data) == [16, 2, 2] and "no labels: the 6 rows" in data.describe()


def test_shards_are_found_under_data_and_must_be_whole(table, tmp_path):
    (tmp_path / "README.md").write_text("About these chores")
    (tmp_path / "dataset_infos.json").write_text("{}")
    table("data/train-00000-of-00002.parquet", ROOMS[:10])
    table("data/test-00000-of-00001.parquet", ROOMS[:6], start=50)
    for source in (tmp_path, tmp_path / "data"):
        with pytest.raises(DataError, match="should hold 2 shards"):
            load_text(source)
    table("data/train-00001-of-00002.parquet", ROOMS[:10], start=10)
    assert sizes(load_text(tmp_path)) == [18, 2, 6]
    assert "A" not in load_corpus(tmp_path).info["vocabulary"]


def test_na_is_a_class_among_codes_or_when_asked_and_null_is_one_in_json(table):
    assert load_text(table("a.csv", ["EU", "NA", "SA"] * 10)).info["classes"] == ["EU", "NA", "SA"]
    path = table("b.csv", ["yes", "NA", "no"] * 10)
    with pytest.raises(DataError, match=r"'NA' means no label.*missing_labels=\[\].*max_skipped"):
        load_text(path)
    assert sizes(load_text(path, missing_labels=[])) == [24, 3, 3]
    found = load_text(table("c.jsonl", ["up", "null", "down"] * 10))
    assert found.info["classes"] == ["down", "null", "up"]


@pytest.mark.parametrize("header", ["\ufefftext,label", "Text,Label", ' "TEXT", label'])
def test_a_second_header_is_no_row(table, header):
    lines = (path := table("a.csv")).read_text().split("\n")
    path.write_text("\n".join([*lines[:11], header, *lines[11:]]))
    data = load_text(path)
    assert sizes(data) == [16, 2, 2] and "line 12 repeats the header" in data.describe()


@pytest.mark.parametrize(
    "text", ["यह किताब बहुत अच्छी है", "இந்த புத்தகம் மிகவும் நல்லது", "كِتَاب جَيِّد", "می\u200cروم né"]
)
def test_words_keep_their_marks(text):
    assert words(text, {}) == text.split()


@pytest.mark.parametrize(
    "splits",
    [("training_set", "test_set"), ("seg_train", "seg_test"), ("TrainData", "Test Images")],
)
def test_split_folders_are_known_by_a_word(pictures, load, splits):
    names = [f"{splits[n // 3]}/{way}/{n}.png" for n in range(4) for way in ("across", "down")]
    data = load(pictures(*names))
    assert (data.info["classes"], sizes(data)) == (["across", "down"], [5, 1, 2])


def test_a_class_may_have_such_a_word_and_letters_keep_their_case(pictures, load):
    classes = ["A", "a", "bullet_train", "test_tube"]
    assert (
        load(pictures(*(f"{c}/{n}.png" for c in classes for n in range(3)))).info["classes"]
        == classes
    )


def test_nested_folders_are_refused_until_told_and_leaves_takes_the_innermost(pictures, load):
    leaves = ["fruit/apple/red", "fruit/other", "fruit/pear", "roots/other"]
    root = pictures(*(f"{leaf}/{n}.png" for leaf in leaves for n in range(3)))
    with pytest.raises(DataError, match=r"classes=top for the 2 outermost.*leaves for the 4 inner"):
        load(root)
    assert load(root, classes="top").info["classes"] == ["fruit", "roots"]
    assert load(root, classes="leaves").info["classes"] == [
        "fruit/other",
        "pear",
        "red",
        "roots/other",
    ]


def test_a_leaf_may_have_another_parent_in_another_split(pictures, load):
    root = pictures(
        "train/fruit/pear/0.png", "train/roots/beet/1.png", "test/fruit/soft/pear/2.png"
    )
    assert named(load(root, classes="leaves", val_fraction=0), "test") == ["pear"]


def test_metadata_names_only_files_of_the_source(pictures, load):
    root = pictures(*(f"train/{n}.png" for n in range(7)), "test/9.png")
    rows = "".join(f"./{n}.png,{ROOMS[n]}\n" for n in range(6))
    (root / "train/metadata.csv").write_text(f"file_name,label\n{rows}")
    (root / "test/metadata.jsonl").write_text('{"file_name": "9.png", "label": "kitchen"}')
    data = load(root)
    assert (sizes(data), named(data, "test")) == ([5, 1, 1], ["kitchen"])
    assert "not listed there: 'train/6.png'" in data.describe()
    (root / "train/metadata.csv").write_text(f"file_name,label\n{rows}../../secret.png,garden")
    with pytest.raises(DataError, match=r"line 8: .* holds no image"):
        load(root)


@pytest.mark.parametrize(("top", "white"), [(120, 255), (1000, 1023), (60_000, 65_535)])
def test_sixteen_bits_are_read_on_one_scale(pictures, load, tmp_path, top, white):
    root = pictures(*(f"{c}/{n}.png" for c in "xy" for n in range(3)), dtype=np.uint16, top=top)
    arrays = np.stack([np.asarray(Image.open(file)) for file in sorted(root.glob("*/*"))])
    np.savez(tmp_path / "a.npz", features=arrays, labels=list("xxxyyy"))
    data = load(root)
    assert (
        data.fingerprint() == load(tmp_path / "a.npz").fingerprint() and data.info["white"] == white
    )
    later = read_images([root / "x/0.png", arrays[0]], [1, 4, 4], white=white)
    for images in (data.train.tensors["image"], later):
        assert images[:, 0, 0].unique().tolist() == [round(255 * top / white)]


def test_copies_of_an_image_in_two_splits_are_counted(pictures, load):
    pictures("train/x/0.png", "train/y/1.png", "train/x/2.png", "train/y/3.png")
    assert load(pictures("test/x/0.png"), val_fraction=0).repeated == 1


def test_a_huge_image_or_array_is_refused_from_its_header(tmp_path, monkeypatch):
    monkeypatch.setattr("geolip_data.portable.pixels.memory_bytes", lambda: 100 << 20)
    Image.new("1", (5000, 5000)).save(tmp_path / "a.png")
    with pytest.raises(DataError, match="25,000,000 pixels are over"):
        read_images([tmp_path / "a.png"], [1, 4, 4])
    np.savez_compressed(tmp_path / "a.npz", features=np.zeros((4, 5000, 2)), labels=[0, 1, 0, 1])
    monkeypatch.delattr("numpy.lib.format.read_array")
    with pytest.raises(DataError, match="5,000 positions"):
        load_sequences(tmp_path / "a.npz")


def test_mavedb_assays_are_read_without_an_encoder(tmp_path):
    changes = ["Ala4Gly", "(Lys2Pro)", "[Thr3Ala;Ala4Gly]", "Ala4=", "Ala4Ter"]
    for name, sequence in (("a", "MKTAV"), ("b", "MKTAW"), ("c", "MKTAY")):
        rows = "".join(f"{name}#{n},NA,p.{change},{n}\n" for n, change in enumerate(changes))
        (tmp_path / f"{name}.csv").write_text(f"accession,hgvs_nt,hgvs_pro,score\n{rows}")
        (tmp_path / f"{name}.fasta").write_text(f">{name}\n{sequence}")
    assay = read_assay(tmp_path / "a.csv")
    assert [name_variant(v, "MKTAV") for v in assay.variants] == ["A4G", "K2P", "T3A:A4G"]
    assert "skipped 2 of 5" in assay.notes[0]
    assert sizes(load_proteins(tmp_path, encoder=None)) == [3, 3, 3]


def test_gaps_and_units_do_not_turn_measurements_into_classes(table):
    ratings = [f"{1 + n / 10:.1f}" for n in range(40)]
    assert sum(sizes(data := load_text(table("a.csv", [*ratings, *["-"] * 4])))) == 40
    marked = load_text(table("b.csv", [*ratings, "-999"]), missing_labels=[-999])
    assert marked.info["target_mean"] == data.info["target_mean"]
    shares = load_text(table("c.csv", [f"{rating}%" for rating in ratings]))
    assert 100 * shares.info["target_mean"] == pytest.approx(data.info["target_mean"])


def test_a_model_of_a_table_without_a_header_reads_a_header_by_name(table, tmp_path):
    (path := tmp_path / "a.tsv").write_text(
        "".join(f"{y}\ta chore {n}\n" for n, y in enumerate(ROOMS))
    )
    like = load_text(path).info
    assert named(load_text(table("test.csv"), like=like), "test") == ROOMS
    with pytest.raises(DataError, match="'flod'"):
        load_text(path, like=like | {"overridden": ["data.split_column"]}, split_column="flod")


def test_metadata_beside_class_folders_loses_no_split_and_may_give_groups(pictures, load):
    names = [f"{ROOMS[n]}/{n}.png" for n in range(12)]
    root = pictures(*(f"train/{name}" for name in names), "test/garden/0.png", "test/kitchen/1.png")
    pl.DataFrame({"file_name": names, "label": ROOMS[:12]}).write_csv(root / "train/metadata.csv")
    assert sizes(load(root)) == [11, 1, 2]
    patients = pl.DataFrame({"file_name": names, "patient": [n % 4 for n in range(12)]})
    patients.write_csv(root / "train/metadata.csv")
    assert sizes(load(root / "train", group_column="patient")) == [6, 3, 3]
