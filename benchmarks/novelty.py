"""How well each score tells classes that training never saw from those that it did, as AUROC.

python -m benchmarks.novelty BANKING77 [KEY=VALUE...]

The rows of 15 classes are left out of training and validation, and are the new ones in test.
"""

import random
import statistics
import sys
from collections import defaultdict
from dataclasses import replace

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks.heads import RIVALS, built_as, trained
from geolip_data import Batch, Dataset
from geolip_experiments.config import load_config, override
from geolip_experiments.home import Home
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import Supervised
from geolip_experiments.tasks._supervised.network import Network
from geolip_model.analysis import watch

HELD_OUT = 15


@torch.no_grad()
def scores(network: Network, batch: Batch) -> dict[str, Tensor]:
    with watch(network) as layers:
        logits = network(batch)
    found = {
        "novelty": network.novelty(batch, logits),
        "top probability": -logits.softmax(1).amax(1),
    }
    if layers and "peak" in layers[-1].state:
        found["nearest anchor"] = -layers[-1].state["peak"].amax(1)
    return found


def without(data: Dataset, classes: Tensor) -> Dataset:
    kept = {
        name: split.take((~torch.isin(split.labels(), classes)).nonzero()[:, 0])
        for name, split in data.splits.items()
    }
    seen = Supervised.refit(
        replace(data, train=kept["train"], val=kept["val"], test=None), Home().datasets
    )
    return replace(seen, test=data.test)


def main(source: str, *overrides: str) -> None:
    setup = Setup.load(load_config("text-pretrained", {"data.source": source}, overrides))
    found = defaultdict(list)
    for seed in range(3):
        unseen = random.Random(seed).sample(range(len(setup.data.info["classes"])), HELD_OUT)
        for name in RIVALS:
            with built_as(name, override(setup.config, {"seed": seed}), setup.data) as config:
                data = without(setup.variant(config).data, torch.tensor(unseen))
                network = trained(config, data).network
            assert data.test
            is_new = torch.isin(data.test.labels(), torch.tensor(unseen))
            assert isinstance(network, Network)
            parts = [scores(network, batch) for batch in data.test.batches(128)]
            for key in parts[0]:
                found[name, key].append(roc_auc_score(is_new, torch.cat([p[key] for p in parts])))
    for (name, key), values in found.items():
        print(f"{name}, {key}: {statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
