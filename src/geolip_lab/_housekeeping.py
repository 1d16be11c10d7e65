"""Measuring, clearing and sharing what a store holds."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.files import file_name
from geolip_experiments.user_code.trust import vouching
from geolip_lab._explaining import keep_anchors
from geolip_lab._models import load
from geolip_lab._notebook import shown
from geolip_lab.types import Exported, Imported, Removed, Usage

if TYPE_CHECKING:
    from geolip_experiments.tracking.store import Store
    from geolip_tuning.housekeeping.removal import Removal


def du() -> Usage:
    """The `bytes` in the store's folder, and the `items` that take them, largest first."""
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.housekeeping.usage import usage

    with open_store() as store:
        return shown(usage(store))


def delete(source: str, *, yes: bool = False) -> Removed:
    """Remove a sweep or a run from MLflow, Optuna and the disk, but for what the registry needs.

    It lists what will go and, without `yes`, asks first.
    """
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.housekeeping.removal import deletion

    with open_store() as store, deletion(store, source) as removal:
        return _confirmed(removal, yes)


def gc(*, yes: bool = False) -> Removed:
    """Remove what was deleted in the MLflow UI, left half done or outdated. It asks as `delete`."""
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.housekeeping.removal import garbage

    with open_store() as store, garbage(store) as removal:
        return _confirmed(removal, yes)


def export(
    source: str,
    output: str | Path | None = None,
    *,
    format: str = "mlflow",
    examples: bool = False,
    backup: bool = False,
) -> Exported:
    """Write a model as a folder, or a sweep as an archive, with nothing private inside.

    The `format` of a model is `mlflow`, or `onnx`, which predicts without torch and takes a sweep
    for its winner. With `examples`, a model keeps what `explain` shows of its training rows, and
    their embeddings. A sweep's `backup` keeps everything, such as paths and logs.
    """
    from geolip_experiments.tracking import tags
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.housekeeping.exporting import export_sweep

    if format not in ("mlflow", "onnx"):
        raise UserError(f"--format is mlflow or onnx, not {format!r}.")
    with open_store() as store:
        is_version = str(source).startswith("models:")
        run = None if is_version else store.find(source)
        if run and run.data.tags[tags.KIND] == "sweep" and format != "onnx":
            if examples:
                raise UserError("--examples is for a model. To keep all of a sweep, add --backup.")
            path = Path(output or ".").expanduser().resolve()
            path = path / f"{file_name(run.info.run_name)}.zip" if path.is_dir() else path
            held = export_sweep(store, run, path, backup)
            return shown({"kind": "sweep", "path": str(path), "from_data": held})
        if backup:
            raise UserError("--backup is for the archive of a sweep.")
        return shown(_export_model(store, source, output, format == "onnx", examples))


def _export_model(
    store: "Store", source: str, output: str | Path | None, is_onnx: bool, examples: bool
) -> dict[str, Any]:
    from geolip_experiments.tracking.exporting import export_model
    from geolip_experiments.tracking.logged import results_of
    from geolip_tuning.results.description import find_run

    origin: Any
    if source.startswith("models:"):  # which needs no run
        origin, model = store.version(source), load(source)._trained
        title = f"{origin.name}-{origin.version}"
    else:
        info = (origin := find_run(store, source)).info
        title, model = f"{info.run_name}-{info.run_id[:8]}", load(info.run_id)._trained
    if examples and not is_onnx:
        keep_anchors(model)
    path = Path(output or file_name(title + "-onnx" * is_onnx)).expanduser().resolve()
    found = export_model(model, results_of(store, model, origin), path, is_onnx, examples)
    return {"kind": "model", "path": str(path), **found}


def import_(archive: str | Path, *, name: str | None = None, trust_code: bool = False) -> Imported:
    """Merge a sweep's archive into the store, under its own name or `name`, unless it is there.

    `trust_code` is as for `load`.
    """
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.housekeeping.importing import import_sweep

    with open_store(create=True) as store, vouching(trust_code):
        run, added = import_sweep(store, Path(archive).expanduser(), name)
        result = {"name": run.info.run_name, "run_id": run.info.run_id, "added": added}
        return shown(result, store.links(run))


def _confirmed(removal: "Removal", yes: bool) -> Removed:
    for each in removal.items:
        run = f" ({each['run_id'][:8]})" if each["run_id"] else ""
        say(f"{decimal(each['bytes']):>9}  {each['name']}{run}: {each['kind']}")
    for why in removal.kept:
        say(why, "yellow")
    if removal.items and not yes and not _agrees():
        return shown({"items": [], "bytes": 0, "kept": removal.kept})
    removal.carry_out()
    total = sum(each["bytes"] for each in removal.items)
    return shown({"items": removal.items, "bytes": total, "kept": removal.kept})


def _agrees() -> bool:
    try:
        sys.stderr.write("Remove this for good? [y/N] ")
        return input().strip().lower() in ("y", "yes")
    except (EOFError, OSError, RuntimeError):
        say("")
        raise UserError("Nothing was removed, since nobody answered. Add --yes.") from None
