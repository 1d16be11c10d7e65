"""What takes the space in a store's folder."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow.entities import LoggedModel, Run

from geolip_experiments.tracking import tags
from geolip_experiments.tracking.local import deleted_models, path_of
from geolip_experiments.tracking.store import Store, pages


@dataclass(frozen=True)
class Inventory:
    """The logged models and files of runs, and which of them the registry needs."""

    store: Store

    @cached_property
    def models(self) -> dict[str, list[LoggedModel]]:
        """By the id of their run."""
        found, experiments = defaultdict(list), list(self.store.experiments())
        active = pages(self.store.client.search_logged_models, experiments)
        for model in (*active, *self.deleted_models.values()):
            found[model.source_run_id or ""].append(model)
        return found

    @cached_property
    def deleted_models(self) -> dict[str, LoggedModel]:
        """By their ids, found as `mlflow gc` finds them. A server does not tell."""
        return {} if self.store.is_server else deleted_models(self.store.client)

    @cached_property
    def needed(self) -> dict[str, str]:
        """Run ids and locations of files, each with a version that needs it."""
        found: dict[str, str] = {}
        for version in pages(self.store.client.search_model_versions):
            name = f"models:/{version.name}/{version.version}"
            location = self.store.location_of(version)
            found |= dict.fromkeys([version.run_id, location, *location.split("/")], name)
        return found

    def needs(self, run: Run) -> str | None:
        """A version that comes from this run, or that reads its files."""
        own = [run.info.run_id, *(model.model_id for model in self.models[run.info.run_id])]
        return next((self.needed[each] for each in own if each in self.needed), None)

    def paths(self, run: Run) -> list[Path]:
        """Its folders and files on this machine."""
        home, own = self.store.home, run.data.tags
        locations = [run.info.artifact_uri]
        locations += [model.artifact_location for model in self.models[run.info.run_id]]
        found = [path for location in locations if (path := path_of(location))]
        if own[tags.KIND] in ("run", "sweep") and own[tags.ID].isalnum():
            found += [home.checkpoints / own[tags.ID], home.reports / f"{run.info.run_id}.html"]
        elif trial := re.fullmatch(r"(\w+)-(\d+)", own[tags.ID]):
            found.append(home.checkpoints / trial[1] / trial[2])
        return found

    def size(self, runs: Iterable[Run]) -> int:
        paths = {path for run in runs for path in self.paths(run)}
        return sum(size_of(path) for path in paths if path.parent not in paths)


def usage(store: Store) -> dict[str, Any]:
    inventory, home, items = Inventory(store), store.home, []
    for run in (each for kind in ("sweep", "run") for each in store.search({tags.KIND: kind})):
        kind = run.data.tags[tags.KIND]
        if size := inventory.size([run, *(store.members(run) if kind == "sweep" else ())]):
            items.append(item(run.info.run_name, kind, size, run.info.run_id))
    kept = [home.data] if home.data.exists() else []
    for path in (*home.path.glob("*.db"), *home.datasets.glob("*"), *kept):
        kind = "database" if path.suffix == ".db" else "data"
        items.append(item(str(path.relative_to(home.path)), kind, size_of(path)))
    total = size_of(home.path) - size_of(home.shared)
    if (rest := total - sum(each["bytes"] for each in items)) > 0:
        items.append(item("deleted runs, and the rest", "other", rest))
    return {"items": sorted(items, key=lambda each: -each["bytes"]), "bytes": total}


def item(name: str, kind: str, size: int, run_id: str | None = None) -> dict[str, Any]:
    return {"name": name, "kind": kind, "run_id": run_id, "bytes": size}


def size_of(path: Path) -> int:
    """A file that several models share counts for each in part."""
    total = 0.0
    for file in [path, *(Path(root, name) for root, _, names in os.walk(path) for name in names)]:
        with suppress(FileNotFoundError):  # a sweep may be at work
            about = file.lstat()  # one of its links is the store's own
            total += 0 if file.is_dir() else about.st_size / max(1, about.st_nlink - 1)
    return round(total)
