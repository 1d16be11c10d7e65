import csv
import io
import json
import math
import random

import polars as pl
import pytest

from geolip_data import DataError, Split, load_corpus, load_text
from geolip_data.inputs.tokens import Tokens
from geolip_data.loading import read_source
from geolip_data.portable.words import UNKNOWN
from geolip_data.reading import Reading
from geolip_data.tables import read_table

ROWS = [
    (f'Message {n}, "quoted"; café' + " win" * (n % 2), ["ham", "spam"][n % 2]) for n in range(40)
]


def delimited(separator=",", header=("text", "label"), rows=ROWS, **options):
    csv.writer(
        file := io.StringIO(), delimiter=separator, lineterminator="\n", **options
    ).writerows([header, *rows] if header else rows)
    return file.getvalue()


@pytest.fixture
def save(tmp_path):
    def write(content, name="my données.csv"):
        (path := tmp_path / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return write


def read_examples(path, **settings):
    reading = Reading(kind="text", **settings)
    found = read_source(str(path), reading)
    return {
        name: [
            (text, found.names[label])
            for text, label in zip(*rows.columns.values(), rows.labels, strict=True)
        ]
        for name, rows in reading.select(found).splits.items()
    }, found.notes


def examples(path, **settings):
    splits, notes = read_examples(path, val_fraction=0, test_fraction=0, **settings)
    return splits["train"], " ".join(notes)


SAVED = {
    "semicolons": delimited(";"),
    "tabs": delimited("\t"),
    "bom and crlf": "\ufeff" + delimited().replace("\n", "\r\n"),
    "blank rows": "\n" + delimited().replace("spam\n", "spam\n\n,\n"),
    "title rows": "Export of 2024\nOwner:,Lab\n,\n" + delimited(),
    "excel's hint": "sep=;\n" + delimited(";"),
    "header case and spaces": delimited(header=(" TEXT ", "Label ")).replace(",ham", ", ham "),
    "no header": delimited(header=None),
    "title and no header": "My messages\n" + delimited(header=None),
    "unusual names": delimited(header=("v2", "v1")),
    "all quoted": delimited("\t", quoting=csv.QUOTE_ALL),
    "more columns": delimited(
        header=("", "b", "a", ""), rows=[(n, b, a, "") for n, (a, b) in enumerate(ROWS)]
    ),
    "label case": delimited().replace(",spam", ",SPAM", 3),
    "label width": delimited().replace(",spam", ",ｓpam", 3),
    "repeated header": delimited() + "text,label\n",
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(save, how):
    assert examples(save(SAVED[how]))[0] == ROWS


def test_json_lines_and_parquet_read_the_same(save, tmp_path):
    records = [{"text": text, "label": label} for text, label in ROWS]
    pl.DataFrame(records).write_parquet(tmp_path / "a.parquet")
    lines = save("\n\n".join(map(json.dumps, records)), "a.jsonl")
    assert examples(lines)[0] == examples(tmp_path / "a.parquet")[0] == ROWS


@pytest.mark.parametrize("separator", ",;\t")
def test_any_text_that_a_csv_writer_saves_comes_back(save, separator):
    rng = random.Random(0)
    for _ in range(30):
        texts = [
            "a" + "".join(rng.choices('b ,;"\n\t', k=rng.randrange(6))) + "z" for _ in range(9)
        ]
        rows = [(text, rng.choice("xy")) for text in texts]
        assert examples(save(delimited(separator, rows=rows)))[0] == rows


def test_stray_quotes_swallow_no_rows_and_repeats_stay_in_one_split(save):
    starts = ['ham\t"note ', "spam\tnote ", 'spam\tsaid "no ']
    lines = [starts[n % 3] + chr(97 + n % 24) for n in range(96)]
    splits, _ = read_examples(save("\n".join(lines), "a.tsv"), val_fraction=0.25)
    assert sum(map(len, splits.values())) == 96
    assert sum(len({text for text, _ in rows}) for rows in splits.values()) == 24


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (delimited() + "one, two,ham\n", "line 42: 3 columns"),
        (delimited() + '"open,ham\nnext,spam\n', "line 42: a double quote"),
        (delimited().encode("cp1252"), "line 2: this is not UTF-8"),
        (delimited(header="abc", rows=[(t, y * 2, y) for t, y in ROWS]), "Set data.label_column"),
        ("just words\nmore words\n", "Set data.separator"),
        (delimited() + '"he said,ham\nfine,ham\nsize 5",spam\n', "line 42: .* swallows the next 2"),
        ("", "no rows"),
    ],
    ids=range(7),
)
def test_what_is_ambiguous_or_broken_is_named(save, content, message):
    with pytest.raises(DataError, match=message):
        load_text(save(content))


def test_the_choice_of_columns_and_skipped_rows_are_reported(save):
    rows, notes = examples(save(delimited() + ",ham\nno label,NA\n"))
    assert rows == ROWS and "from 'text' (text)" in notes and "lines '42', '43'" in notes
    assert examples(save(delimited()), text_column="2", label_column="TEXT")[0][0] == ROWS[0][::-1]


def test_ready_splits_match_labels_by_name_and_share_no_text(save, tmp_path):
    save(delimited(), "train.csv")
    save(delimited(rows=[ROWS[1], ("zebra zebra", "SPAM")]), "Test.csv")
    save(delimited(), "more.csv")
    data = load_text(tmp_path)
    assert "no split is named: 'more.csv'" in data.describe()
    assert data.test.tensors["label"].tolist() == [1, 1] and len(data.train) + len(data.val) == 39
    assert "zebra" not in data.info["vocabulary"]
    save(delimited(rows=[("a b", "eggs")]), "Test.csv")
    with pytest.raises(DataError, match="labels that training lacks: 'eggs'"):
        load_text(tmp_path)


def test_decimal_commas_are_read_unless_they_could_be_thousands(save):
    def numbers(*cells):
        return (
            read_table(save("id;x\n" + "".join(f"r{cell};{cell}\n" for cell in cells)), header=1)
            .numbers(1)
            .tolist()
        )

    assert numbers("0,5", "−1,25E-1", "NA", "3") == pytest.approx(
        [0.5, -0.125, math.nan, 3], nan_ok=True
    )
    for cells in (["1,250", "3"], ["0,5", "0.5"]):
        with pytest.raises(DataError, match="line 2: the comma"):
            numbers(*cells)


def test_an_unseen_word_is_spelled_from_known_pieces_and_nothing_is_cut():
    info = {"columns": [{"name": "text", "kind": "text"}]}
    tokens = Tokens(["text"], info, Reading(max_length=5))
    tokens.fit({"text": ["Free call 123", "free CALL 123 987 s"]})
    batch = Split(tokens.encode({"text": ["freecalls 1239 ø", "call " * 9]})).sample(2)
    short, long = ([info["vocabulary"][i] for i in row if i] for row in batch["tokens"])
    assert short == ["free", "call", "s", "123", "9", info["vocabulary"][UNKNOWN]]
    assert long == ["call"] * 9


def test_a_corpus_is_cut_in_order_and_loses_no_character(save):
    text = "".join(random.Random(0).choices("abc é\n", k=1000))
    data = load_corpus(save("\ufeff" + text.replace("\n", "\r\n"), "a.txt"), context=16)
    parts = []
    for split in (data.train, data.val, data.test):
        ids = [split.tensors["tokens"][0, 0], *split.tensors["targets"].flatten()]
        parts.append("".join(data.info["vocabulary"][i] for i in ids if i >= 0))
    assert "".join(parts) == text and 700 < len(parts[0]) < 900
