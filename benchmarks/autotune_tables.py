"""Tables of trained configs, on which `benchmarks.autotune` replays its strategies.

python -m benchmarks.autotune_tables TASK SOURCE FOLDER

A table is a file of JSON lines, one for each run, and is added to as runs finish. Time is the
processor's, on one thread, so that several tables can be trained at once.
"""

import json
import math
import random
import sys
import time
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from geolip_data import Dataset
from geolip_experiments.config import Settings, load_config, override
from geolip_experiments.errors import TrainingError
from geolip_experiments.home import Home
from geolip_experiments.tasks import load_data, make_task
from geolip_experiments.training.loop import Trainer
from geolip_tuning.autotune.sizes import sized

Row = dict[str, Any]

# Each task's preset, cut down so that a run takes seconds.
TASKS: dict[str, tuple[str, Settings]] = {
    "digits": ("images", {"data.image_size": None, "data.val_fraction": 0.3, "train.epochs": 6}),
    "sms": ("text", {"data.max_length": 24, "data.limit": 2000, "data.val_fraction": 0.3}),
    "rows": ("sequences", {"data.limit": 1500, "data.val_fraction": 0.3, "train.epochs": 3}),
}

# The wide generic space. Each range is even on a log scale.
WIDE = {
    "model.n_anchors": (4, 128),
    "model.manifold_dim": (4, 256),
    "model.n_comp": (1, 16),
    "model.d_comp": (4, 32),
    "model.d_model": (16, 64),
    "model.n_layers": (1, 2),
    "train.lr": (1e-4, 1e-1),
}


def wide_configs(count: int = 100) -> list[Settings]:
    """The same for every task, so that what one task remembers is in the others' tables."""
    draw, configs = random.Random(0), list[Settings]()
    while len(configs) < count:
        point = {key: math.exp(draw.uniform(*map(math.log, ends))) for key, ends in WIDE.items()}
        config: dict[str, Any] = {key: round(value) for key, value in point.items()}
        config["model.d_model"] = draw.choice([16, 32, 64])
        config["train.lr"] = float(f"{point['train.lr']:.2g}")
        if config["model.n_comp"] <= config["model.n_anchors"]:
            configs.append(config)
    return configs


class Table:
    def __init__(self, task: str, source: str, folder: Path) -> None:
        preset, settings = TASKS[task]
        self.task, self.config = task, load_config(preset, settings | {"data.source": source})
        self.path = folder / f"{task}.jsonl"
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        self._rows = {_key(row["settings"]): row for row in map(json.loads, lines)}

    @cached_property
    def data(self) -> Dataset:
        return load_data(self.config, Home().datasets)

    def row(self, settings: Settings) -> Row:
        """The run with these settings. It is trained now if the table lacks it."""
        if _key(settings) not in self._rows:
            self._rows[_key(settings)] = row = self._train(settings)
            with self.path.open("a") as file:
                file.write(json.dumps(row) + "\n")
        return self._rows[_key(settings)]

    def _train(self, settings: dict[str, Any]) -> Row:
        torch.set_num_threads(1)
        task = make_task(self.config, self.data.info)
        size = sized(settings["model.d_model"], settings["model.n_layers"], task)
        start, curve = time.process_time(), []
        trainer = Trainer(override(self.config, size | settings), self.data)
        try:
            for report in trainer.epochs():
                curve.append(report.metrics[f"best/{trainer.task.metric}"])
        except TrainingError:
            curve = []
        return {
            "settings": settings,
            "curve": curve,
            "seconds": time.process_time() - start,
            "parameters": trainer.task.count_parameters(),
        }


def _key(settings: Settings) -> str:
    return json.dumps({"seed": 0} | settings, sort_keys=True)


if __name__ == "__main__":
    name, data, output = sys.argv[1:]
    Path(output).mkdir(parents=True, exist_ok=True)
    table = Table(name, data, Path(output))
    for each in wide_configs():
        print(table.row(each), flush=True)
