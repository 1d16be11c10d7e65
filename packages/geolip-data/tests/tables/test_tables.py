import csv
import io
import random
import zipfile

import polars as pl
import pytest

from geolip_data import DataError
from geolip_data.tables import read_table

WORDS = [
    "red",
    "pond",
    "it's",
    "5",
    "1,5",
    "a;b",
    'say "no"',
    "x|y",
    "né",
    "木",
    "end.",
    "\n",
    "\t",
]


def rows_of(table):
    return [list(row) for row in zip(*map(table.text, range(len(table.names))), strict=True)]


@pytest.mark.parametrize("seed", [*range(120), 298, 411])
def test_a_table_in_a_random_dialect_comes_back(tmp_path, seed):
    rng = random.Random(seed)
    words = rng.sample(WORDS, rng.randint(3, len(WORDS)))
    if (
        "\n" in words and "\t" in words
    ):  # in a TSV, such a cell can look like rows with stray quotes
        words.remove("\t")
    makers = {
        "text": lambda: " ".join(["the", *rng.choices(words, k=rng.randint(1, 6)), "one"]),
        "label": lambda: rng.choice(["cat", "dog", "big cat"]),
        "size": lambda: f"{rng.random() * 9:.2f}".replace(".", mark),
        "remark": lambda: rng.choice(["", "", "seen"]),
    }
    mark, names = rng.choice(".,"), list(makers)[: rng.randint(2, 4)]
    rng.shuffle(names)
    rows = [[makers[name]() for name in names] for _ in range(rng.choice([5, 30, 300]))]
    end = rng.choice(["\n", "\r\n"])
    file = io.StringIO(newline="")
    file.write(rng.choice(["", "\ufeff"]) + rng.choice(["", "", f"Export of May{end}{end}"]))
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(file, delimiter=rng.choice(",;\t|"), quoting=quoting, lineterminator=end)
    writer.writerows([names, *rows[:3], *[[]] * rng.randint(0, 1), *rows[3:]])
    (path := tmp_path / "a.csv").write_text(file.getvalue(), newline="")
    table = read_table(path, hints=("text", "label"))
    assert (table.names, rows_of(table)) == (names, rows)


@pytest.mark.parametrize("stray", ["", 'a 5" nail,tool\n'])
def test_lines_are_counted_through_line_breaks_by_either_parser(tmp_path, stray):
    (path := tmp_path / "a.csv").write_text(f'\ntext,label\n"a\nb",x\n\nc,y\n{stray}')
    assert read_table(path, hints=("text", "label")).lines.tolist()[:2] == [3, 6]


def test_a_quoted_line_may_end_in_a_comma_and_a_label(tmp_path):
    review = "It came on time.\nAll in all, good\nvalue."
    rows = [
        ["It works.", "good"],
        ["It broke.", "bad"],
        [review, "good"],
        ["Fine, good\nyes", "bad"],
    ]
    pl.DataFrame(rows, ["text", "label"], orient="row").write_csv(path := tmp_path / "a.csv")
    assert rows_of(read_table(path, hints=("text", "label"))) == rows


def test_a_workbook_is_read_below_its_title_from_its_largest_sheet(tmp_path):
    import xlsxwriter

    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "Made up")
        sheet = book.add_worksheet("Rows")
        sheet.write(1, 1, "Ratings")
        for number, row in enumerate([["Text", "Label"], ["fine", 4], ["poor", 1.25]], 3):
            sheet.write_row(number, 1, row)
    table = read_table(path, hints=("text", "label"))
    assert (table.names, table.numbers(1).tolist(), table.lines.tolist()) == (
        ["Text", "Label"],
        [4, 1.25],
        [5, 6],
    )
    assert "and not 'About'" in table.notes[-1]


def test_a_cell_over_the_limit_is_named(tmp_path):
    (path := tmp_path / "a.csv").write_text(f"text,label\na b,x\n{'a' * (17 << 20)},y\n")
    with pytest.raises(DataError, match="line 3: a cell is over the limit of 16 MiB"):
        read_table(path, hints=("text", "label"))


def test_files_that_expand_are_refused_unread(tmp_path, monkeypatch):
    import xlsxwriter

    monkeypatch.setattr("geolip_data.core.limits.memory_bytes", lambda: 4 << 20)
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        book.add_worksheet().write("XFD1048576", 1)
    with zipfile.ZipFile(tmp_path / "full.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * (2 << 20))
    pl.DataFrame({"text": ["a" * 1000] * 2000}).write_parquet(tmp_path / "same.parquet")
    for path in tmp_path.iterdir():
        with pytest.raises(DataError, match="over the limit"):
            read_table(path)


@pytest.mark.parametrize(
    "row", ["Well, {n}, yes\t{y}", "Story {n} | BBC News,{y}", '"f(a; b)\n{n}; c",{y}']
)
def test_marks_in_every_text_are_no_separator(tmp_path, row):
    (path := tmp_path / "a.txt").write_text(
        "\n".join(row.format(n=n, y="ab"[n % 2]) for n in range(30))
    )
    assert read_table(path).text(1) == ["a", "b"] * 15


def test_a_column_may_hold_its_own_name(tmp_path):
    (path := tmp_path / "a.csv").write_text("smoker,age\nsmoker,30\nnever,41\nsmoker,52")
    assert read_table(path).names == ["smoker", "age"]


def test_a_workbook_keeps_small_numbers(tmp_path):
    pl.DataFrame({"name": ["007", "b"], "kd": [1.23e-10, 2]}).write_excel(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx")
    assert (table.text(0), table.numbers(1).tolist()) == (["007", "b"], [1.23e-10, 2])
