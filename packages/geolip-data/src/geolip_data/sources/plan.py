"""What is read from each column of a source, as its first table shows."""

import copy
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from geolip_data.core.errors import DataError, listing
from geolip_data.core.names import fold
from geolip_data.reading import Kinds, Reading
from geolip_data.sources import roles
from geolip_data.sources.cells import Column
from geolip_data.tables import Table
from geolip_data.tables.kinds import IDENTIFIER, NEVER_INPUTS

MAX_COLUMNS = 1000
NAMED = 30  # of the columns, in a note


@dataclass(frozen=True)
class Plan:
    label: list[int]
    kinds: Kinds
    """Of the other columns."""
    info: dict[str, Any]
    """The `columns` that are inputs, and the `source_table` as `geolip data` shows it."""
    unused: list[Column]
    """Columns that could be inputs, and so help to know a row."""


def make_plan(
    table: Table, split: str, others: Sequence[Table], reading: Reading, notes: list[str]
) -> Plan:
    """`others` are the tables of the source's other splits."""
    names, must = table.names, split == "train"
    taken = {
        "split_column": roles.split_column(table, reading, must),
        "group_column": roles.named_column(table, "group_column", reading, must),
    }
    free = [index for index in range(len(names)) if index not in taken.values()]
    kinds = roles.classify(table, free, reading.kind)
    label = roles.label_columns(table, kinds, others, reading)
    kinds = {index: kind for index, kind in kinds.items() if index not in label}
    labels = [names[index] for index in label]
    about: dict[str, Any] = {"columns": names, "label_column": labels if label[1:] else labels[0]}
    about |= {role: names[index] for role, index in taken.items() if index is not None}
    if reading.like is None:
        kinds = reading.choose_inputs(table, _without_constants(table, kinds))
        columns: list[Column]
        columns = [{"name": names[i], "kind": kind} for i, (kind, why) in kinds.items() if not why]
        about |= _describe(table, labels, kinds, notes)
    else:
        columns = copy.deepcopy(reading.like["columns"])
        about["columns"] = reading.like["source_table"]["columns"]
    used = {fold(column["name"]) for column in columns}
    unused = [
        {"name": names[index], "kind": kind}
        for index, (kind, why) in kinds.items()
        if why not in NEVER_INPUTS and kind != "image" and fold(names[index]) not in used
    ]
    return Plan(label, kinds, {"columns": columns, "source_table": about}, unused[:MAX_COLUMNS])


def _without_constants(table: Table, kinds: Kinds) -> Kinds:
    plain = (i for i, (_, why) in kinds.items() if not why and i not in table.held)
    constant = [index for index in plain if len(table.distinct(index)) == 1]
    return kinds | {i: (kinds[i][0], "has one value") for i in constant if len(kinds) > 1}


def _describe(table: Table, labels: list[str], kinds: Kinds, notes: list[str]) -> dict[str, Any]:
    inputs = [(table.names[index], kind) for index, (kind, why) in kinds.items() if not why]
    left_out, reasons = {}, []
    for index, (kind, why) in kinds.items():
        name = table.names[index]
        setting = shlex.quote(f"data.columns.{name or index + 1}={kind}")
        keep = f" To keep it, set {setting}." * (why == IDENTIFIER)
        if why:
            left_out[name] = f"It {why}.{keep}"
        if why and "data." not in why and (name or kind):  # the user knows of the others
            reasons.append(f"The column {name!r} {why}, and is not used.{keep}")
    if not inputs:
        problem = f"{table.path} has no usable column to predict {listing(labels)} from."
        raise DataError(" ".join([problem, *reasons[:NAMED]]))
    if len(inputs) > MAX_COLUMNS:
        raise DataError(f"{table.path} has {len(inputs):,} inputs. The limit is {MAX_COLUMNS:,}.")
    if len(dict(inputs)) < len(inputs):
        raise DataError(f"{table.path} has two columns of the same name. Rename one.")
    shown = ", ".join(f"{name!r} ({kind})" for name, kind in inputs[:NAMED])
    if table.unit != "image":
        notes.append(f"Predicting {listing(labels)} from {shown}{', …' if inputs[NAMED:] else '.'}")
    notes += reasons[:NAMED]
    lone = {"text_column": inputs[0][0]} if [kind for _, kind in inputs] == ["text"] else {}
    return {"inputs": dict(inputs), "left_out": left_out} | lone
