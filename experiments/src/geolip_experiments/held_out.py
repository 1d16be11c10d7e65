"""The rows on which a trained model may be scored, found by their identity."""

from typing import Any

from geolip_data import Dataset
from geolip_data.core.history import Assignments, History
from geolip_data.core.rows import SPLITS
from geolip_experiments.config import Config, override
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.home import Home
from geolip_experiments.migrations.configs import READER
from geolip_experiments.migrations.reading import scored_on
from geolip_experiments.tasks import load_data
from geolip_experiments.trained import TrainedModel


def own_rows(
    model: TrainedModel,
    split: str,
    config: Config | None = None,
    like: dict[str, Any] | None = None,
) -> Dataset:
    """The rows that it had in `split`, wherever they now are in its source. With a `config` and
    `like`, they are prepared as for another model."""
    if model.config.data.reader < READER:
        _recovered(model)
    others = [
        name for name in SPLITS if name != split and ":" in model.config.task
    ]  # it may count on them
    history = History(lineage=model.lineage, wanted=[split, *others], is_own=True)
    data = load_data(config or model.config, Home().datasets, like or model.info, history)
    if data.identity and model.lineage and split in data.splits:
        found, had = (
            len(each.ids.get(split, ())) for each in (data.identity.assignments, model.lineage[0])
        )
        if found < had:
            say(
                f"{had - found:,} of the model's {had:,} {split} rows are gone, so the rest are used.",
                "yellow",
            )
    return data


def unseen_rows(model: TrainedModel, source: str, split: str) -> Dataset:
    """The rows of other data that could have been in its `split`."""
    uncut = {
        "data.source": source,
        "data.limit": None,
        "data.val_fraction": 0,
        "data.test_fraction": 0,
    }
    history = History(lineage=lineage_of(model), wanted=[split])
    return load_data(override(model.config, uncut), Home().datasets, model.info, history)


def lineage_of(model: TrainedModel) -> tuple[Assignments, ...]:
    """Which rows it has seen. For a model that did not store them, they are found again."""
    try:
        return model.lineage or (_recovered(model).assignments,)
    except UserError as error:
        say(
            f"The rows that this model was trained on are unknown, so none can be left out. {error}",
            "yellow",
        )
        return ()


def rows_digest(model: TrainedModel) -> str:
    """Of the rows that it was scored on, in today's terms if they can still be found."""
    try:
        return (
            model.val_fingerprint
            if model.config.data.reader == READER
            else _recovered(model).scored_on
        )
    except UserError:
        return model.val_fingerprint


def _recovered(model: TrainedModel) -> Any:
    """The `Identity` of an earlier release's splits, which were cut by position."""
    data = load_data(model.config, Home().datasets, model.info)
    if scored_on(model.config.data.reader, data) != model.val_fingerprint:
        raise UserError(
            f"The data in {model.config.data.source} has changed, and the model's own rows are gone."
        )
    return data.identity
