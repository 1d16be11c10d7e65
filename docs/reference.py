"""Rewrites python.md and the table of keys in configuration.md: `python docs/reference.py`."""

import ast
import dataclasses
import inspect
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from typing import Any, Literal, get_args, get_origin, is_typeddict

import geolip_lab as lab
from geolip_experiments.config import build, flatten, keys_of
from geolip_lab import types

DOCS = Path(__file__).parent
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
_MARKS = {"abstractmethod": "required", "staticmethod": "static", "classmethod": "class method"}

INTRODUCTION = """\
# Python reference

<!-- docs/reference.py writes this page from the docstrings -->

After `import geolip_lab as lab`, call these as in `lab.train("quickstart", {"seed": 1})`.
[The lab in Python](notebooks.md) introduces them with examples.

In the signatures, `Overrides` is a dict of dotted keys or a list of `KEY=VALUE`. `Source` is a
preset's name, a YAML file, a dict, or a run or model whose config to use."""


def pages() -> dict[Path, str]:
    """What each generated page should hold."""
    configuration = DOCS / "configuration.md"
    before, rest = configuration.read_text(encoding="utf-8").split(START)
    _, after = rest.split(END)
    return {
        configuration: f"{before}{START}\n\n{table()}\n\n{END}{after}",
        DOCS / "python.md": "\n\n".join(filter(None, python_reference())) + "\n",
    }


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


def python_reference() -> Iterator[str]:
    public = {name: getattr(lab, name) for name in lab.__all__}
    results = {name: each for name, each in vars(types).items() if is_typeddict(each)}
    groups = {
        "Functions": {name: each for name, each in public.items() if inspect.isfunction(each)},
        "Classes": {name: each for name, each in public.items() if inspect.isclass(each)},
        "Results": results,
    }
    yield INTRODUCTION
    for title, members in groups.items():
        yield f"## {title}"
        if members is results:
            yield "These are in `geolip_lab.types`. `Metrics` is a dict from names to floats."
        yield ", ".join(f"[{name}](#{name.lower()})" for name in members)
        for name, member in members.items():
            yield f"### {name}"
            yield from _class(member) if inspect.isclass(member) else _function(member)


def _definition(member: Any) -> Any:
    return ast.parse(dedent(inspect.getsource(member))).body[0]


def _function(function: Any) -> Iterator[str]:
    yield f"`{_signature(node := _definition(function))}`"
    yield ast.get_docstring(node) or ""


def _class(cls: type) -> Iterator[str]:
    node = _definition(cls)
    yield ast.get_docstring(node) or ""
    if is_typeddict(cls):
        bases = [ast.unparse(base) for base in node.bases if ast.unparse(base) != "TypedDict"]
        yield from (f"It has the keys of [{base}](#{base.lower()}), and these:" for base in bases)
    yield "\n".join(_members(node))


def _members(node: ast.ClassDef) -> Iterator[str]:
    """A list item for each public attribute and method, in the order of the source."""
    for statement, following in pairwise([*node.body, None]):
        if isinstance(statement, ast.AnnAssign):
            hint = re.sub(r"^ClassVar\[(.*)\]$", r"\1", ast.unparse(statement.annotation))
            default = f" = {ast.unparse(statement.value)}" if statement.value else ""
            code = f"{statement.target.id}: {hint}{default}".replace("section.", "")
            marks, meaning = [], following.value.value if isinstance(following, ast.Expr) else ""
        elif isinstance(statement, ast.FunctionDef):
            code, meaning = _signature(statement), ast.get_docstring(statement) or ""
            decorators = [ast.unparse(each) for each in statement.decorator_list]
            marks = [_MARKS[each] for each in decorators if each in _MARKS]
            if "property" in decorators:
                code = code.replace("() ->", ":")
        else:
            continue
        if not code.startswith("_") or (code.startswith("__init__") and meaning):
            note = f" ({', '.join(marks)})" if marks else ""
            yield f"- `{code}`{note}" + (f"<br>{' '.join(meaning.split())}" if meaning else "")


def _signature(node: ast.FunctionDef) -> str:
    arguments = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(node.args))
    written = f"{node.name}({arguments.replace('=', ' = ')}) -> {ast.unparse(node.returns)}"
    return re.sub(r"(: |-> )'([^']*)'", r"\1\2", written)  # types that the source quotes


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content, encoding="utf-8")
