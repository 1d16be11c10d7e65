"""The time that one call of autotune may take."""

import math
import re
import time

from geolip_experiments.config import DURATION, seconds_in
from geolip_experiments.errors import UserError

CLOSING = 15  # seconds to start a sweep's records, write its report and register its winner
MARGIN = 1.25  # so that the least budget is still enough when the timing is done again


class Budget:
    """The time that is left, on a clock that starts when it is made."""

    def __init__(self, text: str) -> None:
        self.text = "".join(str(text).lower().split())
        if not re.fullmatch(DURATION, self.text):
            raise UserError(f"--budget is a duration such as 90s, 30m, 1h30m or 7d, not {text!r}.")
        self.seconds = seconds_in(self.text)
        self._began, self._reserved = time.monotonic(), float(CLOSING)

    def reserve(self, seconds: float) -> None:
        """Keep time for later. A negative amount gives back time that should not count."""
        self._reserved += seconds

    def left(self) -> float:
        return self.seconds - self._reserved - (time.monotonic() - self._began)

    def refusal(self, needed: float) -> str:
        """What to say when the rest of the work needs more seconds than are left."""
        minutes = math.ceil(MARGIN * (self.seconds - self.left() + needed) / 60)
        return f"A budget of {self.text} is too small. The least that would do is {minutes}m."
