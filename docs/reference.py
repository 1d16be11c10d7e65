"""Rewrites the table of keys in configuration.md from the schema: `python docs/reference.py`."""

import ast
import dataclasses
import inspect
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from geolip_experiments.config import Config, flatten
from geolip_experiments.config.keys import KEYS

PAGE = Path(__file__).with_name("configuration.md")
START, END = "<!-- docs/reference.py writes this table -->", "<!-- end of the table -->"

_NAMES = {
    bool: "`true`, `false`",
    int: "integer",
    float: "number",
    str: "text",
    list: "list",
    dict: "mapping",
    type(None): "`null`",
}


def rewrite(page: str) -> str:
    before, rest = page.split(START)
    _, after = rest.split(END)
    return f"{before}{START}\n\n{table()}\n\n{END}{after}"


def table() -> str:
    defaults, meanings = flatten(Config(), sweep=True), dict(_docstrings(Config()))
    rows = [
        f"| `{key}` | {_takes(hint)} | `{_yaml(defaults[key])}` | {meanings[key]} |"
        for key, hint in KEYS.items()
    ]
    return "\n".join(["| Key | Takes | Default | Meaning |", "|---|---|---|---|", *rows])


def _docstrings(section: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Read from the source, since a dataclass does not keep those of its attributes."""
    [definition] = ast.parse(inspect.getsource(type(section))).body
    for statement, following in pairwise([*definition.body, None]):
        if isinstance(statement, ast.AnnAssign):
            name = statement.target.id
            value = getattr(section, name)
            if dataclasses.is_dataclass(value) or hasattr(value, "model_dump"):
                yield from _docstrings(value, f"{prefix}{name}.")
            elif isinstance(following, ast.Expr):
                yield prefix + name, re.sub(r"\s+", " ", following.value.value).replace("|", r"\|")


def _takes(hint: Any) -> str:
    if get_origin(hint) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(hint))
    return _NAMES.get(get_origin(hint) or hint) or ", ".join(map(_takes, get_args(hint)))


def _yaml(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


if __name__ == "__main__":
    PAGE.write_text(rewrite(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
