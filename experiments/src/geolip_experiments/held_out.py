"""The rows on which a trained model may be scored, found by their identity."""

from contextlib import suppress
from typing import Any

from geolip_data import Dataset
from geolip_data.core import SPLITS, Assignments, History
from geolip_experiments.config import Config, override
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.home import Home
from geolip_experiments.migrations.configs import READER
from geolip_experiments.migrations.reading import scored_on
from geolip_experiments.predictor import EXPORTED, PRIVATE, Predictor
from geolip_experiments.tasks import load_data

KEPT = 0.75  # of an earlier model's rows, in data that has grown from its own
CANNOT_CHECK = (
    "An export cannot check for training rows, since it holds no trace of them. If this data has "
    "any, its scores are too good."
)


def own_rows(
    model: Predictor,
    split: str,
    config: Config | None = None,
    like: dict[str, Any] | None = None,
) -> Dataset:
    """The rows that it had in `split`, wherever they now are in its source. With a `config` and
    `like`, they are prepared as for another model."""
    if EXPORTED in model.info:
        if model.config.data.source == PRIVATE:
            raise UserError(
                "An export does not know its own rows. Give some data, or name its run."
            )
        say(CANNOT_CHECK, "yellow")  # built-in data is cut again by its seed
        return load_data(config or model.config, Home().datasets, like or model.info)
    if model.config.data.reader < READER:
        _recovered(model)
    is_users = ":" in model.config.task  # whose loading may count on having every split
    wanted = [split, *(name for name in SPLITS if name != split and is_users)]
    history = History(lineage=model.lineage, wanted=wanted, is_own=True)
    data = load_data(config or model.config, Home().datasets, like or model.info, history)
    if data.identity and model.lineage and split in data.splits:
        had = len(model.lineage[0].ids.get(split, ()))
        if (gone := had - len(data.identity.assignments.ids[split])) > 0:
            say(f"{gone:,} of the model's {had:,} {split} rows are gone from its data.", "yellow")
    return data


def scores_beside(model: Predictor, earlier: Predictor) -> dict[str, float]:
    """What an `earlier` model scores on the validation rows of `model`, whose data has grown from
    its own. The error says why that would not be a fair comparison."""
    if not all(m.lineage and m.config.data.reader == READER for m in (model, earlier)):
        raise UserError("One of them does not record its rows.")
    if model.config.data.folds or model.config.data.refit or "val" not in model.lineage[0].ids:
        raise UserError("This model has no validation rows apart from its training rows.")
    for key in ("classes", "labels"):
        if set(model.info.get(key, ())) != set(earlier.info.get(key, ())):
            raise UserError(f"Their {key} differ.")
    config = override(earlier.config, {"data.source": model.config.data.source})
    history = History(lineage=model.lineage, wanted=("val", "train", "test"), is_own=True)
    data = load_data(config, Home().datasets, earlier.info, history)
    if not (data.val and data.identity):
        raise UserError("That version finds none of this model's validation rows.")
    ours, theirs = (m.info.get("source_table", {}).get("label_column") for m in (model, earlier))
    if not (ours and ours == theirs) and data.identity.scored_on != model.val_fingerprint:
        raise UserError("They predict different things.")
    rows, own = data.identity.assignments, earlier.lineage[0]
    for each in earlier.lineage:
        if (each.columns, each.repeats) != (rows.columns, rows.repeats):
            raise UserError("It is not known which of this model's rows that version trained on.")
        if rows.shares("val", each, "train"):
            raise UserError("That version trained on some of this model's validation rows.")
    if own.missing_from(rows) > (1 - KEPT) * sum(len(own.ids.get(name, ())) for name in SPLITS):
        raise UserError("This model lacks many of that version's rows.")
    return earlier.score(data.val, "val")


def described_split(model: Predictor) -> str:
    """The split by which to show what a model does. One with folds has no validation rows."""
    has_val = not model.config.data.folds and (not model.lineage or "val" in model.lineage[0].ids)
    return "val" if has_val else "train"


def unseen_rows(model: Predictor, source: str, split: str) -> Dataset:
    """The rows of other data that could have been in its `split`."""
    uncut = {"data.limit": None, "data.val_fraction": 0, "data.test_fraction": 0}
    config = override(model.config, uncut | {"data.source": source})
    history = History(lineage=lineage_of(model), wanted=[split])
    return load_data(config, Home().datasets, model.info, history)


def lineage_of(model: Predictor) -> tuple[Assignments, ...]:
    """Which rows it has seen. For a model that did not store them, they are found again."""
    if EXPORTED in model.info:
        say(CANNOT_CHECK, "yellow")
        return ()
    try:
        return model.lineage or _recovered(model)[:1]
    except UserError as error:
        say(f"The rows that it was trained on are unknown, so none is left out. {error}", "yellow")
        return ()


def rows_digest(model: Predictor) -> str:
    """Of the rows that it was scored on, in today's terms if they can still be found."""
    with suppress(UserError):
        if model.config.data.reader < READER:
            return _recovered(model)[1]
    return model.val_fingerprint


def _recovered(model: Predictor) -> tuple[Assignments, str]:
    """The rows of an earlier release's splits, which were cut by position, and their digest."""
    data = load_data(model.config, Home().datasets, model.info)
    if scored_on(model.config.data.reader, data) != model.val_fingerprint:
        raise UserError(f"{model.config.data.source} has changed. The model's own rows are gone.")
    assert data.identity
    return data.identity.assignments, data.identity.scored_on
