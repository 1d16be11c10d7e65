"""Turn a class from a script or a notebook into a module that another process can import."""

import ast
import dis
import inspect
import linecache
import re
import sys
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

MAX_LITERAL = 100_000  # characters of source for one global
_FUTURE = "from __future__ import annotations"
_WRAPPED = ("__wrapped__", "__func__", "fget", "fset", "func")  # where wrappers keep a function
_Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


class NotCapturable(Exception):
    """The class cannot be rebuilt in another process. The message says why, and what to do."""


def capture(cls: type) -> str:
    """The source of a module that defines `cls`, a class of `__main__`, and what it reaches.

    That is classes, functions, imports, and the current value of globals that are plain data, up
    to `MAX_LITERAL` characters each. The same definitions and values always give the same text.
    The text is run once here, decorators and class bodies included, to compare it with the live
    objects.
    """
    root = cls.__name__
    if cls.__module__ != "__main__" or cls.__qualname__ != root:
        raise NotCapturable(
            f"{cls.__qualname__} is not at the top level of a script or a cell; "
            "define it there, or at the top level of a module"
        )
    main = _Main(cls)
    live = main.namespace | {root: cls}
    imports, values, texts, uses = set(), {}, {}, {}
    pending, seen = [root], {"__name__", "__annotations__"}
    while pending:
        name = pending.pop()
        if name in seen or name not in live or main.is_builtin(name):
            continue
        seen.add(name)
        with suppress(ValueError, RecursionError):
            values[name] = f"{name} = {_literal(live[name])}"
            continue
        if name != root and (statement := main.import_of(name)):
            imports.add(statement)
            continue
        texts[name] = main.definition_of(name, live[name])
        quoted = {n for n in _quoted(texts[name]) if isinstance(live.get(n), type | ModuleType)}
        uses[name] = _globals(_compile(texts[name])) | quoted
        pending += sorted(uses[name])

    body = "\n\n\n".join(texts[name] for name in _order(texts, uses, main.future))
    imports |= main.submodule_imports(seen, body)
    parts = [main.future, "\n".join(sorted(imports)), "\n".join(sorted(values.values())), body]
    source = "\n\n".join(filter(None, parts)) + "\n"
    _verify(source, {name: live[name] for name in texts})
    return source


class _Main:
    """The globals of the script or notebook that defined a class, and its statements."""

    def __init__(self, cls: type) -> None:
        own = _functions(cls, cls.__name__)  # after %run, theirs are not __main__'s
        self.namespace = own[0].__globals__ if own else vars(sys.modules["__main__"])
        self.shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        files = [self.namespace.get("__file__", ""), *(f.__code__.co_filename for f in own)]
        history = []
        if self.shell:
            files = [*getattr(self.shell.compile, "_filename_map", ()), *files]  # the cells
            for file in files:
                linecache.checkcache(file)
            for cell in self.shell.history_manager.input_hist_raw:
                with suppress(Exception):  # it failed when it was run, too
                    cell = re.sub(r"\A\s*%%time\b.*", "", cell)
                    history.append(("", self.shell.input_transformer_manager.transform_cell(cell)))
        sources = [(file, "".join(linecache.getlines(file))) for file in dict.fromkeys(files)]
        self.statements: list[tuple[str, str, ast.AST]] = []  # file, its text, node; newest first
        for file, text in sources + history:
            with suppress(SyntaxError, ValueError):
                self.statements += [(file, text, node) for node in _top_level(ast.parse(text))]
        self.statements.reverse()
        self.imports = [
            (node, alias)
            for *_, node in self.statements
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        ]
        futures = [a.name for n, a in self.imports if getattr(n, "module", "") == "__future__"]
        self.future = _FUTURE if "annotations" in futures else ""

    def is_builtin(self, name: str) -> bool:
        """Whether the global is only IPython's stand-in for a builtin."""
        if not self.shell or name not in ("open", "exit", "quit"):
            return False
        return self.shell.user_ns_hidden.get(name) is self.namespace[name]

    def import_of(self, name: str) -> str | None:
        """An import of this name alone, if one of the user's gives its current value."""
        value = self.namespace[name]
        for node, alias in self.imports:
            if isinstance(node, ast.Import):
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                if (alias.asname or module) == name and sys.modules.get(module) is value:
                    return f"import {ast.unparse(alias) if alias.asname else module}"
            elif (alias.asname or alias.name) in (name, "*"):
                alias = ast.alias(name) if alias.name == "*" else alias
                with suppress(ImportError, KeyError, AttributeError):
                    module = "." * node.level + (node.module or "")
                    module = resolve_name(module, self.namespace.get("__package__"))
                    if getattr(sys.modules[module], alias.name) is value:
                        return f"from {module} import {ast.unparse(alias)}"
        return None

    def submodule_imports(self, names: set[str], body: str) -> set[str]:
        """Each `import a.b` whose `a` is among `names` and whose `.b` appears in `body`."""
        used = {node.attr for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Attribute)}
        found = set()
        for node, alias in self.imports:
            if isinstance(node, ast.Import) and not alias.asname and alias.name in sys.modules:
                package, *path = alias.name.split(".")
                if package in names and self.namespace[package] is sys.modules[package]:
                    while path and path[-1] not in used:
                        path.pop()
                    found.add(f"import {'.'.join([package, *path])}")
        return found

    def definition_of(self, name: str, value: object) -> str:
        """The definition that holds the value's functions, or else the newest of that name."""
        codes = [function.__code__ for function in _functions(value, name)]
        found = []
        for file, text, node in self.statements:
            if isinstance(node, _Definition) and node.name == name and callable(value):
                first = min(part.lineno for part in [node, *node.decorator_list])
                lines = range(first, (node.end_lineno or first) + 1)
                if any(c.co_filename == file and c.co_firstlineno in lines for c in codes):
                    return _dedented(text, node, lines)
                found.append(_dedented(text, node, lines))
        if found:
            return found[0]
        if codes or (isinstance(value, type) and value.__qualname__ == name):
            raise NotCapturable(
                f"the source of {name} cannot be found (python -c, stdin and the plain REPL keep "
                "none); define it in a script, a notebook cell or a module"
            )
        raise NotCapturable(
            f"the class uses the global {name!r} ({type(value).__name__}), which is not an import, "
            f"a def, a class, or plain data of up to {MAX_LITERAL:,} characters; build it inside "
            "the class (in load, say), pass it with data=, or move the class to a module"
        )


