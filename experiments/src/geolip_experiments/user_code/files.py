"""Finding the files behind a user's module: its own, and those beside it that it imports."""

import ast
import sys
import sysconfig
import tokenize
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import Path

from geolip_experiments.errors import UserError
from geolip_experiments.home import Home

CAPTURED = "geolip_task_"  # and a hash of its source: the module of a script's or notebook's class
MAX_CHARACTERS = 1_000_000

Files = dict[str, str]  # source by relative path

_added: list[str] = []  # to `sys.path`


def collect(modules: Iterable[str], stored: Mapping[str, str]) -> Files:
    """A module that is among the `stored` files keeps that copy. A library's is not copied."""
    files: Files = {}
    for module in modules:
        files |= reachable(module, stored.get) or _from_disk(module, stored)
    if sum(map(len, files.values())) > MAX_CHARACTERS:
        raise UserError(
            f"Your code is over {MAX_CHARACTERS:,} characters, which is too much to copy into "
            f"each run. Its largest file is {max(files, key=lambda path: len(files[path]))}. "
            "Install the bulk as a library, and import it from a small module."
        )
    return dict(sorted(files.items()))


def reachable(module: str, read: Callable[[str], str | None]) -> Files:
    """The files that importing `module` would run, of those that `read` has. None, if it lacks
    the module's own."""
    if all(read(path) is None for path in paths_of(module)):
        return {}
    files: Files = {}
    pending, seen = [module], {""}
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        pending.append(name.rpartition(".")[0])
        for path in paths_of(name):
            if (text := read(path)) is not None:
                files[path] = text
                pending += _imports(path, text)
                break
    return files


def paths_of(module: str) -> tuple[str, str]:
    stem = module.replace(".", "/")
    return f"{stem}/__init__.py", f"{stem}.py"


def is_users(path: str) -> bool:
    """Whether it could be, by its name."""
    top = path.removesuffix(".py").partition("/")[0]
    is_ours = top.startswith("geolip_") and not top.startswith(CAPTURED)
    return not (is_ours or top == "__main__" or top in sys.stdlib_module_names)


def on_disk(path: str) -> Path | None:
    """The user's file that Python would import for this relative path."""
    name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    if not is_users(path):
        return None
    imported = Path(getattr(sys.modules.get(name), "__file__", None) or "")
    roots: list[str | Path] = [
        *(entry for entry in sys.path if entry not in _added),
        Path.cwd(),
        Home().tasks,
    ]
    candidates = [imported] * imported.match(path) + [Path(root, path) for root in roots]
    found = next((each.absolute() for each in candidates if each.is_file()), None)
    is_library = found and (
        {"site-packages", "dist-packages"} & set(found.parts)
        or found.is_relative_to(sysconfig.get_path("stdlib"))
    )
    return None if is_library else found


def reach_working_directory() -> None:
    """For what a user's code imports by a computed name."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path[:] = [*(entry for entry in sys.path if entry not in _added), here]
        _added[:] = [here]


def text_on_disk(path: str) -> str | None:
    return read_source(file) if (file := on_disk(path)) else None


def read_source(file: Path) -> str:
    try:
        with tokenize.open(file) as opened:
            return opened.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise UserError(f"Cannot read {file}: {error}") from None


def _from_disk(module: str, stored: Mapping[str, str]) -> Files:
    """A library that is installed for editing is not the user's to copy, so only files under the
    module's own folder, the script's or the working directory count."""
    own = next(filter(None, map(_root, paths_of(module))), None)
    roots = {own, Path.cwd(), Path(sys.path[0]).absolute()} - {None}

    def read(path: str) -> str | None:
        return stored.get(path, text_on_disk(path) if _root(path) in roots else None)

    return reachable(module, read)


def _root(path: str) -> Path | None:
    return file.parents[path.count("/")] if (file := on_disk(path)) else None


@lru_cache(maxsize=1024)
def _imports(path: str, text: str) -> list[str]:
    try:
        return list(_imported(ast.parse(text, path), path.rpartition("/")[0].replace("/", ".")))
    except (SyntaxError, ValueError, RecursionError, ImportError) as error:
        raise UserError(f"{path} cannot be imported: {error}") from None


def _imported(tree: ast.AST, package: str) -> Iterator[str]:
    """All that may be a module, within functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
