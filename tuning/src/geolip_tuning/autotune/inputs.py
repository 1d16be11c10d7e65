"""What autotune's models read: through which encoder, and how many of the rows."""

import time
from dataclasses import dataclass, field
from importlib.util import find_spec

from geolip_data import Dataset
from geolip_data.encoders import downloaded
from geolip_experiments.config import Config, Settings, differences, load_config
from geolip_experiments.console import duration, say
from geolip_experiments.device import device_or_best
from geolip_experiments.errors import UserError
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import as_user_error
from geolip_tuning.autotune.budget import Budget
from geolip_tuning.space import check_validates

LIMITED = "autotune_rows"  # the config's tag for a data.limit that autotune chose
FROM_SCRATCH = ("data.", "model.architecture", "model.dropout", "model.rope")
ENCODING_SHARE = 0.4  # of the time that is left
ROWS_A_SECOND = 200  # of the budget: more would take a CPU too long to score and fit baselines to
FEWEST_ENCODED = 500  # training rows, and ten for each class


@dataclass(frozen=True)
class Inputs:
    """The data, and why it is read as it is."""

    setup: Setup
    scratch: Settings = field(default_factory=dict)
    """If the setup has an encoder that autotune chose, the changes that do without it."""
    reasons: dict[str, str] = field(default_factory=dict)


def choose_inputs(plain: Config, encoded: Config | None, budget: Budget) -> Inputs:
    """`encoded` is the config through the task's usual encoder, if it has one to try."""
    setup, reasons = load_timed(plain, budget), {}
    most = int(ROWS_A_SECOND * budget.seconds)
    is_slow = (
        device_or_best(plain.train.device).type == "cpu" and len(setup.data.train or ()) > most
    )
    limit = most if is_slow else None
    if encoded:
        try:
            rows, reasons["encoder"] = _rows_to_encode(setup, encoded, budget)
            fewest = min(filter(None, (rows, limit)), default=None)
            with_encoder = Setup.load(_limited(encoded, fewest))
            if encoded.data.encoder and "encoder" not in with_encoder.data.info:
                raise UserError(f"{encoded.data.encoder} cannot read this script.")
        except UserError as error:
            reasons["encoder"] = f"none: {error}"
            say(f"Going on without an encoder: {error}", "yellow")
        else:
            if fewest is None:
                with_encoder.variants.append(setup)
            changes = differences(encoded, plain).items()
            scratch = {k: v for k, (_, v) in changes if k.startswith(FROM_SCRATCH)}
            return Inputs(with_encoder, scratch | {"data.encoder": None}, reasons | _why(fewest))
    return Inputs(Setup.load(_limited(plain, limit)) if limit else setup, {}, reasons | _why(limit))


def load_timed(config: Config, budget: Budget) -> Setup:
    """A protein encoder's pass is not counted. Other data is read again, to score the winner."""
    start = time.monotonic()
    setup = Setup.load(config)
    check_validates(setup)
    budget.reserve((time.monotonic() - start) * (-1 if setup.task.caches_encoding else 1))
    return setup


def _rows_to_encode(plain: Setup, encoded: Config, budget: Budget) -> tuple[int | None, str]:
    """The most rows of each split that there is time for, or None for all, and the reason."""
    name, data = encoded.data.encoder, plain.data
    if not find_spec("transformers"):
        raise UserError(f"{name} needs transformers, which the `pretrained` extra installs.")
    if not downloaded(name):
        say(f"Downloading {name} from huggingface.co. With data.encoder=null, nothing is.")
    with as_user_error():
        each = plain.task.encoding_seconds(encoded, data)
    rows, limit = ENCODING_SHARE * budget.left() / each, len(data.train or ())
    while limit and _rows_within(data, limit) > rows:
        limit = int(0.9 * limit)
    whole = duration(each * _rows_within(data, len(data.train or ())))
    if limit == len(data.train or ()):
        return None, f"{name}, which takes about {whole} once. A trial from scratch competes"
    if limit < max(FEWEST_ENCODED, 10 * len(data.info.get("classes", ()))):
        raise UserError(f"{name} would take about {whole}, which needs a larger --budget.")
    return limit, f"{name}, which would take about {whole} for all of the rows"


def _rows_within(data: Dataset, limit: int) -> int:
    return sum(min(limit, len(split or ())) for split in (data.train, data.val, data.test))


def _limited(config: Config, rows: int | None) -> Config:
    return load_config(config, {"data.limit": rows, f"tags.{LIMITED}": rows}) if rows else config


def _why(limit: int | None) -> dict[str, str]:
    return {"rows": f"at most {limit:,} of each split: the budget allows no more"} if limit else {}
