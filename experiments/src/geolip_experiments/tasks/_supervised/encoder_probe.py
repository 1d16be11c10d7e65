"""How well and how quickly an encoder serves some data, by a linear probe on a sample."""

import time

import numpy as np
import torch
import torch.nn.functional as F

from geolip_data import Dataset, Split
from geolip_data.inputs import fit_inputs
from geolip_experiments.schema import Config
from geolip_experiments.tasks._supervised.baselines.linear import side_by_side
from geolip_experiments.tasks._supervised.features import FEATURES
from geolip_experiments.tasks._supervised.targets import target_of
from geolip_experiments.tasks._supervised.task import Supervised

MOST = 1000  # rows


class EncoderProbe:
    """`preview` has labels and cells, and only its training rows are read."""

    def __init__(self, task: type[Supervised], config: Config, preview: Dataset) -> None:
        assert preview.train
        self.target, count = target_of(preview.info), len(preview.train)
        order = np.random.default_rng(0).permutation(count)[:MOST]
        self.cells = {name: each[order] for name, each in preview.cells["train"].items()}
        self.truth = preview.train.tensors[self.target.key][order]
        columns = [each for each in preview.info["columns"] if each["name"] in self.cells]
        self.info = preview.info | {"columns": columns}
        inputs = fit_inputs(self.info, self.cells, task.reading(config, None, None), [])
        each = zip(self.info["inputs"], inputs, strict=True)
        self.inputs = {kind: reader for kind, reader in each if kind.endswith("states")}

    @property
    def megabytes(self) -> float:
        (encoder, *_) = (each.encoder for each in self.inputs.values() if each.encoder)
        return sum(path.stat().st_size for path in encoder.paths()) / 1e6

    def seconds(self, rows: int) -> float:
        """For each row, of so many together."""
        start = time.perf_counter()
        count = len(self._encoded(rows))
        return (time.perf_counter() - start) / count

    def error(self, rows: int) -> float:
        """The leave-one-out squared error of a ridge regression on the rows' embeddings."""
        from sklearn.linear_model import RidgeCV

        batch, truth = self._encoded(rows).sample(rows), self.truth[:rows]
        blocks = {kind: FEATURES[kind](self.info, kind)(batch).numpy() for kind in self.inputs}
        wanted = F.one_hot(truth) if truth.dtype == torch.int64 else truth
        ridge = RidgeCV((0.01, 0.1, 0.3, 1, 3, 10)).fit(side_by_side(blocks)[0], wanted.double())
        return float(-ridge.best_score_ / (wanted.double().var(0).mean() + 1e-12))

    def _encoded(self, rows: int) -> Split:
        cells = {name: each[:rows] for name, each in self.cells.items()}
        return Split({k: v for each in self.inputs.values() for k, v in each.encode(cells).items()})
