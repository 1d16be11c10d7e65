from geolip_data.core.layout import find_shards, find_texts


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_texts_are_sought_only_at_the_top_and_in_its_split_folders(tmp_path):
    touch(tmp_path, "train/b.txt", "train/a test.txt", "train/~a.txt", "dev.txt", "old/test.txt")
    (tmp_path / "loop").symlink_to("loop")
    train = [tmp_path / "train/a test.txt", tmp_path / "train/b.txt"]
    assert find_texts(tmp_path, [".txt"]) == ({"train": train, "val": [tmp_path / "dev.txt"]}, [])


def test_a_later_kind_of_file_is_read_only_if_there_is_none_of_an_earlier(tmp_path):
    for name in ("table.parquet", "book.txt"):
        touch(tmp_path, name)
        assert find_texts(tmp_path, [".txt"], [".parquet"])[0] == {"train": [tmp_path / name]}


def test_a_file_and_a_folder_of_one_name_are_one_set(tmp_path):
    touch(tmp_path, *(names := ["train.npz", "train/more.npz"]))
    assert find_shards(tmp_path, names)[0] == {"train": [tmp_path / name for name in names]}