def _top_level(tree: ast.AST) -> Iterator[ast.AST]:
    """The imports and definitions that bind globals, under `if`, `try` and the like too."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, _Definition | ast.Import | ast.ImportFrom):
            yield node
        elif not isinstance(node, ast.expr):
            yield from _top_level(node)


def _dedented(text: str, node: _Definition, numbers: range) -> str:
    """The definition's lines, moved to the margin unless they continue a string."""
    lines, strings = text.split("\n"), set[int]()
    for part in ast.walk(node):
        if isinstance(part, ast.Constant | ast.JoinedStr):
            strings.update(range(part.lineno + 1, (part.end_lineno or 0) + 1))
    indent = lines[node.lineno - 1][: node.col_offset]
    return "\n".join(lines[n - 1].removeprefix("" if n in strings else indent) for n in numbers)


def _functions(value: Any, name: str) -> list[FunctionType]:
    """The functions of `value` that were written within a definition called `name`."""
    members = list(vars(value).values()) if isinstance(value, type) else [value]
    members += [inner for member in members for inner in _wrapped(member)]
    functions = [member for member in members if isinstance(member, FunctionType)]
    return [f for f in functions if f.__code__.co_qualname.partition(".")[0] == name]


def _wrapped(value: Any) -> list[Any]:
    keys = [key for key in _WRAPPED if inspect.getattr_static(value, key, None) is not None]
    return [getattr(value, key, None) for key in keys]


def _compile(text: str, file: str = "<captured>") -> CodeType:
    return compile(text, file, "exec", dont_inherit=True)


def _globals(code: CodeType, calls: bool = True) -> set[str]:
    """The globals that the code reads; without `calls`, those read while it is being defined."""
    # Bytecode, since symtable takes both sides of a class's `size = size` for a local.
    names, assigned = set(), set()
    for op in dis.get_instructions(code):
        if op.opname == "STORE_NAME":
            assigned.add(op.argval)
        elif op.opname in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"):
            if op.argval not in assigned:
                names.add(op.argval)
        elif isinstance(inner := op.argval, CodeType):
            is_function = inner.co_flags & inspect.CO_OPTIMIZED
            if calls or not is_function or inner.co_name.startswith(("<gen", "<list", "<dict")):
                names |= _globals(inner, calls)
    return names


def _quoted(text: str) -> Iterator[str]:
    """The words in annotations, which may be within quotes."""
    for node in ast.walk(ast.parse(text)):
        annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
        for part in ast.walk(annotation) if annotation else ():
            if isinstance(part, ast.Constant) and isinstance(part.value, str):
                yield from re.findall(r"(?<![\w.])\w+", part.value)


