"""Promoting trained models, and using them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geolip_experiments.config import differences, load_config, override
from geolip_experiments.config.files import Overrides
from geolip_experiments.errors import UserError
from geolip_experiments.files import write_atomically

if TYPE_CHECKING:
    from geolip_experiments.trained import TrainedModel

READING = tuple(
    f"data.{key}"
    for key in ("text_column", "label_column", "separator", "header", "fasta", "offset")
)


def promote(
    source: str,
    model: str,
    *,
    alias: str = "champion",
    trial: int | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Register a run, or a sweep's winner, as a version of `model`, and give it `alias`.

    `trial` picks another trial of the sweep. Only `force` takes the alias from a version that
    scores better, or was scored on other data. Returns `name`, `version`, `alias`, `run_id` and
    `metrics`.
    """
    from geolip_experiments.tracking import registry
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.results.sweep_results import find_run

    registry.check_names(model, alias)
    with open_store() as store:
        return registry.promote(store, find_run(store, source, trial), model, alias, force)


def evaluate(
    model: str, data: str | Path | None = None, overrides: Overrides = (), *, split: str = "test"
) -> dict[str, Any]:
    """The `metrics` of a run or registered model on one split of `data`, by default its own.

    `overrides` may change how a table is read, such as its `data.separator`.
    """
    split = {"validation": "val"}.get(split, split)
    if split not in ("train", "val", "test"):
        raise UserError(f"The split is train, val or test, not {split!r}.")

    from geolip_experiments.console import say
    from geolip_experiments.home import Home
    from geolip_experiments.tasks import load_data

    trained = _load(model, overrides)
    other = {"data.source": str(data), "data.limit": None} if data else {}
    config = override(trained.config, other)
    dataset = load_data(config, Home().datasets, trained.info)
    same = dataset.val is not None and dataset.val.fingerprint() == trained.val_fingerprint
    if data and split == "test" and not same:  # new data: cutting it would waste most of it
        uncut = config.data.model_copy(update={"val_fraction": 0, "test_fraction": 0})
        dataset = load_data(
            config.model_copy(update={"data": uncut}), Home().datasets, trained.info
        )
        if dataset.test is None:
            dataset = replace(dataset, train=None, test=dataset.train)
    say(f"{config.data.source}: {dataset.describe()}")
    own = not data or Path(data).expanduser().resolve() == Path(trained.config.data.source)
    if own and not same:
        say("The data has changed since training, so these may be rows it trained on.", "yellow")
    if (rows := getattr(dataset, split)) is None:
        raise UserError(f"{config.data.source} has no {split} split.")
    return {"metrics": trained.score(rows, split), "rows": len(rows)}


def predict(
    model: str,
    inputs: Sequence[Any],
    overrides: Overrides = (),
    *,
    output: str | Path | None = None,
) -> dict[str, Any]:
    """`predictions` for raw `inputs`, in order. A file may stand for many of them.

    `overrides` may change the `predict.*` keys, and how a table is read. With `output`, a
    protein's substitutions are also drawn there, and the path is returned as `heat_map`.
    """
    if isinstance(inputs, str | bytes | os.PathLike):
        inputs = [inputs]
    trained = _load(model, overrides)
    named = trained.read_inputs(inputs)
    names = [index if name is None else name for index, (name, _) in enumerate(named)]
    answers = zip(names, trained.predict([raw for _, raw in named]), strict=True)
    predictions = [{"input": name, **answer} for name, answer in answers]
    if output and trained.config.task == "protein":
        from geolip_dashboards.report.substitutions import substitutions_page

        if page := substitutions_page(model, predictions):
            write_atomically(path := Path(output).expanduser().resolve(), page.encode())
            return {"predictions": predictions, "heat_map": str(path)}
    return {"predictions": predictions}


def align(a: str, b: str) -> dict[str, Any]:
    """Procrustes analysis of two models, on the validation split of the first.

    Each of the `layers` has the variance `explained` on held-out examples, and the same for
    examples `shuffled` against each other.
    """
    from geolip_experiments.analysis.alignment import align_models
    from geolip_experiments.home import Home

    return align_models(_load(a), _load(b), Home().datasets)


def _load(model: str, overrides: Overrides = ()) -> "TrainedModel":
    from geolip_experiments.tracking.models import load_model
    from geolip_experiments.tracking.store import open_store

    with open_store() as store:
        trained = load_model(store, model)
    config = load_config(trained.config, overrides)
    for key in differences(trained.config, config):
        if not key.startswith("predict.") and key not in READING:
            raise UserError(
                f"A trained model's {key} cannot change. Only predict.* keys can, and "
                f"{', '.join(READING)}."
            )
    return replace(trained, config=config)
