"""Rewrites the table of keys in configuration.md from the schema: `python docs/reference.py`."""

import ast
import dataclasses
import inspect
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from typing import Any, Literal, get_args, get_origin

from geolip_experiments.config import build, flatten, keys_of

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
    config = build({})
    defaults, meanings = flatten(config, sweep=True), dict(_docstrings(config))
    rows = [
        f"| `{key}` | {_takes(field.annotation)} | `{_yaml(defaults[key])}` | {meanings[key]} |"
        for key, field in keys_of(type(config)).fields.items()
    ]
    return "\n".join(["| Key | Takes | Default | Meaning |", "|---|---|---|---|", *rows])


def _docstrings(section: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Read from the source, since a dataclass does not keep those of its attributes."""
    written = [c for c in type(section).__mro__ if c.__module__.startswith("geolip") and c.__doc__]
    body = [s for c in written for s in ast.parse(dedent(inspect.getsource(c))).body[0].body]
    for statement, following in pairwise([*body, None]):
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
