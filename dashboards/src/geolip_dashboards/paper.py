"""A table of test scores as Markdown, CSV and LaTeX, with its figure as PDF and SVG."""

import io
import math
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from textwrap import fill
from typing import Any

import polars as pl
from matplotlib import rc_context
from matplotlib.figure import Figure

from geolip_experiments.errors import UserError
from geolip_experiments.files import write_atomically
from geolip_experiments.spreadsheets import to_csv

Table = Mapping[str, Any]

_LATEX = {each: f"\\{each}" for each in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
}
_FILES = ("table.md", "table.csv", "table.tex", "figure.pdf", "figure.svg")
_MARK = "% Written by `geolip paper`, which replaces this file and the four beside it."
_LONG_NAME = 12  # characters, past which a name has a line of its own in LaTeX
_PANELS = (("mean", "low", "high"), ("difference", "difference_low", "difference_high"))
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c", "`'^~\"v", strict=True))


def check_replaceable(folder: Path) -> None:
    """An earlier table may be replaced, and nothing else."""
    if folder.is_file():
        raise UserError(f"--output is a folder for several files, and {folder} is a file.")
    is_ours = (tex := folder / "table.tex").is_file() and tex.read_bytes().startswith(
        _MARK.encode()
    )
    if not is_ours and (taken := [name for name in _FILES if (folder / name).exists()]):
        raise UserError(f"{folder / taken[0]} exists already. Choose another --output.")


def write_paper(table: Table, folder: Path) -> list[str]:
    figure = _figure(table)
    texts = (render(table).encode() for render in (_as_markdown, _as_csv, _as_latex))
    contents = [*texts, _drawn(figure, "pdf"), _drawn(figure, "svg")]
    for name, content in zip(_FILES, contents, strict=True):
        write_atomically(folder / name, content)
    return [str(folder / name) for name in _FILES]


def cells(table: Table) -> list[list[str]]:
    """The header and the rows, with as many decimals as the narrowest interval can bear."""
    widths = [row["high"] - row["low"] for row in table["rows"] if row["high"] > row["low"]]
    digits = min(6, max(0, 1 - math.floor(math.log10(min(widths, default=0.01)))))

    def interval(row: Table, *keys: str, sign: str = "") -> str:
        mean, low, high = (f"{row[key]:{sign}.{digits}f}".replace("-", "−") for key in keys)
        return f"{mean} [{low}, {high}]"

    def difference(row: Table) -> str:
        return "control" if row["difference"] is None else interval(row, *_PANELS[1], sign="+")

    return [
        ["Model", "Seeds", _title(table), "Difference", "Weights", "Seconds"],
        *(
            [
                " ".join(row["name"].split()),
                str(row["seeds"]),
                interval(row, *_PANELS[0]),
                difference(row),
                f"{row['parameters']:,}",
                f"{row['seconds']:,.{int(row['seconds'] < 100)}f}",
            ]
            for row in table["rows"]
        ),
    ]


def caption(table: Table) -> str:
    better, uses = "Higher" if table["higher_is_better"] else "Lower", len(table["earlier_uses"])
    sentences = [
        f"Means over seeds on {table['test_rows']:,} test rows. {better} is better.",
        "Brackets are 95% intervals that cover both seeds and rows.",
        "Differences are from the control, on the same rows.",
        "Seconds are the median time to train one model.",
    ]
    if any(row["seeds"] == 1 for row in table["rows"]):
        sentences.append("An interval of a model with one seed leaves out the luck of that seed.")
    if uses:
        sentences.append(f"These test rows were used for {uses} earlier table{'s' * (uses > 1)}.")
    return " ".join(sentences)


def _as_markdown(table: Table) -> str:
    header, *rows = cells(table)
    escaped = [[re.sub(r"[\\`*_|<>&\[\]$~]", r"\\\g<0>", row[0]), *row[1:]] for row in rows]
    lines = [header, [":--", *["--:"] * (len(header) - 1)], *escaped]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{caption(table)}\n"


def _title(table: Table) -> str:
    return table["metric"].replace("test/", "Test ").replace("_", " ")


def _as_csv(table: Table) -> str:
    rows = pl.DataFrame([{"metric": table["metric"], **row} for row in table["rows"]])
    return to_csv(rows.select(pl.exclude("scores", "run_ids")))


def _as_latex(table: Table) -> str:
    """It needs no package."""
    header, *rows = map(_latex_row, cells(table))
    lines = [
        _MARK,
        *(r"\begin{table}", r"\centering\footnotesize\setlength{\tabcolsep}{4pt}"),
        *(r"\begin{tabular}{lrrrrr}", r"\hline", header, r"\hline", *rows, r"\hline"),
        *(r"\end{tabular}", rf"\caption{{{_escaped(caption(table))}}}", r"\end{table}"),
    ]
    return "\n".join(lines) + "\n"


def _latex_row(row: list[str]) -> str:
    name, *numbers = map(_escaped, row)
    if len(row[0]) > _LONG_NAME:
        name = rf"\multicolumn{{6}}{{p{{0.95\linewidth}}}}{{\raggedright {name}}} \\"
    name = re.sub(r"^[\[*]", r"{}\g<0>", name)  # or the end of the line before would take it
    return " & ".join([name, *numbers]) + r" \\"


def _escaped(text: str) -> str:
    """A character that LaTeX's own fonts lack is given by its number."""

    def one(character: str) -> str:
        if character in _LATEX or " " <= character <= "~":
            return _LATEX.get(character, character)
        letter, *marks = list(unicodedata.normalize("NFD", character))
        if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
            return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
        return f"(U+{ord(character):04X})"

    return "".join(map(one, unicodedata.normalize("NFC", text)))


def _figure(table: Table) -> Figure:
    rows = table["rows"]
    names = [fill(row["name"], 36) for row in rows]
    lines = max(name.count("\n") + 1 for name in names)
    figure = Figure(figsize=(7, 0.9 + (0.15 + 0.15 * lines) * len(rows)), layout="constrained")
    panels = figure.subplots(1, min(2, len(rows)), sharey=True, squeeze=False)[0]
    for place, row in enumerate(rows):
        panels[0].plot(row["scores"], [place] * row["seeds"], "|", color="0.6", markersize=10)
        for axes, keys in zip(panels, _PANELS, strict=False):
            mean, low, high = (row[key] for key in keys)
            if mean is not None:
                axes.plot([low, high], [place] * 2, color="C0")
                axes.plot(mean, place, "o", color="C0")
    panels[0].set_yticks(range(len(rows)), names, parse_math=False)
    panels[0].set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"{_title(table)}, with each seed")
    for axes in panels[1:]:
        axes.axvline(0, color="0.6", linestyle=":")
        axes.set_xlabel("Difference from the control")
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params("x", nbins=4)
    return figure


def _drawn(figure: Figure, kind: str) -> bytes:
    with rc_context({"pdf.fonttype": 42}):  # publishers refuse the default's Type 3 fonts
        figure.savefig(file := io.BytesIO(), format=kind)
    return file.getvalue()
