"""An epoch of the read-out in each way of running it, on random states of Banking77's shape.

python -m benchmarks.readout_speed

One token of each row gives its class away, so the score shows that each way learns.
"""

import torch

from benchmarks.recipes import run
from geolip_data import Dataset, Split
from geolip_data.loading import lone_input
from geolip_experiments.config import load_config

ROWS, TOKENS, WIDTH, CLASSES = 10_000, 16, 384, 77
WAYS = [("cpu", "eager"), ("cuda", "eager"), ("cuda", "graph"), ("cuda", "compile")]


def planted() -> Dataset:
    torch.manual_seed(0)
    label, features = torch.randint(CLASSES, (ROWS,)), torch.randn(ROWS, TOKENS, WIDTH)
    signs = 0.6 * torch.randn(CLASSES, WIDTH)
    features[torch.arange(ROWS), torch.randint(TOKENS, (ROWS,))] += signs[label]
    rows = Split({"features": features, "length": torch.full((ROWS,), TOKENS), "label": label})
    train, val = map(rows.take, torch.arange(ROWS).split(9 * ROWS // 10))
    info = {"classes": list(map(str, range(CLASSES))), "mean": [0.0] * WIDTH, "std": [1.0] * WIDTH}
    return Dataset(train, val, None, lone_input("sequences") | info)


if __name__ == "__main__":
    data, model = planted(), load_config("text-pretrained").model
    settings = {
        f"model.{key}": getattr(model, key) for key in ("n_anchors", "manifold_dim", "n_comp")
    }
    settings |= {"model.architecture": "readout", "model.d_model": WIDTH, "train.batch_size": 64}
    for device, execution in WAYS[: None if torch.cuda.is_available() else 1]:
        way = {"train.device": device, "train.execution": execution, "train.epochs": 4}
        found = run(load_config("sequences", settings | way), data, None, False)
        print(f"{device}, {execution}: {found['epoch seconds']:.3f} s an epoch", flush=True)
