"""A user's task as the manual of the first release gave it. It must keep working unchanged."""

import torch
from torch import nn

from geolip_data import DataError, Dataset, Split
from geolip_experiments.tasks import Task
from geolip_model import build_transformer


class Network(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.embed = nn.Embedding(10, config.model.d_model)
        self.backbone = build_transformer(config.model)
        self.head = nn.Linear(config.model.d_model, 1)

    def forward(self, batch):
        return self.head(self.backbone(self.embed(batch["digits"]))).sum((1, 2))


class DigitSum(Task):
    metrics = {"loss": False}  # what `score` returns, and whether higher is better
    columns = {"digits": "string"}  # the input of a served model

    @staticmethod
    def load(config, cache, like):
        digits = torch.randint(10, (600, 4), generator=torch.Generator().manual_seed(0))
        splits = [
            Split({"digits": d, "sum": d.sum(1).float()}) for d in digits.split([400, 100, 100])
        ]
        return Dataset(*splits, info={})

    def network(self):
        return Network(self.config)

    def loss(self, network, batch):
        return {"loss": (network(batch) - batch["sum"]).abs().mean()}

    def score(self, network, batches):
        errors = torch.cat([network(batch) - batch["sum"] for batch in batches])
        return {"loss": errors.abs().mean().item()}

    def predict(self, network, inputs):
        if not all(text.isdecimal() for text in inputs):
            raise DataError("Give strings of digits, such as 1234.")
        rows = (
            torch.tensor([list(map(int, text))], device=network.head.bias.device) for text in inputs
        )
        return [{"value": network({"digits": row}).item()} for row in rows]

    def example(self):
        return "1234"
