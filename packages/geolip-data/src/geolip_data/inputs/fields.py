"""Numbers, booleans, categories and dates."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch

from geolip_data.core.names import fold, spellings
from geolip_data.inputs.base import Cells, Input, Parts
from geolip_data.portable.fields import DAY, Feature, encode_fields, part_of

CATEGORIES = 250  # of a column. Rarer ones count as a gap.
BINS = 24
# A part of a date is a feature if training spans so many days that it has come round again.
PARTS = {"weekday": 0, "hour": 0, "day": 62, "month": 366}


class Fields(Input):
    """`info` gets the `features`. A date gives its place in time, and its parts."""

    def fit(self, train: Cells) -> list[str]:
        self.info["features"] = features = []
        for column in (column for column in self.info["columns"] if column["name"] in self.columns):
            name, cells = column["name"], train[column["name"]]
            if column["kind"] == "category":
                features.append({"name": name} | self._categories(cells))
            elif column["kind"] != "date":
                features.append({"name": name} | _from_origin(cells))
            else:
                features += [{"name": name} | each for each in _date_features(cells)]
        return []

    def encode(self, cells: Cells) -> Parts:
        arrays = encode_fields(self.info["features"], cells)
        return {key: torch.from_numpy(array) for key, array in arrays.items()}

    def _categories(self, cells: np.ndarray) -> Feature:
        written, counts = Counter(cells.tolist()), Counter[str]()
        usual = spellings(written, None)[0]
        for name, count in written.items():
            counts[fold(name) if self.info.get("folds_case") else usual[name]] += count
        common = [name for name, count in counts.most_common(CATEGORIES) if name and count > 1]
        rare = 1 - sum(counts[name] for name in [*common, ""]) / len(cells)
        return {"categories": sorted(common), "rare": round(rare, 3)}


def _date_features(cells: np.ndarray) -> Iterator[Feature]:
    yield {"part": "time"} | _bins(part_of(cells, "time"))
    days = np.ptp(cells[np.isfinite(cells)]) / DAY if np.isfinite(cells).any() else 0
    for part in (part for part, least in PARTS.items() if days >= least):
        values = part_of(cells, part)
        if part == "day":
            yield {"part": part} | _bins(values)
        elif len(names := set(values)) > 1:
            yield {"part": part, "categories": sorted(names - {""})}


def _from_origin(cells: np.ndarray) -> Feature:
    """Numbers that are far from 0 for their spread, such as Unix times, would merge in float32."""
    values = cells[abs(cells) < 3e38]
    if not (len(values) and 0 < 1e4 * values.std() < abs(origin := float(values.mean()))):
        return _bins(cells)
    return _bins(cells - origin) | {"origin": origin}


def _bins(cells: np.ndarray) -> Feature:
    """Infinity lies beyond the last bin, and is no part of the mean."""
    values = cells[abs(cells) < 3e38].astype(np.float32).astype(float)
    values, levels = values if len(values) else np.zeros(1), np.linspace(0, 1, BINS + 1)
    edges = np.unique(np.quantile(values, levels).astype(np.float32))
    if len(edges) < BINS / 2:  # mostly one value, so the bins go to the others
        edges = np.unique(np.quantile(np.unique(values), levels).astype(np.float32))
    unused = edges[-1] + (1 + abs(edges[-1])) * np.arange(1, BINS + 2 - len(edges))
    edges = np.concatenate([edges, unused])
    return {"mean": values.mean(), "std": values.std() or 1.0, "edges": edges.tolist()}
