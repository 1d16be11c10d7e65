"""How well each score tells classes that training never saw from those that it did, as AUROC.

python -m benchmarks.novelty FOLDER    # which holds Banking77's train.csv and test.csv
"""

import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score

from geolip_data import Split
from geolip_data.core import objects
from geolip_data.inputs import inputs_of
from geolip_data.reading import Reading
from geolip_experiments.config import load_config
from geolip_experiments.preparation import Setup
from geolip_experiments.training.loop import Trainer
from geolip_model.analysis import watch

HELD_OUT = 15


@torch.no_grad()
def rivals(network: torch.nn.Module, batch: dict[str, torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """A row's mean state, its mean place on the last layer's sphere, and its nearest anchor."""
    with watch(network) as layers:
        network(batch)
    real = (torch.arange(batch["states"].shape[1]) < batch["length"][:, None])[..., None]
    place = F.normalize((layers[-1].state["embedding"] * real).sum(1))
    anchor = (place @ F.normalize(layers[-1].layer.observer.anchors).T).amax(1)
    return F.normalize(batch["states"].float().sum(1)), place, anchor


def main(folder: Path, scratch: Path) -> None:
    train, test = (pl.read_csv(folder / f"{name}.csv") for name in ("train", "test"))
    for seed in range(3):
        unseen = random.Random(seed).sample(sorted(set(train["category"])), HELD_OUT)
        train.filter(~pl.col("category").is_in(unseen)).write_csv(source := scratch / "seen.csv")
        settings = {"data.source": source, "data.test_fraction": 0, "seed": seed}
        setup = Setup.load(load_config("text-pretrained", settings))
        list((trainer := Trainer(setup.config, setup.data)).epochs())
        model = trainer.best_model()
        answers = model.predict(test["text"].to_list())
        cells = {"text": objects(test["text"].to_list())}
        inputs = inputs_of(model.info, Reading(cache=scratch))
        batches = Split({k: v for each in inputs for k, v in each.encode(cells).items()}).batches(
            128
        )
        known, new = (
            [
                torch.cat(part)
                for part in zip(*(rivals(model.network, b) for b in each), strict=True)
            ]
            for each in (trainer.train_split.batches(128), batches)
        )
        scores = {
            "novelty": [answer["novelty"] for answer in answers],
            "top probability": [-answer["probability"] for answer in answers],
            "nearest row in the encoder's space": -(new[0] @ known[0].T).amax(1),
            "nearest row on the sphere": -(new[1] @ known[1].T).amax(1),
            "nearest anchor": -new[2],
        }
        is_new = test["category"].is_in(unseen)
        print(
            *(f"{k} {roc_auc_score(is_new, v):.3f}" for k, v in scores.items()),
            sep="; ",
            flush=True,
        )


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(directory))
