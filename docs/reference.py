"""Rewrites python.md and the list of keys in configuration.md: `python docs/reference.py`."""

import ast
import dataclasses
import inspect
import json
import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path
from textwrap import dedent, fill
from typing import Any, Literal, get_args, get_origin

import geolip_lab as lab
from geolip_experiments.config import BUILT_IN_TASKS, build, flatten, keys_of

DOCS = Path(__file__).parent
START, END = "<!-- docs/reference.py writes this list -->", "<!-- end of the list -->"

INTRODUCTION = """\
# Python reference

<!-- docs/reference.py writes this page from the docstrings -->

After `import geolip_lab as lab`, call these as in `lab.train("quickstart", {"seed": 1})`. This
page is an index, and `help(lab.train)` gives the types, defaults and details. `geolip_lab.types`
declares the keys of each result."""


def pages() -> dict[Path, str]:
    """What each generated page should hold."""
    configuration = DOCS / "configuration.md"
    before, rest = configuration.read_text(encoding="utf-8").split(START)
    _, after = rest.split(END)
    return {
        configuration: f"{before}{START}\n\n{keys()}\n\n{END}{after}",
        DOCS / "python.md": "\n\n".join(filter(None, python_reference())) + "\n",
    }


def keys() -> str:
    """A list for each section of the config. A key that not all tasks have names its own."""
    items: dict[str, dict[str, list[str]]] = {}
    for task in BUILT_IN_TASKS:
        config = build({"task": task})
        defaults, meanings = flatten(config, sweep=True), dict(_docstrings(config))
        defaults["task"] = build({}).task
        for key, field in keys_of(type(config)).fields.items():
            choices = ", ".join(f"`{choice}`" for choice in _choices(field.annotation))
            listed = f" ({choices})" if choices else ""
            line = f"`{key}={_yaml(defaults.get(key, {}))}`{listed}: {meanings[key]}"
            items.setdefault(key.rpartition(".")[0], {}).setdefault(line, []).append(task)

    parts = []
    for section, lines in items.items():
        parts.append(f"### {section or 'General'}")
        shared = sorted(lines, key=lambda line: (-len(lines[line]), lines[line]))
        for tasks, members in groupby(shared, key=lines.get):
            if len(tasks) < len(BUILT_IN_TASKS):
                parts.append(f"For {', '.join(f'`{task}`' for task in tasks)}:")
            parts.append("\n".join(map(_item, members)))
    return "\n\n".join(parts)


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
                yield prefix + name, following.value.value


def _choices(hint: Any) -> list[Any]:
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [choice for each in get_args(hint) for choice in _choices(each)]


def _yaml(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _wrap(text: str, indent: str = "") -> str:
    line = " ".join(text.split())
    return fill(line, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def _item(text: str) -> str:
    return _wrap(f"- {text}", indent="  ")


def python_reference() -> Iterator[str]:
    public = {name: getattr(lab, name) for name in lab.__all__}
    yield INTRODUCTION
    yield "## Functions"
    yield "\n".join(
        _item(f"`{_signature(each)}`: {_first_sentence(each)}")
        for each in public.values()
        if inspect.isfunction(each)
    )
    yield "## Classes"
    for name, each in public.items():
        if inspect.isclass(each):
            members = ", ".join(f"`{member}`" for member in _members(each))
            yield f"### {name}"
            yield _wrap(_first_sentence(each) + (f" It has {members}." if members else ""))


def _first_sentence(member: Any) -> str:
    return re.split(r"(?<=\.)\s", inspect.getdoc(member) or "")[0]


def _signature(function: Any) -> str:
    """The parameters' names, with a star before those that must be given by name."""
    signature = inspect.signature(function)
    bare = [inspect.Parameter(each.name, each.kind) for each in signature.parameters.values()]
    return f"{function.__name__}{inspect.Signature(bare)}"


def _members(cls: type) -> Iterator[str]:
    """Each public attribute and method, in the order of the source."""
    for statement in ast.parse(dedent(inspect.getsource(cls))).body[0].body:
        if isinstance(statement, ast.AnnAssign):
            name = statement.target.id
        elif isinstance(statement, ast.FunctionDef):
            is_property = isinstance(vars(cls)[statement.name], property)
            name = statement.name if is_property else f"{statement.name}()"
        else:
            continue
        if not name.startswith("_"):
            yield name


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content, encoding="utf-8")
