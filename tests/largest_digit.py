"""A whole task in one file, with settings, a doctor's rule and a chart of its own."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import nn

import geolip_lab as lab
from geolip_data import Dataset, Split
from geolip_model import build_transformer

ROWS = [256, 64, 64]


class Network(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config.options.width
        self.embed = nn.Sequential(nn.Embedding(10, width), nn.Linear(width, config.model.d_model))
        self.backbone = build_transformer(config.model)
        self.head = nn.Linear(config.model.d_model, 10)

    def forward(self, batch):
        return self.head(self.backbone(self.embed(batch["digits"])).mean(1))


class Largest(lab.Task):
    """Names the largest of some digits."""

    metrics: ClassVar = {"accuracy": True, "loss": False}
    columns: ClassVar = {"digits": "string"}
    autotune_space: ClassVar = {"options.width": [4, 8]}

    class Options(lab.Options):
        width: int = Field(8, ge=1)
        length: int = 3
        note: str = ""
        marks: tuple[str, ...] = ()

    @staticmethod
    def load(config, cache, like):
        shape = (sum(ROWS), config.options.length)
        digits = torch.randint(10, shape, generator=torch.Generator().manual_seed(0))
        splits = [Split({"digits": part, "label": part.amax(1)}) for part in digits.split(ROWS)]
        return Dataset(*splits, info={"classes": list("0123456789"), "length": shape[1]})

    def network(self):
        return Network(self.config)

    def loss(self, network, batch):
        return {"loss": F.cross_entropy(network(batch), batch["label"])}

    def score(self, network, batches):
        pairs = [(network(batch), batch["label"]) for batch in batches]
        logits, labels = map(torch.cat, zip(*pairs, strict=True))
        accuracy = (logits.argmax(1) == labels).float().mean().item()
        return {"accuracy": accuracy, "loss": F.cross_entropy(logits, labels).item()}

    def predict(self, network, inputs):
        rows = [torch.tensor([list(map(int, text))]) for text in inputs]
        device = network.head.bias.device
        return self.as_labels(torch.cat([network({"digits": row.to(device)}) for row in rows]))

    def example(self):
        return "123"

    @classmethod
    def doctor_findings(cls, config, history, findings):
        if config.options.width > 2:
            return findings
        return [*findings, lab.Finding("narrow", "Ten digits share a plane.", "options.width=8")]

    def report_charts(self, network, sample):
        counts = {"count": sample.labels().bincount(minlength=10).tolist()}
        figure = {"data": [{"type": "bar", "y": counts["count"]}]}
        yield lab.Chart(
            "Answers", "How often each digit is the largest.", figure, {"answers": counts}
        )
