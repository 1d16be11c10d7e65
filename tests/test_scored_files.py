"""`predict --output`: the input's columns as they were, and an answer or a reason for each row."""

import csv
import json
import random
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import geolip_lab as lab

SEVEN = Path(__file__).parents[1] / "docs/images/seven.png"
TICKETS = Path(__file__).parents[1] / "docs/data/tickets.csv"


def customers(count, seed=0):
    draw = random.Random(seed)
    for number in range(count):
        price, city = round(draw.uniform(1, 3000), 2), draw.choice(["Oslo", "Rome", "Graz"])
        day = f"{draw.randint(1, 28):02}/{draw.randint(1, 12):02}/2024"
        yield [f"{number:05}", f"${price:,.2f}", city, day, "high" if price > 1500 else "low"]


HEADER = ["id", "price", "city", "day", "label"]


def write(path, rows, header=HEADER, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


def read(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(
            csv.DictReader(file, delimiter=";" if ";prediction" in path.read_text() else ",")
        )


@pytest.fixture(scope="module")
def models(new_home, tmp_path_factory):
    source = write(tmp_path_factory.mktemp("data") / "customers.csv", customers(300))
    table = {"data.source": source, "predictor": "linear", "data.time_column": "none"}
    trainings = {
        "class": ("table", table),
        "number": ("table", table | {"data.label_column": "price", "data.target": "number"}),
        "text": ("text", {"data.source": TICKETS, "predictor": "linear"}),
        "image": ("smoke", {"predictor": "linear"}),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEOLIP_HOME", str(new_home()))
        return {name: lab.load(lab.train(*each)["run_id"]) for name, each in trainings.items()}


@pytest.fixture
def score(models, tmp_path):
    def run(model, inputs, name="scored.csv"):
        result = lab.predict(models[model], inputs, output=tmp_path / name, force=True)
        path = Path(result["path"])
        rows = read(path) if name.endswith("csv") else pq.read_table(path).to_pylist()
        assert (len(rows), sum(bool(row["error"]) for row in rows)) == (
            result["rows"],
            result["unanswered"],
        )
        return rows

    return run


@pytest.mark.parametrize("name", ["scored.csv", "scored.parquet"])
def test_the_inputs_columns_stay_as_they_were(models, score, tmp_path, name):
    rows = [
        [*row, note]
        for row, note in zip(customers(4, 1), [" a ", "-1.50", 'x\n"y"', "1e3"], strict=True)
    ]
    scored = score("class", path := write(tmp_path / "new.csv", rows, [*HEADER, ""]), name)
    added = ["prediction", "probability_high", "probability_low", "novelty", "error"]
    assert list(scored[0]) == [*HEADER, "", *added]
    assert [list(row.values())[:6] for row in scored] == rows
    for row, expected in zip(scored, models["class"].predict(path), strict=True):
        assert row["prediction"] == expected["label"] == row["label"]
        assert float(row[f"probability_{row['label']}"]) == pytest.approx(expected["probability"])


def test_a_number_has_its_interval(score, tmp_path):
    (row,) = score("number", write(tmp_path / "new.csv", customers(1)))
    assert float(row["interval_low"]) < float(row["prediction"]) < float(row["interval_high"])


def test_a_row_without_an_answer_has_its_reason(models, score, tmp_path):
    rows = list(customers(5))
    rows[0][1], rows[2][3], rows[3][1] = "a lot", "soon", "12 kg"
    path = write(tmp_path / "new.csv", rows)
    for found in (score("class", path), models["class"].predict(path)):
        assert [row.get("error") or None for row in found] == [
            "price is 'a lot', not a number.",
            None,
            "day is 'soon', not a date.",
            "price is 12 kg, and the others are in $.",
            None,
        ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("new.txt", "\nMy parcel is late\n \nRefund me\n"),
        ("new.csv", 'text\n""\nMy parcel is late\n\nRefund me\n'),
        ("new.csv", "id,text\n1,\n2,My parcel is late\n\n3,NA\n4,Refund me\n"),
        ("new.jsonl", "\n".join(json.dumps({"Text": t}) for t in [None, "late", "", "Refund me"])),
    ],
)
def test_a_blank_text_keeps_its_place(models, score, tmp_path, name, content):
    (path := tmp_path / name).write_text(content)
    for found in (score("text", path), models["text"].predict(path)):
        assert [bool(row.get("error")) for row in found] == [True, False, True, False]


def test_a_damaged_picture_does_not_spoil_its_folder(score, tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    for name, content in {"a.png": SEVEN.read_bytes(), "b.png": b"no"}.items():
        (folder / name).write_bytes(content)
    good, bad = score("image", folder)
    assert good["prediction"] and good["input"].endswith("a.png") and "not an image" in bad["error"]


def test_parquet_keeps_its_types_and_its_pictures(score, tmp_path):
    table = pa.table({"n": pa.array([1, None], pa.int8()), "image": [SEVEN.read_bytes(), None]})
    pq.write_table(table, path := tmp_path / "new.parquet")
    assert [bool(row["error"]) for row in score("image", path, "scored.parquet")] == [False, True]
    assert pq.read_table(tmp_path / "scored.parquet").select([0, 1]) == table
    with pytest.raises(lab.UserError, match=r"bytes in image.*\.parquet"):
        score("image", path)
    assert not list(tmp_path.glob("scored.csv*"))


def test_a_frame_and_texts_are_scored_too(score):
    assert score("text", pl.DataFrame({"id": ["007"], "text": ["late"]}))[0]["id"] == "007"
    assert [row["input"] for row in score("text", ["late", "refund"])] == ["late", "refund"]


def test_text_stays_text_in_a_spreadsheet(score, tmp_path):
    texts = ["=1+1", "@SUM(A1)", "-2+3", "+cmd|x", "-5", "+44 20 7946", "-$1,200.50"]
    path = write(tmp_path / "new.csv", [[text, 1] for text in texts], ["text", "=A1"])
    scored = score("text", path)
    assert [row["text"] for row in scored] == ["'" + text for text in texts[:4]] + texts[4:]
    assert "'=A1" in scored[0]
    assert [row["text"] for row in score("text", path, "scored.parquet")] == texts


def test_a_column_of_the_inputs_is_never_replaced(score, tmp_path):
    (row,) = score("text", write(tmp_path / "new.csv", [["late", "mine"]], ["text", "prediction"]))
    assert row["prediction"] == "mine" and row["prediction_2"]


def test_nothing_is_overwritten_or_left_unwritten_in_silence(models, tmp_path):
    path = write(tmp_path / "new.csv", customers(3))
    (taken := tmp_path / "mine.csv").write_text("mine")
    for output, force, message in [
        (taken, False, "exists already"),
        (path, True, "is the input"),
        (tmp_path / "scored.xlsx", False, r"\.csv or \.parquet"),
    ]:
        with pytest.raises(lab.UserError, match=message):
            lab.predict(models["class"], path, output=output, force=force)
    write(path, [["1", "dear", "Oslo", "", ""]])
    with pytest.raises(lab.UserError, match=r"new\.csv:2: price is 'dear'"):
        lab.predict(models["class"], path, output=taken, force=True)
    assert taken.read_text() == "mine" and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("block", [150, 1000])
def test_the_size_of_a_block_changes_nothing(score, tmp_path, monkeypatch, block):
    """Only its last rows show that the month comes first, and have known cities."""
    rows = [[f"{n}\nand, more", "$1,250", "Bern", "03/04/2024", ""] for n in range(60)]
    rows += [["60", "$7.50", "Oslo", "12/25/2024", ""], ["61", "dear", "Rome", "", ""]]
    path = write(tmp_path / "new.csv", rows, delimiter=";")
    path.write_text("\ufeffNew customers\n\n" + path.read_text() + ";;;;\n" * 100)
    (expected,) = score(
        "class", write(tmp_path / "one.csv", [["0", 1250, "Bern", "2024-03-04", ""]])
    )
    whole = score("class", path)
    monkeypatch.setattr("geolip_data.core.files.BLOCK", block)
    for ours, theirs in zip(score("class", path), whole, strict=True):
        chances = (float(row.pop("probability_low") or 0) for row in (ours, theirs))
        assert next(chances) == pytest.approx(next(chances), abs=1e-6)
        assert [*ours.values()][:6] == [*theirs.values()][:6] and ours["error"] == theirs["error"]
    assert len(whole) == 62
    assert float(whole[0]["probability_high"]) == pytest.approx(float(expected["probability_high"]))


def test_a_fault_in_a_late_block_is_named_by_its_line(score, tmp_path, monkeypatch):
    monkeypatch.setattr("geolip_data.core.files.BLOCK", 500)
    clean = write(tmp_path / "new.csv", customers(100)).read_bytes()
    for last, message in [
        (b"1,2,3,4,5,6\n", "6 columns"),
        (b"\xff\n", "this is not UTF-8"),
        (b'1,"2\n', "a double quote"),
    ]:
        (tmp_path / "new.csv").write_bytes(clean + last)
        with pytest.raises(lab.UserError, match=f"line 102: {message}"):
            score("class", tmp_path / "new.csv")


@pytest.fixture(scope="module")
def german(new_home, tmp_path_factory):
    """It has learned that 1.947,19 is nearly two thousand, and that the day comes first."""
    marks = str.maketrans(",.", ".,", "$")
    rows = [[price.translate(marks), *rest] for _, price, *rest in customers(300)]
    source = write(tmp_path_factory.mktemp("data") / "de.csv", rows, HEADER[1:], delimiter=";")
    settings = {"data.source": source, "predictor": "linear", "data.time_column": "none"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEOLIP_HOME", str(new_home()))
        return lab.load(lab.train("table", settings)["run_id"])


def test_a_number_that_is_no_text_is_never_read_by_the_models_marks(german, tmp_path):
    row = {"price": 1.947, "city": "Oslo", "day": "2024-01-02"}
    (tmp_path / "number.jsonl").write_text(json.dumps(row))
    (tmp_path / "text.jsonl").write_text(json.dumps(row | {"price": "1.947"}))
    pd.DataFrame([row]).to_excel(tmp_path / "number.xlsx", index=False)
    inputs = [tmp_path / "number.jsonl", tmp_path / "number.xlsx"]
    for each in (*inputs, [row | {"price": Decimal("1.947")}]):
        assert german.predict(each)[0]["label"] == "low"
    assert german.predict(tmp_path / "text.jsonl")[0]["label"] == "high"


def test_semicolons_and_decimal_commas_stay(german, tmp_path):
    rows = [["1.947,19", "Oslo", "02/01/2024"]]
    path = write(tmp_path / "new.csv", rows, HEADER[1:4], delimiter=";")
    path.write_text("\ufeff" + path.read_text())
    lab.predict(german, path, output=tmp_path / "scored.csv")
    assert (tmp_path / "scored.csv").read_text().startswith("\ufeffprice;")
    (row,) = read(tmp_path / "scored.csv")
    assert row["price"] == "1.947,19" and row["probability_high"].startswith("0,")


def test_a_bad_row_of_a_frame_changes_no_other(score):
    days = ["01/12/2024", "01/12/2024", "01/25/2024", "01/26/2024"]
    frame = pd.DataFrame({"price": [1500, 1500, 3, 4], "city": "Oslo", "day": days})
    frame["unused"], frame["month"] = [1, "a", None, 2.5], pd.Period("2024-01")
    good, bad = score("class", frame), score("class", frame.assign(price=[1500, 1500, 3, "x"]))
    chances = [float(rows[0]["probability_low"]) for rows in (good, bad)]
    assert chances[0] == pytest.approx(chances[1], abs=1e-6)
    assert bad[3]["error"] == "price is 'x', not a number."
    assert (bad[1]["unused"], bad[1]["month"]) == ("a", "2024-01")


def test_each_format_keeps_its_own_columns(score, tmp_path):
    row = {"id": 7, "ID": "x", "seen": True, "price": 2.5, "city": "Oslo", "day": "2024-01-02"}
    (tmp_path / "new.jsonl").write_text(json.dumps(row))
    for given in (tmp_path / "new.jsonl", [row]):
        assert score("class", given, "scored.parquet")[0].items() >= row.items()
    frame = pd.DataFrame([row, row], index=pd.Index(["a", "b"], name="key"))
    frame["large"] = pd.array([2**60 + 1, None], "Int64")
    table = pa.table(frame).append_column("wide", pa.array([1, 2], pa.decimal256(50)))
    table = table.append_column("at", pa.array([0, 1], pa.timestamp("ms", "+05:30")))
    pq.write_table(table, tmp_path / "new.parquet")
    assert score("class", tmp_path / "new.parquet")[1]["wide"] == "2"
    score("class", tmp_path / "new.parquet", "scored.parquet")
    assert pd.read_parquet(tmp_path / "scored.parquet")[list(frame)].equals(frame)


@pytest.mark.parametrize("block", [90, 333, 2**20])
def test_an_inch_mark_and_a_total_are_the_same_at_any_size(score, tmp_path, monkeypatch, block):
    monkeypatch.setattr("geolip_data.core.files.BLOCK", block)
    rows = "".join(f'"two\nlines",{n},Oslo,2024-01-02\n' for n in range(40))
    content = f'id,price,city,day\n5" wide,20,Oslo,2024-01-02\n{rows}Total,800,,\n'
    (tmp_path / "new.csv").write_text(content)
    assert [r["id"] for r in score("class", tmp_path / "new.csv")] == ['5" wide'] + 40 * [
        "two\nlines"
    ]


def test_a_repeated_header_and_a_blank_cell_of_a_sheet(models, tmp_path):
    (path := tmp_path / "new.csv").write_text("id,text\n1,hello there\nid,text\n3,my parcel\n")
    assert [row["input"] for row in models["text"].predict(path)] == ["hello there", "my parcel"]
    pd.DataFrame({"text": ["hello", None, "my parcel"]}).to_excel(tmp_path / "a.xlsx", index=False)
    assert ["error" in row for row in models["text"].predict(tmp_path / "a.xlsx")] == [0, 1, 0]
