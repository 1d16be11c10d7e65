"""YAML as people mean it: `1e-3` is a number, `no` and `2024-01-01` are text."""

import re
from typing import Any, ClassVar

import yaml

from geolip_experiments.errors import UserError
from geolip_experiments.schema.keys import SECTIONS

MAX_BYTES = 1 << 22
MAX_VALUES = 100_000
MAX_DEPTH = 16

_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?\d[\d_]*",
    "float": r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    """Refuses a key that is set twice or left blank."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            name, blank = str(key.value), value.value == "" and value.tag.endswith("null")
            if name in seen or (blank and name not in {*SECTIONS, "tags", "space"}):
                fault = "is set twice" if name in seen else "has no value: give one, or write null"
                raise yaml.MarkedYAMLError(problem=f"{name} {fault}", problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Also quotes text that `_Loader` would read as a number."""


for _tag, _pattern in _SCALARS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(
            f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None
        )


_Dumper.add_representer(  # source code keeps its lines
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, "|" if "\n" in text else None
    ),
)


class _Int(int):
    """Keeps the way in which it was `written`, for a setting that takes text."""


class _Float(float):
    """Likewise."""


def _number(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> Any:
    is_int = node.tag.endswith("int")  # PyYAML would read 010 as octal
    number: Any = (
        _Int(node.value.replace("_", "")) if is_int else _Float(loader.construct_yaml_float(node))
    )
    number.written = node.value
    return number


for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _number)


def parse(text: str | bytes, where: str) -> Any:
    if len(text) > MAX_BYTES:
        raise UserError(f"{where} is over {MAX_BYTES:,} bytes, too large for a config.")
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        _check_size(root, where)
        return root and loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{where}{line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{where} is not UTF-8 text: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise UserError(f"{where} holds over {MAX_DEPTH} levels of nesting, the limit.") from None
    except ValueError as error:
        raise UserError(f"{where} cannot be read as YAML: {error}") from None


def to_yaml(tree: Any) -> str:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _check_size(root: yaml.Node | None, where: str) -> None:
    """Count with aliases expanded, since a few lines of them can stand for billions of values."""
    level, count = [root], 0
    for _ in range(MAX_DEPTH):
        parents = [node for node in level if isinstance(node, yaml.CollectionNode)]
        count += sum(len(node.value) for node in parents)
        if count > MAX_VALUES:
            break
        level = [item[1] if isinstance(item, tuple) else item for n in parents for item in n.value]
        if not level:
            return
    raise UserError(f"{where} holds over {MAX_VALUES:,} values or {MAX_DEPTH} levels of nesting.")
