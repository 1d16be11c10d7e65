"""Importing a user's class from the copy in a config. Several versions can live in one process."""

import builtins
import linecache
import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from geolip_experiments.errors import UserError
from geolip_experiments.home import Home
from geolip_experiments.user_code.files import (
    CAPTURED,
    collect,
    on_disk,
    paths_of,
    reach_working_directory,
    reachable,
    text_on_disk,
)
from geolip_experiments.user_code.trust import check_trusted, digest, trust

imported: set[str] = set()
"""The modules in which this process has looked for a user's class."""

_copies: dict[str, "_Copy"] = {}


def find_class(key: str, reference: str, code: Mapping[str, str]) -> type:
    """The class that the setting `key` names as `MODULE:CLASS`. If `code` has no copy of its
    module, as in a config of an earlier release, the user's files run as they are."""
    module, _, name = reference.partition(":")
    reach_working_directory()
    if files := collect([module], code):
        check_trusted(files)
    imported.add(module)
    try:
        found = getattr(import_module(_name_within(files, module)), name, None)
    except Exception as error:  # the user's module may raise anything
        hint = ""
        if module.startswith(CAPTURED) and not files:
            hint = f" Its run has {module}.py among its artifacts: copy that to {Home().tasks}."
        cause = error if isinstance(error, ImportError) else repr(error)
        raise UserError(
            f"{key} {reference} cannot be imported from here: {cause}.{hint}"
        ) from error
    if not isinstance(found, type):
        is_old = any(text_on_disk(path) not in (None, text) for path, text in files.items())
        hint = " That is the run's copy of it. For your files as they are now, add code=null."
        raise UserError(
            f"{key}: {module} has no class named {name} at its top level.{hint * is_old}"
        )
    return found


def receive(modules: list[str], code: Mapping[str, str]) -> None:
    """In a worker, whose driver has checked the code. Data may hold objects of its classes."""
    trust(code)
    for module in modules:
        _name_within(reachable(module, code.get), module)


def _name_within(files: Mapping[str, str], module: str) -> str:
    if not files:
        return module
    package = f"geolip_code_{digest(repr(sorted(files.items())))[:12]}"
    if package not in _copies:
        _copies[package] = _Copy(package, files)
        sys.meta_path.insert(0, _copies[package])
    return f"{package}.{module}"


class _Copy(MetaPathFinder, Loader):
    """Some files as the modules of a private package. They import each other within it."""

    def __init__(self, package: str, files: Mapping[str, str]) -> None:
        self.package, self.files = package, files
        self.tops = {path.removesuffix(".py").partition("/")[0] for path in files}

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != self.package:
            return None
        own = next((each for each in paths_of(name) if each in self.files), None)
        is_folder = any(each.startswith(f"{name.replace('.', '/')}/") for each in self.files)
        if name and not (own or is_folder):
            return None
        return ModuleSpec(fullname, self, loader_state=own, is_package=is_folder or not name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        if not (path := module.__spec__.loader_state):
            return
        text, shown = self.files[path], f"{self.package}/{path}"
        linecache.cache[shown] = (len(text), None, text.splitlines(keepends=True), shown)
        module.__file__ = str(on_disk(path) or Path.cwd() / path)  # for data files beside it
        if path.endswith("/__init__.py") and on_disk(path):  # for what was not copied
            module.__path__.append(str(Path(module.__file__).parent))
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(text, shown, "exec", dont_inherit=True), vars(module))

    def get_resource_reader(self, name: str) -> Any:
        return SimpleNamespace(files=lambda: Path(str(sys.modules[name].__file__)).parent)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if level or (top := name.partition(".")[0]) not in self.tops:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{top}"]