def _order(texts: dict[str, str], uses: dict[str, set[str]], future: str) -> Iterator[str]:
    """Each name after those its definition reads and, where cycles allow, all that they use."""

    def reach(names: set[str]) -> set[str]:
        more = names.union(*(uses.get(name, ()) for name in names))
        return names if more == names else reach(more)

    needs = {n: _globals(_compile(f"{future}\n{text}"), calls=False) for n, text in texts.items()}
    ranks = {n: (needs[n], reach(needs[n]) - {n}, reach(uses[n]) - {n}) for n in texts}
    left = set(texts)
    while left:
        name = min(left, key=lambda n: ([len(names & left) for names in ranks[n]], n))
        left.remove(name)
        yield name


def _literal(value: Any) -> str:
    """An expression for plain data. Anything else is a ValueError."""
    kind = type(value)
    if kind in (str, bytes, list, tuple, set, frozenset, dict) and len(value) > MAX_LITERAL:
        raise ValueError("too large")
    if value is None or kind in (bool, int, str, bytes, range):
        text = repr(value)
    elif kind is float:
        text = repr(value) if abs(value) < float("inf") else f"float('{value}')"
    elif kind is complex:
        text = f"complex({_literal(value.real)}, {_literal(value.imag)})"
    elif isinstance(value, PurePath) and kind.__module__.startswith("pathlib"):
        maker = "Path" if isinstance(value, Path) else kind.__name__
        text = f"__import__('pathlib').{maker}({str(value)!r})"
    elif kind is list:
        text = f"[{', '.join(map(_literal, value))}]"
    elif kind is tuple:
        text = f"({''.join(f'{_literal(item)}, ' for item in value).rstrip()})"
    elif kind in (set, frozenset):
        text = f"{kind.__name__}([{', '.join(sorted(map(_literal, value)))}])"
    elif kind is dict:
        text = "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    else:
        raise ValueError("not plain data")
    if len(text) > MAX_LITERAL:
        raise ValueError("too large")
    return text


def _verify(source: str, live: dict[str, Any]) -> None:
    """Refuse a source that does not rebuild the live objects."""
    advice = "rerun its cell or the script, or move the class to a module"
    rebuilt: dict[str, Any] = {"__name__": "__main__"}
    file = "<captured>"  # cached for decorators that read their function's source
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    try:
        exec(_compile(source, file), rebuilt)
    except Exception as error:
        raise NotCapturable(
            f"{next(iter(live))} cannot be defined again from its source ({error!r}); {advice}"
        ) from error
    for name, value in reversed(live.items()):
        if _describe(value) != _describe(rebuilt[name]):
            raise NotCapturable(
                f"{name} differs from what its source gives now, since it or something that it "
                f"was built from changed after it was defined; {advice}"
            )


def _describe(value: Any, parents: tuple[int, ...] = ()) -> object:
    """What two runs of the same definition have in common, in a form that `==` compares."""
    if id(value) in parents:
        return "cycle"
    parts: list[Any]
    if isinstance(value, list | tuple):
        parts = list(value)
    elif isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, CodeType):
        parts = [value.co_varnames, *_instructions(value)]
    elif isinstance(value, FunctionType):
        parts = _wrapped(value)
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                if not isinstance(cell.cell_contents, list | dict | set):  # a decorator's cache
                    parts.append(cell.cell_contents)
        if value.__globals__.get("__name__", "__main__") == "__main__":  # %run removes it
            parts += [value.__code__, value.__defaults__, value.__kwdefaults__, vars(value)]
        else:  # a library's function, which may wrap one of the user's
            parts = [value.__qualname__, *filter(inspect.isfunction, parts)]
    elif isinstance(value, type) and value.__module__ == "__main__":
        parts = [value.__qualname__, value.__bases__, list(inspect.get_annotations(value))]
        for key, member in sorted(vars(value).items()):
            if key == "__pydantic_fields__":
                parts += [(field.default, field.default_factory) for field in member.values()]
            elif key == "_member_map_":
                parts += [item.value for item in member.values()]
            elif not re.fullmatch("_.*_", key) or inspect.isfunction(member):
                parts.append((key, member))  # the rest is Python's or a library's bookkeeping
    elif type(value).__module__ == "__main__" and hasattr(value, "__dict__"):
        parts = [type(value), {k: v for k, v in vars(value).items() if not k.endswith("_")}]
    elif not (parts := _wrapped(value)):
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
    return type(value).__name__, [_describe(part, (*parents, id(value))) for part in parts]


def _instructions(code: CodeType) -> Iterator[tuple[str, object]]:
    """The bytecode, without what depends on its position or on the imports compiled with it."""
    padding = ("EXTENDED_ARG", "NOP", "PUSH_NULL")
    ops = [op for op in dis.get_instructions(code) if op.opname not in padding]
    offsets = [op.offset for op in ops]
    for op in ops:
        argument = bisect_left(offsets, op.argval) if op.opcode in dis.hasjrel else op.argval
        yield op.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument
