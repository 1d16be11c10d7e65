"""What autotune chose among, and why, as its sweep's run keeps it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from geolip_experiments.files import check_format
from geolip_experiments.tracking import tags

FORMAT = 1


@dataclass(frozen=True)
class Choice:
    """Every score is a validation score."""

    metric: str
    rows: str
    """What the scores are from, in words."""
    predictors: list[dict[str, Any]]
    """Best first, each with its `name`, `predictor`, `run_id`, `value` and `size_mb`."""
    champion: str
    geometric: str | None
    """The ids of those two runs."""
    candidates: int
    optimism: float | None
    """How much better the champion's score is than that of one chosen without the scored rows."""
    geometry_added: float | None
    """How much better the choice does with the networks than without them."""

    @classmethod
    def from_tags(cls, own: Mapping[str, str]) -> Self | None:
        if tags.CHAMPION not in own:
            return None
        stored = json.loads(own[tags.CHAMPION])
        check_format("Autotune's choice", stored.pop("format"), FORMAT)
        return cls(**stored)

    def as_tag(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)})

    def table(self) -> list[dict[str, str]]:
        aliases = {"champion": self.champion, "geometric": self.geometric}
        return [
            {
                "predictor": each["name"],
                self.metric: _number(each["value"]),
                "size": f"{each['size_mb']:.3g} MB",
                "run": each["run_id"][:8],
                "alias": ", ".join(name for name, run in aliases.items() if run == each["run_id"]),
            }
            for each in self.predictors
        ]

    def verdict(self) -> str:
        best = next(each for each in self.predictors if each["run_id"] == self.champion)
        parts = [
            f"The champion is {best['name']}, with a {self.metric} of {_number(best['value'])} on "
            f"{self.rows}."
        ]
        if best is not self.predictors[0]:
            parts.append("Those that score better are over the limits.")
        if self.optimism is None:
            parts.append(f"As the best of {self.candidates}, that score is somewhat optimistic.")
        elif self.optimism > 5e-5:
            parts.append(
                f"As the best of {self.candidates}, it is about {self.optimism:.4f} too good."
            )
        else:
            parts.append(f"Choosing among {self.candidates} has not made it measurably too good.")
        if self.geometry_added is not None:
            gain = f"{self.geometry_added:.4f}" if self.geometry_added > 5e-5 else "nothing"
            parts.append(
                f"The geometric model added {gain} to what the baselines reach without it."
            )
        return " ".join(parts)


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"
