"""What autotune's search reads: through which encoder, and how many of the rows."""

import time
from dataclasses import dataclass, field

from geolip_experiments.config import Config, load_config
from geolip_experiments.console import say
from geolip_experiments.device import device_or_best
from geolip_experiments.errors import UserError
from geolip_experiments.preparation import Setup
from geolip_tuning.autotune.budget import Budget
from geolip_tuning.autotune.encoders import LIMITED, with_encoder
from geolip_tuning.space import check_validates

ROWS_A_SECOND = 200  # of the budget: more would take a CPU too long to score in every trial
ENCODED_CLOSING = 10  # seconds, to register a model with a copy of its encoder


@dataclass(frozen=True)
class Inputs:
    """The data, and why it is read as it is."""

    setup: Setup
    reasons: dict[str, str] = field(default_factory=dict)


def choose_inputs(plain: Config, encoded: Config | None, budget: Budget) -> Inputs:
    """`encoded` is the config through the task's usual encoder, if it has one to try."""
    reasons = {}
    if encoded:
        try:
            config, reasons["encoder"] = with_encoder(encoded, budget)
            check_validates(setup := Setup.load(config))
        except UserError as error:
            reasons["encoder"] = f"none: {error}"
            say(f"Going on without an encoder: {error}", "yellow")
        else:
            budget.reserve(ENCODED_CLOSING)
            return Inputs(setup, reasons)
    start = time.monotonic()
    check_validates(setup := Setup.load(plain))
    if setup.task.caches_encoding:  # a protein encoder's pass is not counted
        budget.reserve(start - time.monotonic())
    most, is_cpu = (
        int(ROWS_A_SECOND * budget.seconds),
        device_or_best(plain.train.device).type == "cpu",
    )
    if is_cpu and "encoder" not in setup.data.info and len(setup.data.train or ()) > most:
        reasons["rows"] = f"the search reads {most:,} of each split, and the champion all of them"
        setup = Setup.load(load_config(plain, {"data.limit": most, f"tags.{LIMITED}": most}))
    return Inputs(setup, reasons)
