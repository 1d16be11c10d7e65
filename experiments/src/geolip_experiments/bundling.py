"""The copies of the lab's own code that travel with a model, since it is not on PyPI."""

import io
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from hashlib import sha256
from importlib import resources
from importlib.resources.abc import Traversable
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from geolip_experiments.schema.task_names import BUILT_IN_TASKS
from geolip_experiments.user_code.files import reachable

PACKAGES = ("experiments", "data", "model", "lab", "dashboards", "tuning")
PREDICTING = (  # what imports the rest of it, or is imported by a name that is worked out
    *("geolip_experiments.tracking.packaging", "geolip_data._api", "geolip_model._api"),
    *(f"geolip_experiments.tasks.{name}" for name in BUILT_IN_TASKS),
)

Sources = dict[str, str]  # by their paths


@cache
def lab_archive(whole: bool) -> tuple[bytes, Callable[[str], str]]:
    """A zip file to import from, and what gives our packages the names that they have in it.

    What a built-in task needs to predict is named for its content, so models of several releases
    load side by side, and beside the lab. A user's code gets the `whole` lab, under its own names.
    """
    sources: Mapping[str, str] = _sources()
    rename: Callable[[str], str] = str
    if not whole:
        sources = _reached(PREDICTING, sources)
        mark = sha256("".join(sources.values()).encode()).hexdigest()[:8]
        rename = partial(re.sub, rf"\bgeolip_({'|'.join(PACKAGES)})\b", rf"\g<0>_{mark}")
    with ZipFile(content := io.BytesIO(), "w") as file:
        for path, text in sources.items():
            file.writestr(ZipInfo(rename(path)), rename(text), ZIP_DEFLATED, 9)
    return content.getvalue(), rename


def runtime_sources() -> Sources:
    """What the script of an ONNX export imports. The packages' own modules are left empty, since
    they would import torch."""
    bare = {k: "" if k.endswith("__init__.py") else text for k, text in _sources().items()}
    rename = partial(re.sub, r"\bgeolip_data\b", "geolip_runtime")
    found = _reached(["geolip_data.portable.command"], bare)
    return {rename(path): rename(text) for path, text in found.items()}


def _reached(modules: Iterable[str], sources: Mapping[str, str]) -> Sources:
    found = Sources()

    def unparsed(path: str) -> str | None:
        return "" if path in found else sources.get(path)

    for module in modules:
        found = reachable(module, unparsed) | found
    return dict(sorted(found.items()))


def _sources() -> Sources:
    def under(folder: Traversable, path: str) -> Iterable[tuple[str, str]]:
        for each in sorted(folder.iterdir(), key=lambda each: each.name):
            if each.is_dir():
                yield from under(each, f"{path}/{each.name}")
            elif each.name.endswith((".py", ".yaml", ".html", ".css")):
                yield f"{path}/{each.name}", each.read_text("utf-8")

    names = [f"geolip_{name}" for name in PACKAGES]
    return dict(pair for name in names for pair in under(resources.files(name), name))
