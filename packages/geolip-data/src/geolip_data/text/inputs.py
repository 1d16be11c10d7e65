"""The texts of a file to predict from."""

from pathlib import Path

from geolip_data.core.files import read_text
from geolip_data.core.reading import Reading
from geolip_data.labelled.columns import LABEL_NAMES, TEXT_NAMES, text_column
from geolip_data.labelled.parts import read_new_table


def texts_in(path: Path, column: str | None, reading: Reading) -> tuple[list[str], list[str]]:
    """Each line of a `.txt` or row of a table, and notes. A `.txt` that starts with the header of
    the model's own table is a table."""
    if path.suffix.lower() == ".txt":
        lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
        known = (reading.like or {}).get("source_table", {}).get("columns", [])
        header = lines and known and all(not n.isdecimal() and n in lines[0] for n in known)
        short = header and len(lines[0]) <= sum(len(name) + 4 for name in known)
        if not (short or any(map(reading.is_given, ("separator", "text_column")))):
            return lines, []
    table = read_new_table(path, reading, *TEXT_NAMES, *LABEL_NAMES, column)
    index = text_column(table, column, reading, ())
    notes = [*table.notes, f"{path.name}: reading column {table.names[index]!r}."]
    return table.text(index), notes
