"""A task in a few numbers."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Self

from geolip_experiments.tracking import tags


@dataclass(frozen=True)
class Profile:
    """The size and shape of a training split."""

    task: str
    rows: int
    classes: int | None
    balance: float | None
    """The entropy of the labels, as a share of the most that it could be."""
    length: int
    """The median positions in an example: pixels, tokens, vectors, or sites in a row."""
    intrinsic_dimension: float
    effective_rank: float
    clusters: int
    silhouette: float

    @classmethod
    def from_tags(cls, found: Mapping[str, str]) -> Self:
        return cls(*(json.loads(found[tags.PROFILE + field.name]) for field in fields(cls)))

    def as_tags(self) -> dict[str, str]:
        return {tags.PROFILE + name: json.dumps(value) for name, value in asdict(self).items()}

    def describe(self) -> dict[str, str]:
        classes = f"{self.classes or 0:,}, with a balance of {self.balance} (1 is even)"
        strength = "clear" if self.silhouette > 0.5 else "weak" if self.silhouette > 0.25 else "no"
        return {
            "task": self.task,
            "training rows": f"{self.rows:,}",
            **({"classes": classes} if self.classes else {}),
            "length": f"{self.length:,}",
            "intrinsic dimension": f"{self.intrinsic_dimension:g}",
            "effective rank": f"{self.effective_rank:g}",
            "clusters": f"{strength} structure (silhouette {self.silhouette} at {self.clusters})",
        }
